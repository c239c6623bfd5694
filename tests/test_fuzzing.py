"""A seeded sample of what scripts/fuzz does, with no fuzzer."""

import pytest

import fuzzing

_NEEDS = {"board_image": pytest.mark.downloads}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=_NEEDS.get(n, ())) for n in fuzzing.names()]
)
def test_a_parser_reads_its_seeds_and_answers_damaged_ones_with_our_own_errors(name, tmp_path):
    target = fuzzing.load(name)
    for seed in target.seeds():
        target.read(seed, tmp_path)
    for data in fuzzing.mutations(target):
        fuzzing.written(tmp_path / "latest", data)  # for scripts/fuzz --replay
        fuzzing.attempt(target, data, tmp_path)
