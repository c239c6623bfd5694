import contextlib
import io
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.support.onnx_models import parse
from tests.support.scores import evaluated, refused

FIGURES = ["ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"]
CATEGORIES, SIDE, BOXES = [2, 5, 9], 64, 12
BY_POSITION = "pixels: 0..255\ndetections: {numbering: position}\n"


def detector(tables):
    """Image number n is all of the grey n, and the model answers it with the nth table."""
    _, rows, columns = np.shape(tables)
    text = f"""g (float[1,3,{SIDE},{SIDE}] x) => (float[1,{rows},{columns}] y) {{
        centre = Slice(x, from, to)
        grey = Cast <to = 7> (centre)
        number = Reshape(grey, one)
        y = Gather(tables, number)
    }}"""
    ends = {"from": np.int64([0, 0, 32, 32]), "to": np.int64([1, 1, 33, 33]), "one": np.int64([1])}
    onnx.save(parse(text, tables=np.float32(tables), **ends), "detector.onnx")
    return "detector.onnx"


def write_set(sizes, objects):
    """An object is the position of its image, a category's id, a box, and whether it is a crowd."""
    Path("annotations").mkdir(exist_ok=True)
    Path("val").mkdir(exist_ok=True)
    images = []
    for n, (width, height) in enumerate(sizes):
        Image.new("RGB", (width, height), (n, n, n)).save(f"val/{n}.png")
        images.append({"id": 100 - n, "file_name": f"{n}.png", "width": width, "height": height})
    annotations = [
        {"id": k + 1, "image_id": 100 - n, "category_id": category, "bbox": list(box)}
        | {"area": 0.8 * box[2] * box[3], "iscrowd": int(is_crowd)}
        for k, (n, category, box, is_crowd) in enumerate(objects)
    ]
    categories = [{"id": number, "name": f"c{number}"} for number in CATEGORIES]
    content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    Path("annotations/instances_val.json").write_text(json.dumps(content))
    return "annotations/instances_val.json"


@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
def test_ap_by_size_is_that_of_pycocotools(resize):
    rng, sizes = np.random.default_rng(0), [(512, 256), (256, 512), (512, 512)] * 6
    objects, found, tables = [], [], np.zeros((len(sizes), BOXES, 6))
    for n, size in enumerate(sizes):
        scale = SIDE / np.array(size) if resize == "stretch" else SIDE / max(size)
        margin = (SIDE - scale * np.array(size)) / 2
        for k in range(BOXES):
            sides = rng.choice([16, 56, 140]) + rng.integers(0, 12, 2)
            start, place = rng.integers(30, np.array(size) - sides - 30), rng.integers(3)
            if k % 4:
                objects.append((n, CATEGORIES[place], [*map(float, (*start, *sides))], k == 5))
            start, score = start + np.rint(sides * rng.uniform(-0.15, 0.15, 2)), rng.random()
            corners = (np.array([start, start + sides]) * scale + margin).ravel()
            tables[n, k] = [*corners, score, place]
            entry = {"image_id": 100 - n, "category_id": CATEGORIES[place], "score": score}
            found.append(entry | {"bbox": [*map(float, (*start, *sides))]})
    path = write_set(sizes, objects)
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(path)
        run = COCOeval(truth, truth.loadRes(found), "bbox")
        run.evaluate()
        run.accumulate()
        run.summarize()
    assert all(0.05 < value < 0.95 for value in run.stats[:6])
    result = evaluated(detector(tables), path, f"{BY_POSITION}resize: {resize}")
    assert result.quality == dict(zip(FIGURES, run.stats, strict=False))
    assert result.warnings == ()


def test_raw_candidates_are_thinned_and_a_size_with_no_objects_has_no_figure():
    path = write_set([(64, 64)], [(0, 5, [8, 8, 16, 16], False), (0, 5, [40, 40, 16, 16], False)])
    # A column for each candidate, as YOLO has them. The second repeats the first.
    candidates = np.zeros((20, 7))
    candidates[:3] = [[c, c, 16, 16, 0, s, 0] for c, s in ((16, 0.9), (16.5, 0.8), (48, 0.7))]
    model = detector([candidates.T])
    rules = "pixels: 0..255\ndetections:\n  columns: cx, cy, w, h, scores\n  numbering: position\n"
    quality = evaluated(model, path, rules).quality
    assert (quality["ap"], quality["ap_large"]) == (pytest.approx(1), None)
    # With the double kept, precision is 1 up to a recall of a half, and then 2 in 3.
    kept = evaluated(model, path, f"{rules}  nms: 1").quality
    assert kept["ap"] == pytest.approx((51 + 50 * 2 / 3) / 101)


def test_scores_may_be_logits_in_a_table_that_is_wider_than_long():
    path = write_set([(64, 64)], [(0, 5, [8, 8, 16, 16], False)])
    rows = [[8, 8, 24, 24, -9, -2, -9]] + [[30, 30, 40, 40, -9, -9, -9]] * 5
    rules = "pixels: 0..255\ndetections: {columns: x1 y1 x2 y2 scores, numbering: position}"
    assert evaluated(detector([rows]), path, rules).quality["ap"] == pytest.approx(1)
    plain = detector([[[8, 8, 24, 24, -2, 1], [0] * 6]])
    assert evaluated(plain, path, BY_POSITION).quality["ap"] == pytest.approx(1)


def test_what_would_make_every_box_a_miss_is_refused():
    path = write_set([(64, 64)], [(0, 2, [16, 16, 16, 16], False)])
    model = detector([[[0.25, 0.25, 0.5, 0.5, 1, 0]]])
    assert "numbering: id" in refused(model, path, "pixels: 0..255")
    assert "units: fraction" in refused(model, path, BY_POSITION)
    Image.new("RGB", (32, 64)).save("val/0.png")
    assert "0.png is 32x64, but its annotations say 64x64" in refused(model, path, BY_POSITION)
    Path("val/0.png").unlink()
    assert "0.png, which does not exist" in refused(model, path, BY_POSITION)
    write_set([(64, 64)], [(0, 3, [16, 16, 16, 16], False)])
    assert "Annotation 0 of" in refused(model, path, BY_POSITION)
