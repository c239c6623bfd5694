"""Public models, which are read where they lie. A test skips when its model cannot be had."""

import csv
import functools
from pathlib import Path

import onnx
import pytest

from tests.support.tiers import require_mark

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
MINILM = "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
PIPER = "hf:rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def public_model(name):
    """Find a model by its name in reference.tsv."""
    kind, _, rest = name.rpartition(":")
    if kind == "onnx":
        return Path(onnx.__file__).parent / "backend/test/data/light" / rest
    require_mark("public_models")
    if kind == "hf":
        path = _download(rest)
        if isinstance(path, Exception):
            pytest.skip(f"{rest} cannot be downloaded: {path}")
        return path
    if not SHARED.is_dir():
        pytest.skip("../shared, which holds the public models, is absent")
    return SHARED / "models" / name


def public_case(path):
    """Find a file under `cases`."""
    require_mark("public_models")
    if not SHARED.is_dir():
        pytest.skip("../shared, which holds the case files, is absent")
    return SHARED / "cases" / path


def reference_rows():
    """Return the rows of reference.tsv as test parameters."""
    needed = pytest.mark.public_models
    if not SHARED.is_dir():
        reason = "../shared, which holds reference.tsv, is absent"
        return [pytest.param(None, marks=[needed, pytest.mark.skip(reason=reason)])]
    with (SHARED / "reference.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    return [pytest.param(row, id=row["model"].rpartition("/")[2], marks=needed) for row in rows]


@functools.cache
def _download(name):
    from huggingface_hub import hf_hub_download

    owner, repository, file = name.split("/", 2)
    for cached_only in (True, False):
        try:
            return Path(
                hf_hub_download(f"{owner}/{repository}", file, local_files_only=cached_only)
            )
        except Exception as error:
            failure = error
    return failure
