"""Split the data between the search and the verdict, and save the calibration samples."""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from profiler_cli.core.atomic_write import write_atomically
from profiler_cli.core.errors import InputError
from profiler_cli.measure.accuracy.datasets.base import Dataset, spread
from profiler_cli.measure.inputs.random import Array

MIN_ITEMS = 20
#: More would slow each candidate, and seldom change which one wins.
_MAX_SEARCH_ITEMS = 512
_MIN_CALIBRATION_ITEMS, _MAX_CALIBRATION_ITEMS, _CALIBRATION_BYTES = 32, 64, 1 << 24


class DataSplit(NamedTuple):
    """Two parts of a dataset that share no item."""

    search: Dataset
    held_out: Dataset


def split(dataset: Dataset, is_stream: bool) -> DataSplit:
    """Give each class its share of both parts. A stream is cut in two, since its order matters."""
    if dataset.count < MIN_ITEMS:
        raise InputError(
            f"{dataset.name or 'The data'} gives {dataset.count:,} items, too few to hold some out "
            f"for the verdict. Give at least {MIN_ITEMS}, and a few hundred for a close result.",
            option="--data",
        )
    count = min(dataset.count // 2, _MAX_SEARCH_ITEMS)
    classes = map(str, dataset.labels()) if dataset.label_kind == "classes" else None
    chosen = list(range(count)) if is_stream else spread(dataset.count, count, classes)
    others = sorted(set(range(dataset.count)).difference(chosen))
    return DataSplit(dataset.part(chosen), dataset.part(others))


def calibration_part(dataset: Dataset, item_bytes: int, is_stream: bool) -> Dataset:
    """Return the items to calibrate on: fewer of large ones."""
    fitting = _CALIBRATION_BYTES // max(1, item_bytes)
    count = min(dataset.count, _MAX_CALIBRATION_ITEMS, max(_MIN_CALIBRATION_ITEMS, fitting))
    return dataset.part(range(count) if is_stream else spread(dataset.count, count))


def save_calibration(inputs: Iterator[Mapping[str, Array]], batch: int, path: Path) -> None:
    """Save the inputs of some inferences as `--calibration` takes them, an item in each row."""
    samples, arrays = list(inputs), {}
    for name, first in samples[0].items():
        join = np.concatenate if first.shape[:1] == (batch,) and first.ndim > 1 else np.stack
        joined = join([sample[name] for sample in samples])
        arrays[name] = joined.astype(str) if joined.dtype.hasobject else joined
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, **arrays)
    write_atomically(path, archive.getvalue())
