"""A device that is `like` a built-in one, but for its cores."""

from pathlib import Path

import pytest

import profiler_cli
from profiler_cli import InputError
from profiler_cli.analysis.hardware.device_files import find_device_file


def like(base, *clusters, more=""):
    groups = ", ".join(f"{{core: {core}, count: {n}, clock: {hz}}}" for core, n, hz in clusters)
    Path("mine.yaml").write_text(f"like: {base}\nhardware: {{clusters: [{groups}]}}\n{more}")
    return "mine.yaml"


def estimated_ms(device):
    return profiler_cli.estimate("example:kws", device=device).results[0].latency.mean_ms


def cpu_sheet(device):
    return find_device_file(device).sheets[0]


def test_a_board_with_twice_the_clock_takes_half_the_time():
    fast = like("nucleo-f746zg", ("Cortex-M7", 1, "432 MHz"))
    assert estimated_ms(fast) == pytest.approx(estimated_ms("nucleo-f746zg") / 2, rel=1e-3)


def test_an_overclocked_computer_computes_faster_from_the_same_memory():
    ours, theirs = map(
        cpu_sheet, (like("raspberry-pi-5", ("Cortex-A76", 4, "3 GHz")), "raspberry-pi-5")
    )
    assert ours.peak("float32", "matrix") == pytest.approx(153.5e9 * 3 / 2.4)
    assert ours.bandwidth_bytes_per_s == theirs.bandwidth_bytes_per_s


def test_each_cluster_of_a_phone_follows_its_own_clock():
    others = ("Cortex-A55", 4, "1.8 GHz"), ("Cortex-A76", 2, "2.25 GHz")
    ours, theirs = map(cpu_sheet, (like("pixel6", *others, ("Cortex-X1", 2, "1.4 GHz")), "pixel6"))
    big, all_cores = (theirs.peak("float32", "matrix", threads) for threads in (2, 8))
    assert ours.peak("float32", "matrix", 2) == pytest.approx(big / 2)
    assert ours.peak("float32", "matrix", 8) == pytest.approx(all_cores - big / 2)


def test_a_peak_that_the_file_gives_is_not_scaled():
    peak = "performance: {cpu: {peak: {int8: 1 GOP/s}}}"
    for core in ("Cortex-M7", "Cortex-M85"):
        device = like("nucleo-f746zg", (core, 1, "480 MHz"), more=peak)
        assert cpu_sheet(device).peak("int8", "matrix") == 1e9


def test_another_design_of_core_takes_no_data_sheet():
    assert not find_device_file(like("nucleo-f401re", ("Cortex-M85", 1, "84 MHz"))).sheets
    with pytest.raises(InputError, match="has no data sheet"):
        estimated_ms(like("nucleo-f401re", ("Cortex-R5", 1, "84 MHz")))


def test_a_board_is_not_timed_at_a_clock_that_its_inherited_setup_does_not_give():
    with pytest.raises(InputError, match=r"480 MHz.*216 MHz"):
        profiler_cli.profile(
            "example:kws", device=like("nucleo-f746zg", ("Cortex-M7", 1, "480 MHz"))
        )
