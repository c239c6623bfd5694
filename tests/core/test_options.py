from dataclasses import fields

import numpy as np
import pytest

import profiler_cli
from profiler_cli.cli.profile import profile
from profiler_cli.commands.compare.baseline import replay_options
from profiler_cli.commands.sweep.keys import KEYS
from profiler_cli.core.options.option import options_in
from profiler_cli.core.options.shared import OPTIONS, TimingArgs
from profiler_cli.core.record import Method
from tests.support.onnx_models import tiny


def test_the_record_has_a_field_for_each_option_that_is_replayed():
    replayed = {name for name, row in OPTIONS.items() if row.replay}
    assert replayed - {each.name for each in fields(Method)} == set()
    assert {"timeout_s", "seed", "require_accelerator"} <= replayed


def test_each_timing_option_is_a_flag_and_a_sweep_key_with_help():
    flags = {param.name: param for param in profile.params}
    for name, row in options_in(TimingArgs).items():
        assert flags[name].help.endswith(".")
        assert (row.key in KEYS) == (name != "per_op")
    assert (flags["timeout_s"].opts, KEYS["timeout"].name) == (["--timeout"], "timeout_s")


def test_a_stored_result_is_replayed_with_its_options():
    asked = {"runs": 2, "warmup": 0, "timeout_s": 50.0, "seed": 7, "interval_ms": 1.0, "threads": 1}
    (result,) = profiler_cli.profile(tiny(), **asked).results
    assert asked.items() <= replay_options(result, {}).items()


def test_a_misspelt_keyword_is_a_type_error():
    with pytest.raises(TypeError, match="unexpected keyword argument 'thread'"):
        profiler_cli.profile(tiny(), thread=2)


def test_none_leaves_a_keyword_at_its_default():
    (result,) = profiler_cli.profile(tiny(), runs=1, warmup=0, seed=None, device=None).results
    assert (result.method.seed, result.target.device) == (0, "cpu")


@pytest.mark.parametrize("name", ["dims", "shapes", "inputs", "dtypes"])
def test_an_empty_list_is_an_empty_mapping_and_any_other_list_is_an_input_error(name):
    assert profiler_cli.inspect(tiny(), **{name: []}).results[0].status == "ok"
    with pytest.raises(profiler_cli.InputError, match=f"{name} maps names to values"):
        profiler_cli.inspect(tiny(), **{name: [1, 3]})


def test_a_generator_serves_a_command_that_reads_its_option_twice():
    baseline = profiler_cli.profile(tiny(), runs=2, warmup=0)
    record = profiler_cli.compare(baseline, tiny(), device=iter(["cpu"]), processes=1)
    assert [result.target.device for result in record.results] == ["cpu", "cpu"]


def test_a_numpy_duration_can_be_saved():
    record = profiler_cli.profile(tiny(), runs=1, warmup=0, timeout_s=np.float32(50))
    assert record.to_dict()["results"][0]["method"]["timeout_s"] == 50


def test_evaluate_takes_a_memory_limit():
    (result,) = profiler_cli.evaluate(tiny(), reference=tiny(), max_memory_bytes=2**20).results
    assert result.status == "out_of_memory"
