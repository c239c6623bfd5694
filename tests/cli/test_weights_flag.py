import csv
import io
import json
import struct
from pathlib import Path

import numpy as np
import pytest

from profiler_cli.cli.inspect import inspect
from tests.support.command import mprof, validated
from tests.support.onnx_models import save, tiny


@pytest.mark.parametrize(
    ("words", "models", "reads", "checkpoint"),
    [
        ("model.onnx --weights", ["model.onnx"], True, None),
        ("--weights model.onnx", ["model.onnx"], True, None),
        ("--weights --layers model.onnx", ["model.onnx"], True, None),
        ("model.onnx --weights no_suffix", ["model.onnx", "no_suffix"], True, None),
        ("--batch 2 --weights example:kws", ["example:kws"], True, None),
        ("--weights nets:build", ["nets:build"], True, None),
        ("nets:build --weights state", ["nets:build"], False, "state"),
        ("--weights state nets:build", ["nets:build"], False, "state"),
        ("nets:build --weights=state", ["nets:build"], False, "state"),
        ("nets:build --weights missing.pt", ["nets:build"], False, "missing.pt"),
        ("nets:build --weights state --weights", ["nets:build"], True, "state"),
        ("--weights nets:build --weights state", ["nets:build"], True, "state"),
        ("model.onnx -- --weights", ["model.onnx", "--weights"], False, None),
    ],
)
def test_the_word_after_the_flag_tells_a_checkpoint_from_a_model(words, models, reads, checkpoint):
    Path("no_suffix").write_bytes(tiny().read_bytes())
    header = json.dumps({"__metadata__": {}}).encode()
    Path("state").write_bytes(struct.pack("<Q", len(header)) + header)
    given = inspect.make_context("inspect", words.split()).params
    assert list(given["models"]) == models
    assert (bool(given["read_weights"]), given["weights"]) == (reads, checkpoint)


def test_every_format_has_the_figures():
    text = "g (float[1,8] x) => (float[1,4] y) { h = MatMul(x, w) y = Relu(h) }"
    path = save(text, w=np.eye(8, 4, dtype="f"))
    table = mprof("inspect", "--weights", path, "--layers", "-o", "r.json", "-o", "r.csv").stdout
    assert "28 of 32 (87.5%)" in table
    assert "MACs left   4 of 32 (12.5%)" in table
    assert validated(Path("r.json").read_text())["results"][0]["weights"]["sparsity"] == 0.875
    rows = csv.DictReader(io.StringIO(Path("r.csv").read_text()))
    assert [(row["sparsity"], row["macs_left"]) for row in rows] == [("0.875", "4"), ("", "0")]
