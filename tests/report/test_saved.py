"""Records whose parts disagree, as an edit by hand or by a script leaves them."""

import functools
import json
import operator
from pathlib import Path

import pytest

from fuzzing import saved_record
from profiler_cli import InputError


def edited(place, value):
    """Yield each command's record that has this place, with the value put there."""
    *path, last = (int(key) if key.isdecimal() else key for key in place.split("."))
    for record in map(json.loads, saved_record.seeds()):
        try:
            holder = functools.reduce(operator.getitem, path, record)
        except KeyError:
            continue
        if last in holder:
            holder[last] = value
            yield json.dumps(record).encode()


def causes(place, value):
    for data in edited(place, value):
        try:
            saved_record.read(data, Path())
            yield "shown"
        except InputError as error:
            yield str(error)


@pytest.mark.parametrize(
    ("place", "cause"),
    [
        ("comparisons.0.latency", 'a "gate" and no "latency"'),
        ("results.0.latency", 'compares the times of results that have no "latency"'),
        ("results.0.target", 'an "estimate" and no "target"'),
        ("results.0.target", 'an "output", and not one chosen candidate that ran'),
    ],
)
def test_a_part_that_another_needs_is_named(place, cause):
    assert cause in " ".join(causes(place, None))


def test_a_proof_with_a_verdict_needs_one_of_its_limits():
    record = json.loads(next(edited("results.0.conversion.proof.tolerance", None)))
    record["results"][0]["conversion"]["proof"]["min_r2"] = None
    with pytest.raises(InputError, match='a verdict and no "tolerance"'):
        saved_record.read(json.dumps(record).encode(), Path())


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("results.0.evaluation.metrics", []),
        ("results.0.quality", {"another": 0.5}),
        ("results.0.training.memory.0.device", "\ud800"),
        ("results.0.conversion.proof.outputs", []),
        ("results.0.latency.layers.0.mean_ms", 1e-320),
        ("results.0.latency.median_ms", 1e299),
    ],
)
def test_a_gap_that_contradicts_nothing_leaves_the_rest_to_be_shown(place, value):
    assert set(causes(place, value)) == {"shown"}
