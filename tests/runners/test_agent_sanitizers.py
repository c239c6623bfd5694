"""The agent under AddressSanitizer and UBSan, on the real runtimes."""

import re
import subprocess
import tempfile
from pathlib import Path

import ai_edge_litert
import onnxruntime
import pytest

from profiler_cli.commands.pipeline.load import load_models
from profiler_cli.core.progress import ignore
from profiler_cli.devices.local.process import RunnerCommand, run_process
from profiler_cli.devices.protocol import runner_flags
from profiler_cli.devices.remote.agent_build import SOURCE
from profiler_cli.devices.scenarios import (
    DatasetScenario,
    LatencyScenario,
    OutputsScenario,
    ProfileScenario,
    TurnScenario,
)
from profiler_cli.graph.ir.dimensions import ShapeRequest, TokenRequest
from profiler_cli.measure.inputs.prompt import make_generation_workload
from profiler_cli.transform.convert.options import ConversionOptions
from tests.devices.mcu.codegen.running import SANITIZERS, cc
from tests.support import language_models as lm
from tests.support.devices import workload_of
from tests.support.onnx_models import save
from tests.support.public import public_model
from tests.support.tflite_models import two_signatures

pytestmark = pytest.mark.cc
LIBRARIES = {
    "onnxruntime": (onnxruntime, "capi/libonnxruntime.so.*"),
    "litert": (ai_edge_litert, "libLiteRt.so"),
}
ODD_TENSORS = """g (string[2] words, float scalar, float16[0,2] empty) =>
    (string[] w, float s, float16[] e) {
    w = Identity(words) s = Neg(scalar) e = Identity(empty) }"""


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    program = tmp_path_factory.mktemp("sanitized") / "agent"
    # AddressSanitizer must find C++'s library at the start, or a runtime cannot throw.
    libraries = ["-ldl", "-Wl,--no-as-needed", "-l:libstdc++.so.6"]
    cc(*SANITIZERS, *SOURCE.glob("*.c"), *libraries, "-o", program)
    return program


def command_for(agent, workload, scenario):
    package, pattern = LIBRARIES[workload.runtime]
    library = next(Path(package.__file__).parent.glob(pattern))
    return [agent, f"--library={library}", *runner_flags(workload, scenario, str)]


def run(agent, workload, scenario):
    command = command_for(agent, workload, scenario)
    report = run_process(RunnerCommand(command, Path.cwd(), scenario), lambda report: None)
    assert not re.search("Sanitizer|runtime error", report.log), report.log
    return report


@pytest.mark.public_models
@pytest.mark.parametrize(
    "make",
    [
        lambda: workload_of(save(ODD_TENSORS)),
        lambda: workload_of(two_signatures(), signature="large", batch=3),
        lambda: workload_of(public_model("keyword_svdf.tflite")),
    ],
    ids=["onnx", "signature", "state"],
)
def test_timing_profiling_and_running_sets_touch_no_stray_memory(agent, make):
    workload, folder = make(), Path(tempfile.mkdtemp(dir="."))
    limits = {"min_s": 0.02, "warmup_min_s": 0, "warmup_max_s": 0.01}
    for kind in (OutputsScenario, ProfileScenario):
        brief = kind(threads=2, folder=folder, runs=None, warmup_runs=None, **limits)
        assert run(agent, workload, brief).status == "ok"
    for feed in workload.input_files:
        (folder / feed.path.name).write_bytes(2 * feed.path.read_bytes())
    assert run(agent, workload, DatasetScenario(threads=2, folder=folder, sets=2)).status == "ok"


def test_a_complaint_longer_than_a_line_is_cut_short(agent):
    model = save(f"g (float[1] x) => (float[1] y) {{ y = custom.{'M' * 3000}(x) }}")
    report = run(agent, workload_of(model), LatencyScenario())
    assert (report.status, len(report.error) < 2100) == ("unsupported", True)


def test_taking_turns_touches_no_stray_memory(agent):
    workload, scenario = workload_of(save(ODD_TENSORS)), TurnScenario(min_s=0.1, warmup_runs=1)
    command = [agent, *3 * ["--conduct", *command_for(agent, workload, scenario)]]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not re.search("Sanitizer|runtime error", finished.stdout + finished.stderr)
    assert finished.stdout.count("@mprof done") == 3


@pytest.mark.parametrize("style", [*lm.STYLES, "encoder"])
def test_a_generation(agent, style):
    path = (
        lm.encoder_decoder("export", is_merged=False) if style == "encoder" else lm.decoder(style)
    )
    request = ShapeRequest(tokens=TokenRequest(prompt=5, generate=6))
    with load_models([(path, ConversionOptions())], [request], ignore) as (loaded,):
        workload = make_generation_workload(loaded.model, loaded.decoder, {}, 0, Path.cwd())
        for repeat in (None, "prefill", "decode"):
            report = run(agent, workload, LatencyScenario(runs=12, warmup_runs=1, repeat=repeat))
            assert (report.status, len(report.samples_ns)) == ("ok", 12 if repeat else 60)
