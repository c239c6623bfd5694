import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.command import QUICK, mprof
from tests.support.onnx_models import save
from tests.support.scores import evaluated, refused

#: The order in which torchvision's ImageFolder numbers the folders 0 to 11.
AS_TEXT = ["0", "1", "10", "11", "2", "3", "4", "5", "6", "7", "8", "9"]


def trained_on(classes, absent=()):
    """Write a folder for each class, and a model that gives each image its folder's place."""
    for place, name in enumerate(classes):
        if name not in absent:
            Path("images", name).mkdir(parents=True)
            Image.fromarray(np.eye(12, dtype=np.uint8)[place].reshape(3, 4)).save(
                f"images/{name}/a.png"
            )
    return save("g (float[1,1,3,4] x) => (float[1,12] y) { y = Flatten(x) }")


@pytest.mark.parametrize(
    ("classes", "absent", "rules"),
    [
        (AS_TEXT, (), None),
        (AS_TEXT, ("1", "11"), None),
        (sorted(map(str, range(1, 13))), (), "label_offset: -1"),
        ([f"class{n}" for n in range(12)], (), None),
    ],
)
def test_folders_in_another_order_stop_the_scoring_and_the_advice_mends_it(classes, absent, rules):
    model = trained_on(classes, absent)
    (advice,) = re.findall(r'"(classes: .*)"', refused(model, "images", rules))
    assert evaluated(model, "images", advice).quality == {"top1": 1.0}


def test_folders_that_are_named_for_their_classes_are_scored():
    assert evaluated(trained_on(list(map(str, range(12)))), "images").quality == {"top1": 1.0}


def test_a_stated_order_is_not_questioned():
    rules = f"classes: {list(range(12))}"
    assert evaluated(trained_on(AS_TEXT), "images", rules).quality == {"top1": 2 / 12}


@pytest.mark.slow
def test_no_command_reports_a_score_in_the_wrong_order():
    model = trained_on(AS_TEXT)
    Path("own.py").write_text("def hits(labels, outputs): return 0")
    for words in (["evaluate"], ["evaluate", "--metric", "own.py:hits"], ["profile", *QUICK]):
        finished = mprof(*words, model, "--data", "images", code=2)
        assert "top1 is 0.167, and 1.000 with the folders sorted as text" in finished.stderr
        assert finished.stdout == ""
    Path("sweep.yaml").write_text(f"models: {model}\ndata: images\nruns: 1\n")
    finished = mprof("sweep", "sweep.yaml", "-o", "out", "--format", "json", code=3)
    assert "sorted as text" in finished.stderr
    assert '"top1"' not in finished.stdout
