import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from profiler_cli.core.errors import InputError
from profiler_cli.measure.accuracy import images
from profiler_cli.measure.accuracy.datasets.folders import ImageFolderDataset
from profiler_cli.measure.accuracy.preprocessing import Preprocessing, read_preprocessing
from tests.support import digits
from tests.support.command import mprof
from tests.support.onnx_models import save
from tests.support.scores import echo, evaluated, refused

X, Y = np.eye(3, dtype=np.float32), np.arange(3)


def test_a_corrupt_image_is_named():
    digits.as_images()
    victim = sorted(Path("images/7").iterdir())[-1]
    victim.write_bytes(victim.read_bytes()[:60])
    finished = mprof("evaluate", digits.as_onnx(shape="N,1,8,8"), "--data", "images", code=2)
    assert f"{victim} is not a valid image" in finished.stderr
    assert finished.stdout == ""


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"x": X, "y": [0, 3, 1]}, "item 1 of data.npz has the label 3, but the model"),
        ({"x": X, "y": [0, 1, -1]}, "item 2 of data.npz has the label -1"),
        ({"x": X, "y": [0, 1.5, 1]}, "the label 1.5, which is not a class"),
        ({"x": X[:, :2], "y": Y}, 'each item of data.npz is 2, but its input "x" takes 1x3'),
        ({"x": X, "y": Y[:2]}, 'has 3 items in "x" and 2 in "y"'),
        ({"x": X, "y": np.zeros((3, 2), int)}, "a label of shape 2, and the output is 3"),
        ({"x": X * [[1], [np.nan], [1]], "y": Y}, "item 1 of data.npz holds NaN"),
        ({"x": X, "y": ["a", "b", "c"]}, 'has the label "a"'),
        ({"x": X, "y": np.array([0, None, 1])}, "holds Python objects"),
        ({"x": X}, "needs labels, and data.npz has none"),
        ({"x": X[:0], "y": Y[:0]}, "has no items"),
    ],
)  # fmt: skip
def test_an_item_that_cannot_be_scored_is_named(arrays, words):
    np.savez("data.npz", **arrays)
    assert words in refused(echo("N,3"), "data.npz", metric="top1")


def test_an_output_of_nan_fails_the_result_and_is_no_miss():
    model = save("g (float[N,3] x) => (float[N,3] y) { y = Sqrt(x) }")
    result = evaluated(model, {"x": X * np.float32([[1], [1], [-1]]), "y": Y})
    assert (result.status, result.quality) == ("failed", None)
    assert "item 2 of the data is NaN" in result.error


def test_arrays_are_read_however_they_were_saved(monkeypatch):
    monkeypatch.setattr("profiler_cli.measure.accuracy.stream._MAX_SETS", 2)
    x = np.float64([[1, 5, 0], [9, 2, 3], [0, 0, 4]])
    np.savez_compressed("plain.npz", np.asfortranarray(x.astype(">f8")), [[1], [0], [0]])
    assert evaluated(echo("N,3"), "plain.npz").quality == {"top1": 2 / 3}
    Path("cut.npz").write_bytes(Path("plain.npz").read_bytes()[:-30])
    assert "not a complete .npz file" in refused(echo("N,3"), "cut.npz")


def test_folders_must_match_the_models_classes_and_litter_is_passed_over():
    x, y = digits.as_images(names="abcdefghij")
    model = digits.as_onnx(shape="N,8,8,1")
    for litter in (
        "images/.DS_Store",
        "images/a/._0.png",
        "images/b/Thumbs.db",
        "images/notes.txt",
    ):
        Path(litter).write_bytes(b"?")
    result = evaluated(model, "images", pixels="0..1")
    assert result.quality == {"top1": digits.trained()[0].score(x, y)}
    assert result.warnings == ("Skipped non-image files in images: notes.txt.",)
    Path("images/c").rename("c")
    assert "has 10 classes, but images has 9 folders" in refused(model, "images")


