"""A suggested command keeps the settings of the result that it is for."""

import shlex
from dataclasses import replace

import pytest

import profiler_cli
from profiler_cli.core.record import BoardDeployment
from profiler_cli.report.advice import optimize_command, per_op_command
from profiler_cli.report.deployments import fit_advice
from tests.support.command import results
from tests.support.quantizing import dense_chain


@pytest.mark.slow
def test_the_command_for_layers_times_the_same_variant_in_the_same_way():
    options = {"quantize": "dynamic", "scheme": "u8s8", "batch": 3, "interval_ms": 2.5, "seed": 7}
    (before,) = profiler_cli.profile(dense_chain(), threads=1, runs=4, warmup=0, **options).results
    *words, _, _ = shlex.split(per_op_command(before))[1:]
    (after,) = results(*words)
    assert (after["conversion"]["quantize"], after["conversion"]["scheme"]) == ("dynamic", "u8s8")
    assert (after["target"]["batch"], after["target"]["threads"]) == (3, 1)
    method = {key: after["method"][key] for key in ("interval_ms", "seed", "runs", "warmup")}
    assert method == {"interval_ms": 2.5, "seed": 7, "runs": 4, "warmup": 0}
    assert after["latency"]["layers"]


@pytest.mark.downloads
def test_the_commands_for_an_emulated_board_flash_no_real_one():
    options = {"emulate": True, "budgets": "latency=1ms", "accept": "unmeasured", "runs": 1}
    (result,) = profiler_cli.profile("example:kws", device="nucleo-f401re", **options).results
    assert "--device nucleo-f401re --threads 1 --emulate" in per_op_command(result)
    assert optimize_command(result) == (
        "mprof optimize example:kws --device nucleo-f401re --emulate --runs 1 --data DATA.npz "
        "--budget latency=1ms --accept unmeasured -o best.tflite"
    )


def test_fit_is_suggested_for_the_fastest_board_that_lacks_about_the_least():
    row = BoardDeployment("", "mprof", False, 1, 1, 1, 1, 1, 0, 0)
    fastest_first = [
        replace(row, board=name, ram_over_bytes=kib << 10, fit_command=name)
        for name, kib in (("fast and small", 90), ("fast", 35), ("slow", 34))
    ]
    assert list(fit_advice(fastest_first))[-1].text == "fast"
