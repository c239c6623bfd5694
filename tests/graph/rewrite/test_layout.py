import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from profiler_cli.graph.rewrite.shape_propagation import around_change, new_shape, plain, regroup


@pytest.mark.parametrize(
    ("old", "new", "target", "expected"),
    [
        ((1, 2048, 1, 1), (4, 2048, 1, 1), (1, 2048), (4, 2048)),
        ((1, 20, 24), (4, 20, 24), (20, 24), (80, 24)),
        ((20, 1, 24), (20, 4, 24), (20, 24), (80, 24)),
        ((20, 1, 24), (20, 4, 24), (20, 3, 8), (20, 12, 8)),
        ((8, 6, 4), (2, 6, 4), (8, 4, 6), (2, 4, 6)),
        ((1, 10), (4, 10), (10,), (40,)),
        ((1, 8, 14, 14), (1, 8, 16, 20), (1, 2, 4, 196), (1, 2, 4, 320)),
        ((1, 56, 3), (1, 70, 3), (1, 8, 7, 3), (1, 10, 7, 3)),
        ((1, 56, 3), (1, 60, 3), (1, 8, 7, 3), None),
        ((1, 1), (4, 1), (), None),
    ],
)
def test_a_changed_size_finds_its_axis_in_a_reshape(old, new, target, expected):
    layout = regroup(plain(old, new), target)
    assert (layout and new_shape(layout)) == expected


def test_merged_sizes_come_apart_again():
    merged = regroup(plain((1, 14, 14, 8), (1, 16, 20, 8)), (196, 8))
    assert new_shape(regroup(merged, (1, 14, 14, 8))) == (1, 16, 20, 8)


@given(st.lists(st.integers(1, 5), min_size=1, max_size=5), st.randoms())
def test_a_leading_batch_stays_outermost_through_any_reshape(sizes, rng):
    target = [1, *rng.sample(sizes, len(sizes))]
    layout = regroup(plain((1, *sizes), (3, *sizes)), target)
    assert new_shape(layout) == (3, *target[1:])
    assert around_change(layout) == (1, np.prod(sizes))
