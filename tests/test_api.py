import json

import pytest

import profiler_cli
from tests.support.command import results, validated
from tests.support.onnx_models import tiny


def test_the_public_names():
    assert set(profiler_cli.__all__) == {
        "DeviceError", "InputError", "MprofError", "Progress", "Record", "Result", "Scheduler",
        "__version__",
        "compare", "convert", "export", "fit", "inspect", "load_record",
        "calibrate", "estimate", "evaluate", "optimize", "plan_memory", "profile", "sweep",
    }  # fmt: skip


def test_inspect_returns_the_record_that_the_command_prints():
    (ours,), (printed,) = (
        profiler_cli.inspect(tiny()).to_dict()["results"],
        results("inspect", tiny()),
    )
    assert ours.keys() == {"status", "error", "warnings", "model", "static", "environment"}
    assert ours | {"environment": None} == printed | {"environment": None}


@pytest.mark.slow
def test_profile_reports_as_it_goes_and_prints_nothing(capfd):
    steps, finished = [], []
    record = profiler_cli.profile(
        tiny(),
        threads=[1, 2],
        runs=8,
        warmup=0,
        on_progress=steps.append,
        on_result=finished.append,
    )
    assert tuple(finished) == record.results
    fractions = [step.fraction for step in steps]
    assert (fractions[0], fractions[-1], fractions) == (0, 1, sorted(fractions))
    assert len(validated(json.dumps(record.to_dict()))["results"]) == 2
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["trust", "yes", "per_op", "fresh"])
def test_a_text_that_says_no_is_not_taken_for_true(name):
    with pytest.raises(profiler_cli.InputError, match=f"{name} takes True or False"):
        profiler_cli.profile(tiny(), **{name: "false"})


def test_a_time_as_text_is_an_input_error():
    with pytest.raises(profiler_cli.InputError, match="--timeout takes a number"):
        profiler_cli.profile(tiny(), timeout_s="60s")


@pytest.mark.parametrize(
    "options", [{"threads": 1.5}, {"threads": "2"}, {"runs": -1}, {"seed": -1}]
)
def test_a_bad_argument_is_an_input_error(options):
    with pytest.raises(profiler_cli.InputError, match="whole number"):
        profiler_cli.profile(tiny(), **options)
