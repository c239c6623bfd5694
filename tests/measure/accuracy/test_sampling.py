import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from profiler_cli.measure.accuracy.datasets.arrays import ArrayDataset
from profiler_cli.measure.accuracy.datasets.base import spread
from profiler_cli.measure.accuracy.datasets.coco import CocoDataset
from profiler_cli.measure.accuracy.datasets.folders import ImageFolderDataset
from profiler_cli.measure.accuracy.io_matching import Port
from profiler_cli.measure.accuracy.preprocessing import Preprocessing
from profiler_cli.transform.convert.representative_data import read_calibration
from tests.support.scores import echo, evaluated, refused

RULES = Preprocessing()
ORDERS = {"sorted": np.arange(120) // 10, "interleaved": np.arange(120) % 12}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("one_hot", [False, True])
def test_a_limit_scores_what_the_whole_set_scores(order, one_hot):
    """The model is right on six of twelve classes."""
    y, rows = ORDERS[order], np.eye(12, dtype=np.float32)
    np.savez_compressed("data.npz", x=rows[np.minimum(y, 5)], y=rows[y] if one_hot else y)
    result = evaluated(echo("N,12"), "data.npz", metric="top1", limit=24)
    assert result.quality == {"top1": 0.5}
    assert (result.evaluation.items, result.evaluation.available_items) == (24, 120)


@pytest.mark.parametrize("order", ORDERS)
def test_a_limit_reaches_every_class_of_a_set_with_no_labels(order):
    classes = np.arange(1200) % 12 if order == "interleaved" else np.arange(1200) // 100
    np.save("data.npy", classes)
    Path("images").mkdir()
    for n in range(1200):
        Path(f"images/{n:04}.png").touch()
    images = [{"id": n, "file_name": f"{n:04}.png", "width": 1, "height": 1} for n in range(1200)]
    Path("coco.json").write_text(
        json.dumps({"images": images, "annotations": [], "categories": []})
    )

    assert set(map(int, ArrayDataset(Path("data.npy"), RULES, 100).values("x"))) == set(range(12))
    for data in (
        ImageFolderDataset(Path("images"), RULES, 100),
        CocoDataset(Path("coco.json"), RULES, 100),
    ):
        assert {classes[int(each.path.stem)] for each in data.values("x")} == set(range(12))


def test_a_limit_gives_each_class_folder_its_share():
    for name, count in {"a": 30, "b": 10, "c": 20}.items():
        Path("images", name).mkdir(parents=True)
        for n in range(count):
            Image.new("L", (1, 1)).save(f"images/{name}/{n}.png")
    assert Counter(map(int, ImageFolderDataset(Path("images"), RULES, 6).labels())) == {
        0: 3,
        1: 1,
        2: 2,
    }


def test_calibration_sees_both_of_two_classes_that_take_turns():
    np.save("data.npy", np.float32(np.arange(1024) % 2)[:, None])
    samples, _ = read_calibration(Path("data.npy"), [Port(("x",), (1, 1), "float32")], 1, None)
    assert len(samples) == 512
    assert 0.4 < np.mean(samples) < 0.6


@pytest.mark.parametrize("most", range(1, 25))
def test_so_many_different_items_are_chosen_and_always_the_same(most):
    classes = [0] * 11 + [1, 2, 3] + [4] * 9
    chosen = spread(23, most, classes)
    assert len(set(chosen)) == len(chosen) == min(most, 23)
    assert chosen == spread(23, most, classes)


def test_a_faulty_item_is_named_by_its_place_in_the_whole_set():
    x = np.ones((10, 2), np.float32)
    x[5:] = np.nan
    message = refused(echo("N,2"), {"x": x, "y": np.arange(10) // 5}, limit=2)
    assert int(message.split("item ")[1].split()[0]) >= 5