def test_an_image_is_resized_cropped_and_normalised_as_stated():
    values = np.random.default_rng(0).integers(0, 256, (30, 45, 3), np.uint8)
    Path("images").mkdir()
    Image.fromarray(values).save("images/a.png")
    resized = np.asarray(Image.fromarray(values).resize((18, 12), Image.Resampling.BICUBIC))
    expected = (resized[2:10, 5:13, ::-1] / 255 - [0.1, 0.2, 0.3]) / 0.5
    np.save("expected.npy", expected.transpose(2, 0, 1))
    Path("own.py").write_text(
        "import numpy\ndef off(_, outputs): return abs(outputs - numpy.load('expected.npy')).max()"
    )
    rules = "resize: 12\ninterpolation: bicubic\nchannels: BGR\nmean: [0.1, 0.2, 0.3]\nstd: 0.5"
    assert evaluated(echo("N,3,8,8"), "images", rules, metric="own.py:off").quality["off"] < 1e-6


def test_pixels_whose_size_or_scale_is_in_doubt_are_refused():
    digits.as_images(count=10)
    assert "--shape" in refused(echo("N,3,H,W"), "images")
    model, bright = echo("N,3,H,W"), np.full((2, 4, 4, 3), 200, np.float32)
    data = {"x": bright * np.float32([0.001, 1]).reshape(2, 1, 1, 1), "y": bright}
    assert "reaches 200" in refused(model, data, "mean: 0.5", metric="mae")
    assert evaluated(model, data, "mean: 0.5\npixels: 0..1", metric="mae").status == "ok"
    assert "already scaled" in refused(
        model, data | {"x": bright / 255}, "pixels: 0..1", metric="mae"
    )
    Image.fromarray(np.ones((8, 8), np.float32)).save("images/7/a.tif")
    assert "a.tif has 32 bits" in refused(digits.as_onnx(shape="N,1,8,8"), "images")


def test_a_fingerprint_follows_the_images_bytes():
    Path("images").mkdir()
    found = set()
    for grey in (1, 2):
        Image.new("L", (4, 4), grey).save("images/a.bmp")
        found.add(ImageFolderDataset(Path("images"), Preprocessing(), None).fingerprint)
    assert len(found) == 2


def test_a_photo_is_turned_upright():
    image, exif = Image.new("RGB", (4, 2)), Image.Exif()
    exif[0x0112] = 6
    image.save("photo.jpg", exif=exif)
    assert images.open_image(images.ImageFile(Path("photo.jpg"))).size == (2, 4)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("resise: crop", 'Did you mean "resize"'),
        ("resize: 224x224", "the size is the model's own"),
        ("std: [1, 0, 1]", "cannot be 0"),
        ("mean: [1, 2]", "one for each of three channels"),
        ("pixels: 0..1\nmean: [124, 116, 104]", "pixels: 0..255"),
        ("detections: {columns: [x1, y1, score]}", "a box is"),
        ("classes: absent.txt", "cannot read"),
        ("format_version: 2", "Upgrade mprof"),
    ],
)
def test_a_fault_in_the_preprocessing_is_named_with_its_line(text, words):
    Path("rules.yaml").write_text(text)
    with pytest.raises(InputError, match=r"rules\.yaml.*1") as caught:
        read_preprocessing(Path("rules.yaml"))
    assert words in str(caught.value)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_memory_stays_flat_when_the_set_grows_tenfold():
    """The larger set has 100 MB. The peak is the larger of mprof's own and its runners'."""
    model = save(
        "g (float[N,10,2500] x) => (float[N,10,1] y) { y = ReduceMax(x, a) }", a=np.int64([2])
    )
    script = (
        "import re, resource, sys, profiler_cli\n"
        "(result,) = profiler_cli.evaluate(*sys.argv[1:]).results\n"
        "own = re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]\n"
        "runners = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss\n"
        "print(result.evaluation.items, own, runners)"
    )
    found = []
    for count in (100, 1000):
        np.savez("set.npz", x=np.zeros((count, 10, 2500), np.float32), y=np.zeros(count, int))
        text = subprocess.check_output([sys.executable, "-c", script, model, "set.npz"])
        found.append(np.array(text.split(), int))
    items, own_kib, runners_kib = found[1] - found[0]
    assert items == 900
    assert max(own_kib, runners_kib) < 8 * 1024
