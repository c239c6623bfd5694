import io
import zipfile
from pathlib import Path

import pytest

import profiler_cli
from profiler_cli.core.errors import InputError
from tests.support.command import QUICK, mprof, refusal, results
from tests.support.onnx_models import inspected
from tests.support.tflite_models import Builder


def dense(units):
    """Return the bytes of a model of 4 x units MACs."""
    b = Builder()
    return b.returns(b.dense(b.input([1, 4]), 4, units)).save("scratch.tflite").read_bytes()


def zipped(members, method=zipfile.ZIP_STORED):
    """Return an archive that starts with two zeros, as MediaPipe's do."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return b"\0\0" + data.getvalue()


def saved(content):
    Path("hand.task").write_bytes(content)
    return "hand.task"


@pytest.fixture
def bundle():
    inner = zipped({"EMBEDDER": dense(3), "labels.txt": b"a\nb"})
    return saved(zipped({"palm.tflite": dense(2), "inner.task": inner}, zipfile.ZIP_DEFLATED))


@pytest.mark.parametrize("command", [["inspect"], ["profile", *QUICK]])
def test_each_model_of_a_bundle_is_a_result(bundle, command):
    found = results(*command, bundle)
    assert [(r["model"]["path"], r["model"]["file_bytes"], r["static"]["macs"]) for r in found] == [
        ("hand.task/palm.tflite", len(dense(2)), 8),
        ("hand.task/inner.task/EMBEDDER", len(dense(3)), 12),
    ]


@pytest.mark.parametrize("name", ["inner.task/EMBEDDER", "inner.task"])
def test_a_part_of_a_bundle_can_be_named(bundle, name):
    result = inspected(f"{bundle}/{name}")
    assert (result.model.path, result.static.macs) == ("hand.task/inner.task/EMBEDDER", 12)


@pytest.mark.slow
def test_a_command_for_one_model_takes_a_member_and_lists_them(bundle):
    assert "hand.task/palm.tflite" in refusal("memory", bundle)
    assert "hand.task/palm.tflite" in refusal("compare", bundle, bundle)
    assert "Its models: palm.tflite, inner.task/EMBEDDER" in refusal("memory", f"{bundle}/x.tflite")
    (result,) = results("memory", f"{bundle}/palm.tflite")
    assert result["memory"]["no_reuse_bytes"] >= 4 * (4 + 2)
    Path("sweep.yaml").write_text("models: [hand.task/palm.tflite]\nruns: 2\nwarmup: 0\n")
    assert profiler_cli.sweep("sweep.yaml", "out").results[0].static.macs == 8


def test_no_output_replaces_the_bundle(bundle):
    member = f"{bundle}/palm.tflite"
    assert "also an input" in refusal("inspect", member, "-o", f"json={bundle}")
    assert "also an input" in refusal("fit", member, "--ram", "1MB", "-o", bundle)
    assert "also an input" in refusal("convert", member, "--to", "onnx", "-o", bundle)


@pytest.mark.parametrize("in_bundle", [False, True])
def test_a_model_with_an_archive_of_metadata_stays_one_model(in_bundle):
    model = dense(2) + zipped({"other.tflite": dense(3), "labels.txt": b"a"})
    assert inspected(saved(zipped({"a.tflite": model}) if in_bundle else model)).static.macs == 8


def nested(depth):
    return zipped({"a": nested(depth - 1)}) if depth else dense(2)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: zipped({"../escaped.tflite": dense(2)}), "leads out of the bundle"),
        (lambda: zipped({"C:\\escaped.tflite": dense(2)}), "leads out of the bundle"),
        (lambda: nested(5), "more than 4 deep"),
        (lambda: zipped(dict.fromkeys(map(str, range(257)), dense(2))), "more than 256 models"),
        (lambda: zipped(dict.fromkeys(map(str, range(10_001)), b"")), "more than 10,000 files"),
        (lambda: zipped({"a": dense(2) + bytes(2**28)}, zipfile.ZIP_DEFLATED), "more than 256 MiB"),
        (lambda: zipped({"a": dense(2)}, zipfile.ZIP_BZIP2), "another method"),
        (lambda: zipped({"a/b": dense(2), "a\\b": dense(3)}), "the same name"),
        (lambda: zipped({"a": dense(2)})[:-30], "but is damaged"),
        (lambda: zipped({"a": dense(2)}).replace(b"test", b"TEST"), "damaged zip"),
        (lambda: zipped({"notes.txt": b"no model"}), "no PyTorch or Keras model or TFLite bundle"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_bundle_is_rejected_by_its_cause(make, cause):
    with pytest.raises(InputError, match=cause):
        inspected(saved(make()))


def test_a_damaged_member_is_named():
    damaged = saved(zipped({"good.tflite": dense(2), "cut.tflite": dense(2)[:40]}))
    assert "hand.task/cut.tflite: " in refusal("inspect", damaged)
    mprof("inspect", f"{damaged}/good.tflite")


def test_a_size_budget_holds_for_the_file_that_was_named(bundle):
    size = Path(bundle).stat().st_size
    assert len(dense(2)) < size - 1
    assert "size of the bundle" in mprof("inspect", bundle, "--budget", f"size={size}B").stdout
    mprof("inspect", bundle, "--budget", f"size={size - 1}B", code=1)
    mprof("inspect", f"{bundle}/palm.tflite", "--budget", f"size={len(dense(2))}B")
