from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from profiler_cli import InputError
from profiler_cli.measure.accuracy.io_matching import Port
from profiler_cli.transform.convert.representative_data import read_calibration
from tests.support.copies import noise

DATA = noise(5, 3, 4, 6)


def read(path, *shapes, batch=1, pixels=None):
    ports = [Port((name,), shape, "float32") for name, shape in zip("ab", shapes, strict=False)]
    return read_calibration(Path(path), ports, batch, pixels)


def in_a_folder(arrays):
    Path("data/deeper").mkdir(parents=True)
    Path("data/._0.npy").write_text("left by macOS")
    Path("data/labels.txt").write_text("cat")
    for number, array in enumerate(arrays):
        np.save(f"data/deeper/{number}.npy", array)
    return "data"


@pytest.mark.parametrize(
    "store",
    [
        lambda: np.savez("d.npz", DATA) or "d.npz",
        lambda: np.savez_compressed("d.npz", labels=np.arange(5), a=DATA) or "d.npz",
        lambda: np.save("d.npy", DATA[:, None].astype(">f8")) or "d.npy",
        lambda: np.save("d.npy", DATA.transpose(0, 2, 3, 1)) or "d.npy",
        lambda: in_a_folder(DATA),
        lambda: in_a_folder(DATA[:, None]),
        lambda: in_a_folder([DATA[:2], DATA[2:]]),
    ],
)
def test_arrays_as_people_save_them_give_the_same_samples(store):
    samples, _ = read(store(), (1, 3, 4, 6))
    np.testing.assert_array_equal(np.concatenate([a for (a,) in samples]), DATA)


def test_items_fill_a_fixed_batch_and_arrays_go_to_inputs_by_name():
    np.savez("d.npz", b=DATA[:, 0, 0], a=DATA[:, 1, 0])
    samples, _ = read("d.npz", (2, 6), (2, 6), batch=2)
    np.testing.assert_array_equal(samples[2], [DATA[[4, 0], 1, 0], DATA[[4, 0], 0, 0]])


@pytest.mark.parametrize(
    ("arrays", "complaint"),
    [
        (
            {"a": noise(5, 3, 8, 8)},
            'shape 5x3x8x8, but "a" takes 1x3x4x6. Save N samples as Nx3x4x6',
        ),
        ({"x": DATA, "z": DATA}, "Name one for each input: a"),
        ({"a": DATA[:0]}, "at least one"),
        ({"a": DATA * np.nan}, "holds NaN"),
    ],
)
def test_data_that_does_not_suit_says_what_would(arrays, complaint):
    np.savez("d.npz", **arrays)
    with pytest.raises(InputError, match=complaint):
        read("d.npz", (1, 3, 4, 6))


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [(None, 0.2), ("0..255", 51), ("-1..1", -0.6), ("imagenet", (0.2 - 0.485) / 0.229)],
)
def test_pictures_of_any_kind_are_scaled_as_asked(pixels, expected):
    Path("data").mkdir()
    Image.new("RGBA", (9, 7), (51, 0, 0, 255)).save("data/a.PNG")
    Image.new("L", (30, 40), 51).save("data/b.jpg")
    Image.fromarray(np.full((5, 5), 51 << 8, np.uint16)).save("data/c.png")
    for shape, red in (((1, 3, 4, 6), np.s_[:, 0]), ((1, 4, 6, 3), np.s_[..., 0])):
        samples, notes = read("data", shape, pixels=pixels)
        assert [a.shape for (a,) in samples] == [shape] * 3
        np.testing.assert_allclose([a[red] for (a,) in samples], expected, 1e-5)
        assert any("--pixels" in note for note in notes) == (pixels is None)


def test_a_large_set_is_sampled_evenly():
    np.save("d.npy", np.arange(2048.0)[:, None])
    samples, (note,) = read("d.npy", (1, 1))
    assert [a.item() // 4 for (a,) in samples] == list(range(512))
    assert "512 of" in note
