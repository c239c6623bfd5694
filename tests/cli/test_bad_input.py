import os
import random
import shutil
from pathlib import Path

import onnx
import pytest

from tests.support.command import QUICK, mprof, refusal, results
from tests.support.onnx_models import parse, save, tiny
from tests.support.tflite_models import two_signatures

LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
PAGE = "\n<!DOCTYPE html>\n<html><body>Sign in</body></html>"


@pytest.mark.parametrize("command", ["inspect", "profile"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (random.Random(0).randbytes(5000), "neither an ONNX nor a TFLite"),
        (LFS.encode(), "git lfs pull"),
        (LFS.encode("utf-16"), "Git LFS"),
        (PAGE.encode("utf-8-sig"), "HTML page"),
        (b"PK\x03\x04" + bytes(50), "zip archive"),
        (b'{"format_version": 1}', "mprof report"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(command, content, cause):
    Path("model.onnx").write_bytes(content)
    message = refusal(command, "model.onnx")
    assert message.startswith("Error: model.onnx: ")
    assert cause in message


@pytest.mark.parametrize("make", [tiny, two_signatures])
@pytest.mark.parametrize("kept", [0.1, 0.5, 0.95])
def test_a_truncated_model(make, kept):
    path = make()
    os.truncate(path, int(path.stat().st_size * kept))
    assert "truncated" in refusal("profile", path)


def test_a_folder_and_a_missing_file():
    Path("models").mkdir()
    tiny("models/a.onnx")
    tiny("models/b.onnx")
    assert "a.onnx, b.onnx. Name one, as in models/a.onnx" in refusal("inspect", "models")
    assert "no such file" in refusal("inspect", "absent.onnx")
    assert "example:mobilenet, example:kws" in refusal("inspect", "example:resnet")


def test_missing_external_data():
    model = parse("g (float[1,64] x) => (float[] y) { y = MatMul(x, w) }", w=(64, 64))
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights.bin")
    Path("weights.bin").unlink()
    for command in (
        "profile",
        "inspect --weights",
        "inspect --batch 2",
        "inspect --quantize fp16",
        "fit --ram 1MB -o small.onnx",
        "compare model.onnx",
    ):
        assert '"weights.bin" is missing' in refusal(*command.split(), "model.onnx")


def test_a_model_is_counted_without_its_external_data_and_has_no_size():
    model = parse("g (float[1,64] x) => (float[] y) { y = MatMul(x, w) }", w=(64, 64))
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights.bin")
    Path("weights.bin").unlink()
    budgets = ("--budget", "macs=4096", "--budget", "size=1GB")
    (result,) = results("inspect", "model.onnx", *budgets, code=1)
    assert (result["static"]["macs"], result["model"]["file_bytes"]) == (64 * 64, None)
    assert [verdict["passed"] for verdict in result["budgets"]] == [True, False]
    assert '"weights.bin" is missing' in result["warnings"][0]
    assert results("memory", "model.onnx")[0]["memory"]["lower_bound_bytes"] == 2 * 64 * 4


def test_a_cyclic_graph():
    assert "cycle" in refusal(
        "profile", save("g (float[2] x) => (float[2] y) { a = Add(x, y) y = Neg(a) }")
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--shape", "x=1x9"], 'cannot be rewritten for 1x9: its node "y"'),
        (["--shape", "x=8"], "the model takes 1x8"),
        (["--shape", "z=1x8"], "no such input. Its inputs: x"),
        (["--shape", "x=1xfoo"], "is not a shape"),
        (["--dim", "length=4"], "no such dimension"),
        (["--batch", "0"], "--batch must be"),
        (["--batch", "1,max"], "Give it alone"),
        (["--dim", "n=2,048"], "would start another size"),
        (["--dim", "a=1,b=2"], "a --dim for each name"),
        (["--threads", "1,two"], '"two" is not a whole number'),
        (["--threads", "0"], "--threads must be"),
        (["--runs", "0"], "--runs must be"),
        (["--interval", "33"], "with its unit"),
        (["--timeout", "0"], "more than 0"),
        (["--input", "x=absent.npy"], "absent.npy: No such file"),
        (["--signature", "main"], "for TFLite models"),
        (["-o", "absent/out.json"], "there is no folder absent"),
        (["-o", "."], "it is a folder"),
        (["-o", "model.onnx/out.json"], "Cannot write"),
        (["-o", "model.onnx", "--format", "json"], "also an input"),
        (["-o", "out.xlsx"], "names no format"),
        (["--layers", "--by", "op", "-o", "out.csv"], "one table"),
    ],
)
def test_a_bad_flag_is_refused_before_anything_is_timed(flags, cause):
    before = tiny().read_bytes()
    assert cause in refusal("profile", "model.onnx", *flags)
    assert [path.read_bytes() for path in Path().iterdir()] == [before]


def test_an_unknown_device_exits_3_and_lists_the_known_ones():
    message = refusal("profile", tiny(), "--device", "toaster", code=3)
    assert 'matches "toaster"' in message
    assert "Available: cpu" in message or "Attached: " in message


@pytest.mark.slow
def test_content_and_not_the_extension_decides_the_format():
    shutil.copy(tiny(), "a.tflite")
    shutil.copy(tiny(), "b.ort")
    shutil.copy(two_signatures(), "C.ONNX")
    found = results("profile", "a.tflite", "b.ort", "C.ONNX", *QUICK)
    assert [result["model"]["format"] for result in found] == ["onnx", "onnx", "tflite"]


def test_a_flag_that_suits_one_of_several_models_applies_to_that_one():
    dynamic = save("g (float[1,N] x) => (float[] y) { y = Relu(x) }", path="dynamic.onnx")
    first, second = results("inspect", dynamic, tiny(), "--dim", "N=7")
    assert first["model"]["dims"] == {"N": 7}
    assert second["warnings"] == ["--dim N does not apply to this model."]


def test_debug_shows_the_traceback_before_or_after_the_command():
    for arguments in (["--debug", "inspect", "absent"], ["inspect", "absent", "--debug"]):
        assert "Traceback" in mprof(*arguments, code=2).stderr


def test_a_tilde_that_names_no_user_is_part_of_the_name():
    mprof("fit", tiny(), "-o", "~small.onnx")
    assert Path("~small.onnx").is_file()
