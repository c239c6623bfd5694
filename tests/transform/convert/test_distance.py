import numpy as np
import pytest
from scipy.special import softmax

from profiler_cli.measure.accuracy.io_matching import Port
from profiler_cli.transform.convert.outputs import OutputSamples, distance, without_ties
from tests.support.copies import noise


def reading(array, logits=None):
    return OutputSamples(Port(("y",), array.shape, array.dtype.name), [array], logits)


def behind_softmax(*logits):
    row = np.float32([logits])
    return reading(softmax(row, 1), [row])


def error(expected, found, may_move=False):
    return distance(expected, found, may_move, -1).error


def test_the_error_is_a_share_of_the_peak_however_small_that_is():
    assert error(*(reading(np.float64([0, x])) for x in (1e-9, 1.1e-9))) == pytest.approx(0.1)


def test_a_masked_logit_does_not_make_other_errors_look_small():
    assert error(behind_softmax(5, 0, -1e9), behind_softmax(0, 5, -1e9)) >= 1


def test_a_converter_may_drop_the_maximum_that_a_softmax_subtracts():
    assert error(behind_softmax(0, -2, -3), behind_softmax(7, 5, 4)) == 0


def test_a_transposed_output_passes_only_where_layouts_change():
    square = noise(1, 8, 8)
    pair = reading(square), reading(square.transpose(0, 2, 1))
    assert error(*pair) > 0.5
    assert error(*pair, may_move=True) == 0


def test_top_1_goes_by_a_maps_channels():
    flipped = np.float32([1, 0]).reshape(1, 2, 1, 1) + np.arange(6) * np.ones((4, 1))
    found = distance(reading(flipped), reading(flipped[:, ::-1]), False, 1)
    assert found.entries[0].top1_agreement == 0


def test_integers_count_by_the_share_that_differ():
    assert error(reading(np.int64([900, 1, 2, 3])), reading(np.int64([900, 1, 2, 4]))) == 0.25


@pytest.mark.parametrize(("labels", "passes"), [([7, 3, 2, 5], True), ([5, 2, 3, 7], False)])
def test_rows_that_tie_on_score_may_swap_and_no_others(labels, passes):
    scores = reading(np.float32([0.9, 0.5, 0.5, 0.1]))
    pairs = [(reading(np.int64([7, 2, 3, 5])), reading(np.int64(labels))), (scores, scores)]
    pairs, tied = without_ties(pairs, 1e-4)
    assert (tied, error(*pairs[0]) == 0) == (2, passes)
