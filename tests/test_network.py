"""mprof, and all that it starts, connects only to what the user named."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from profiler_cli.core.downloads.packages import ZIG, install
from profiler_cli.core.progress import ignore
from profiler_cli.transform.convert import environments
from tests.support.boards import need_qemu
from tests.support.command import COMMAND, QUICK
from tests.support.conversions import convnet, packages_of
from tests.support.lab import ready
from tests.support.onnx_models import save

_QUICK = " ".join(QUICK)


def reached(*command):
    """Return each host and port that the system saw a command, or a child of it, send to."""
    if shutil.which("strace") is None:
        pytest.skip("this needs strace")
    calls = "connect,sendto,sendmsg,sendmmsg"
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", f"--trace={calls}", "-s0", "-o", "calls.log"]
    finished = subprocess.run([*trace, *command], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    addresses = r'sin6?_port=htons\((\d+)\).*?"([^"]*)"'
    return {f"{host}:{port}" for port, host in re.findall(addresses, Path("calls.log").read_text())}


def reached_by_mprof(words):
    return reached(*COMMAND, *words.split())


@pytest.mark.openvino
@pytest.mark.strace
@pytest.mark.tensorboard
@pytest.mark.parametrize(
    "words",
    [
        "inspect model.onnx example:kws --weights -o page.html --tensorboard board",
        f"profile model.onnx example:kws --per-op --processes 1 {_QUICK}",
        f"profile model.onnx --runtime openvino --processes 1 {_QUICK}",
        "sweep sweep.yaml -o folder",
        f"compare model.onnx model.onnx --processes 2 {_QUICK}",
        "evaluate model.onnx --data data.npz --metric top1",
        "estimate model.onnx --device pixel6",
        "convert model.onnx --quantize dynamic -o dynamic.onnx",
        "fit model.onnx -o small.onnx",
    ],
    ids=lambda words: words.split()[0],
)
def test_a_command_on_this_machine_connects_to_nothing(words):
    convnet()
    np.savez("data.npz", x=np.zeros((2, 3, 8, 8), np.float32), y=[0, 1])
    Path("sweep.yaml").write_text("models: [model.onnx]\nruns: 1\nwarmup: 0\n")
    assert reached_by_mprof(words) == set()


@pytest.mark.converters
@pytest.mark.strace
def test_a_tool_in_the_cache_needs_no_connection(own_cache):
    packages_of(environments.ONNX2TF)
    assert reached_by_mprof(f"convert {convnet()} -o model.tflite") == set()


@pytest.mark.qemu
@pytest.mark.strace
def test_an_emulated_board_connects_to_nothing():
    need_qemu()
    install(ZIG, ignore)
    assert reached_by_mprof("profile example:kws --device qemu-m4 --runs 1") == set()


@pytest.mark.strace
def test_a_phone_is_all_that_its_command_connects_to(phone):
    assert reached_by_mprof(f"profile example:kws --device pixel6 {_QUICK}") == {phone.address}


@pytest.mark.strace
def test_a_labs_client_connects_to_its_scheduler_alone(toys, start_lab):
    lab = start_lab()
    ready(lab.worker("bench", "--device", "toy"))
    words = f"profile model.onnx --device toy --scheduler {lab.address}"
    assert reached_by_mprof(words) == {lab.address.removeprefix("tls://")}


@pytest.mark.parametrize("call", ["inspect('model.onnx')", "profile('model.onnx')"])
def test_the_api_turns_telemetry_off_before_it_loads_onnxruntime(call):
    save("g (float[1,4] x) => (float[1,4] y) { y = com.microsoft.Gelu(x) }")
    Path("fake").mkdir()
    Path("fake/onnxruntime.py").write_text(
        "import os\n"
        "with open(os.environ['SEEN'], 'a') as seen:\n"
        "    print(os.getenv('ORT_DISABLE_TELEMETRY'), file=seen)\n"
        "raise ImportError('it is a stand-in')\n"
    )
    seen, fake = Path("seen").absolute(), Path("fake").absolute()
    variables = {"ORT_DISABLE_TELEMETRY": "", "PYTHONPATH": str(fake), "SEEN": str(seen)}
    code = f"import profiler_cli; profiler_cli.{call}"
    subprocess.run([sys.executable, "-c", code], env=os.environ | variables, capture_output=True)
    assert set(seen.read_text().splitlines()) == {"1"}
