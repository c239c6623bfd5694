import pickle

import pytest

from profiler_cli import InputError, profile
from profiler_cli.commands.sweep.axes import worded_for_config
from profiler_cli.core.progress import awaited, waiting_for
from profiler_cli.devices.driver import UnsupportedOptionError
from profiler_cli.measure.lab.messages import Reply, decode, encode, pack_error, unpack_error


def test_an_error_names_the_option_at_fault():
    with pytest.raises(InputError) as caught:
        profile("example:kws", threads=0)
    assert (caught.value.option, caught.value.model) == ("--threads", None)


def test_an_error_names_the_model_at_fault():
    with pytest.raises(InputError) as caught:
        profile("gone.onnx")
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.model == "gone.onnx"
    assert str(error) == f"gone.onnx: {error.message}"


def test_a_config_names_its_key_wherever_the_message_has_the_flag():
    error = InputError("Lower --min-r2, or add --calibration.", option="--min-r2")
    assert worded_for_config(error) == "Lower min_r2, or add --calibration."


def test_an_error_keeps_its_class_and_option_from_a_worker_to_its_client():
    news = decode(
        encode(Reply(error=pack_error(UnsupportedOptionError("No.", option="--cores")))), Reply
    )
    error = unpack_error(*news.error)
    assert (type(error), str(error), error.option) == (UnsupportedOptionError, "No.", "--cores")


def test_a_wait_is_known_by_its_data_and_not_by_its_words():
    label = waiting_for("the phone")
    assert awaited(label) == "the phone"
    assert awaited(str(label)) is None
