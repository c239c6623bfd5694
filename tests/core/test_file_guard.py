"""No command replaces a file that it reads, or code and configs that a person wrote."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import profiler_cli
from profiler_cli.core.errors import InputError
from profiler_cli.core.file_guard import is_hand_written
from profiler_cli.report.formats import FORMATS
from tests.support.command import QUICK, mprof, refusal
from tests.support.conversions import convnet

DEVICES = "name: bench\nlike: pixel6\nserial: ABC123\n"
QUICK_CALIBRATION = ["--time-limit", "1s", "--threads", "1"]


def with_external_weights():
    onnx.save(
        onnx.load(convnet()), "ext.onnx", save_as_external_data=True, location="ext.data",
        size_threshold=0,
    )  # fmt: skip
    return Path("ext.data").read_bytes()


@pytest.mark.parametrize("force", [[], ["--force"]])
@pytest.mark.parametrize("command", ["inspect", "profile", "memory"])
@pytest.mark.posix
def test_a_report_never_replaces_external_weights(command, force):
    weights = with_external_weights()
    Path("link.data").symlink_to("ext.data")
    for name in ("ext.data", "link.data"):
        message = refusal(command, "ext.onnx", "--format", "json", "-o", name, *force)
        assert f"Cannot write {name}: it is also an input" in message
    assert Path("ext.data").read_bytes() == weights


def test_a_sweep_never_replaces_the_weights_of_a_model_in_its_config():
    weights = with_external_weights()
    Path("sweep.yaml").write_text("models: [ext.onnx]\nruns: 2\n")
    failed = mprof("sweep", "sweep.yaml", "-o", "out", "--save", "json=ext.data", code=2)
    assert "it is also an input" in failed.stderr
    assert Path("ext.data").read_bytes() == weights


def test_a_report_never_replaces_a_class_list_that_a_config_names():
    model = convnet()
    shape = profiler_cli.inspect(model).results[0].model.inputs[0].shape
    np.savez("data.npz", x=np.zeros((2, *shape[1:]), np.float32), y=[0, 1])
    Path("labels.txt").write_text("cat\ndog\n")
    Path("p.yaml").write_text("classes: labels.txt\n")
    flags = "--data", "data.npz", "--preprocess", "p.yaml", "-o", "labels.txt"
    assert "labels.txt: it is also an input" in refusal("evaluate", model, *flags)
    assert Path("labels.txt").read_text() == "cat\ndog\n"


@pytest.mark.parametrize("force", [[], ["--force"]])
def test_calibrate_never_replaces_the_device_files_that_it_reads(force):
    Path("mprof.yaml").write_text(DEVICES)
    message = refusal("calibrate", "-o", "mprof.yaml", *QUICK_CALIBRATION, *force)
    assert "mprof.yaml: it is also an input" in message
    assert Path("mprof.yaml").read_text() == DEVICES


@pytest.mark.parametrize(
    "text", [DEVICES, "# Made by mprof 0.1.0\nname: bench\nserial: ABC123\n"], ids=["own", "edited"]
)
def test_calibrate_leaves_another_config_alone(text):
    Path("lab.yaml").write_text(text)
    assert "add --force" in refusal("calibrate", "-o", "lab.yaml", *QUICK_CALIBRATION)
    with pytest.raises(InputError, match="add --force"):
        profiler_cli.calibrate("lab.yaml", time_limit_s=1)
    assert Path("lab.yaml").read_text() == text


def test_export_replaces_hand_written_c_only_under_force():
    Path("src").mkdir()
    Path("src/model.c").write_text("int model(void) { return 1; }\n")
    assert "add --force" in refusal("export", "example:kws", "-o", "src")
    assert [path.name for path in Path("src").iterdir()] == ["model.c"]
    assert Path("src/model.c").read_text() == "int model(void) { return 1; }\n"
    mprof("export", "example:kws", "-o", "src", "--force")
    assert "model_run" in Path("src/model.c").read_text()


@pytest.mark.parametrize("kernels", ["portable", "dsp", "helium"])
def test_export_replaces_its_own_files(kernels):
    for _ in range(2):
        (result,) = profiler_cli.export(
            "example:kws", "src", kernels=kernels, runner_header=True
        ).results
    assert sorted(result.export.files) == sorted(path.name for path in Path("src").iterdir())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("config.json", '{\n  "hidden_size": 384\n}\n'),
        ("pom.xml", '<?xml version="1.0"?>\n<project/>\n'),
        ("train.py", "import torch\n"),
        ("requirements.txt", "numpy\n"),
    ],
)
def test_a_report_replaces_code_or_a_config_only_under_force(name, text):
    Path(name).write_text(text, "utf-16" if name == "config.json" else "utf-8")
    before = Path(name).read_bytes()
    assert "add --force" in refusal("inspect", "example:kws", "-o", f"md={name}")
    assert Path(name).read_bytes() == before
    mprof("inspect", "example:kws", "-o", f"md={name}", "--force")
    assert "example:kws" in Path(name).read_text()


@pytest.mark.slow
def test_reports_of_every_format_replace_their_own_files():
    suffixes = {"junit": "xml", "json": "json", "bencher": "json", "github-benchmark": "json"}
    files = [f"{form}={form}.{suffixes.get(form, 'txt')}" for form in FORMATS]
    flags = [word for name in files for word in ("-o", name)]
    flags += ["--per-op", "--trace", "trace.json", "--model-explorer", "nodes"]
    mprof("profile", convnet(), *QUICK, *flags)
    before = Path("json.json").read_text()
    mprof("profile", "model.onnx", *QUICK, *flags)
    assert Path("json.json").read_text() != before


def test_a_calibration_of_the_first_release_counts_as_mprofs_own():
    assert not is_hand_written(Path(__file__).parents[1] / "stored/0.1.0/cpu.yaml")


def test_a_module_that_a_metric_imports_is_never_replaced():
    np.savez("data.npz", x=np.zeros((2, 3, 8, 8), np.float32), y=[0, 1])
    Path("own.py").write_text("import limits\ndef f(labels, outputs): return limits.X")
    Path("limits.py").write_text("X = 1")
    flags = "--data", "data.npz", "--metric", "own.py:f", "-o", "json=limits.py", "--force"
    assert "limits.py: it is also an input" in refusal("evaluate", convnet(), *flags)


def test_one_file_takes_one_format():
    assert "two formats" in refusal("inspect", "example:kws", "-o", "a.json", "-o", "csv=a.json")
