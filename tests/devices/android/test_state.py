"""Cores, battery and heat."""

import itertools

import pytest

import profiler_cli
from profiler_cli.core.record import Conditions
from profiler_cli.devices.android.conditions import parse_conditions
from tests.support.command import QUICK, mprof, refusal, results
from tests.support.devices import device_named
from tests.support.onnx_models import tiny
from tests.support.phones import starts_runner, wait_until


def profile(**options):
    options = {"runs": 8, "warmup": 0} | options
    (result,) = profiler_cli.profile(tiny(), device="pixel6", **options).results
    return result


@pytest.mark.slow
def test_cores_become_a_mask_and_the_default_thread_count(phone):
    flags = [word for cores in ("big", "mid", "little", "1,3-4") for word in ("--cores", cores)]
    found = results("profile", tiny(), "--device", "pixel6", *flags, *QUICK)
    assert (phone.body.root / "masks").read_text().split() == ["c0", "30", "f", "1a"]
    assert [(r["target"]["cores"], r["target"]["threads"]) for r in found] == [
        ([6, 7], 2),
        ([4, 5], 2),
        ([0, 1, 2, 3], 4),
        ([1, 3, 4], 3),
    ]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--cores 8", 'no "8". It has big (6-7), mid (4-5), little (0-3).'),
        ("--cores huge", 'no "huge"'),
        ("--accelerator gpu", "for ONNX models on pixel6. Use cpu, xnnpack, nnapi, qnn."),
        ("--accelerator qnn", "your own build of onnxruntime"),
        ("--runner benchmark_model", "does not run ONNX models"),
        ("--runner onnxruntime_perf_test", '"programs: {onnxruntime_perf_test: FILE}"'),
        ("--runner fast", "--runner fast is unknown"),
        ("--require-accelerator", "needs an --accelerator"),
        ("--runs 5 --duration 1m", "Choose one"),
    ],
)
def test_a_flag_that_cannot_work_is_refused_before_anything_is_pushed(flags, cause, phone):
    assert cause in refusal("profile", tiny(), "--device", "pixel6", *flags.split())
    assert phone.pushed_bytes == 0


@pytest.mark.slow
def test_a_flag_that_suits_only_some_devices_leaves_the_others_unsupported(phone):
    flags = ("--device", "cpu", "--device", "pixel6", "--cores", "big", *QUICK)
    assert [r["status"] for r in results("profile", tiny(), *flags, code=3)] == [
        "unsupported",
        "ok",
    ]
    assert "does not apply to cpu" in refusal("profile", tiny(), "--cores", "big")


@pytest.mark.slow
def test_conditions_are_recorded_around_each_process(phone):
    latency = profile().latency
    clocks = (2_802_000_000, 2_253_000_000, 1_803_000_000)
    cool = Conditions(80, True, 28.5, 30, 0, clocks, clocks)
    assert [(p.before, p.after, p.throttled) for p in latency.processes] == [
        (cool, cool, False)
    ] * 2


def test_a_frozen_faked_or_missing_reading_is_unknown():
    battery = (
        "  USB powered: false\n  Capacity level: 3\n  level: 40\n  scale: 50\n  temperature: -15"
    )
    assert parse_conditions(battery, []) == Conditions(80, False, -1.5)
    cached = "Cached temperatures:\n\tTemperature{mValue=70.0, mType=3, mName=skin, mStatus=3}"
    for text in (
        f"  (UPDATES STOPPED -- use 'reset' to restart)\n{battery}",
        "Can't find service: thermalservice",
        f"Thermal Status: 0\n{cached}\nHAL Ready: false",
        "IsStatusOverride: true\nThermal Status: 0\nHAL Ready: true",
    ):
        assert parse_conditions(text, []) == Conditions()


@pytest.mark.slow
def test_a_hot_phone_is_waited_for(phone):
    phone.body.set_heat(2)
    cooling = lambda progress: "to cool" in progress.label and phone.body.set_heat(0)  # noqa: E731
    latency = profile(on_progress=cooling).latency
    assert [(p.before.thermal_status, p.retries) for p in latency.processes] == [(0, 0), (0, 0)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hot_runs", "retries", "throttled"),
    [({0}, [1, 0], [False, False]), ({0, 1, 2}, [2, 0], [True, True])],
)
def test_a_throttled_run_is_retried_twice_and_then_flagged(hot_runs, retries, throttled, phone):
    runs = itertools.count()
    phone.on_request = lambda r: (
        starts_runner(r) and next(runs) in hot_runs and phone.body.set_heat(1)
    )
    result = profile(on_progress=lambda p: "to cool" in p.label and phone.body.set_heat(0))
    assert [p.retries for p in result.latency.processes] == retries
    assert [p.throttled for p in result.latency.processes] == throttled
    assert result.latency.throttled == any("throttled in 2 of 2" in w for w in result.warnings)


@pytest.mark.slow
def test_a_falling_clock_limit_is_throttling_but_a_standing_one_is_only_told(phone):
    def limit(kilohertz):
        phone.body.write("sys/devices/system/cpu/cpu7/cpufreq/scaling_max_freq", str(kilohertz))

    limit(2_000_000)
    result = profile(wait_s=0)
    assert not result.latency.throttled
    assert any("big cores are limited to 2.00 GHz of their 2.80 GHz" in w for w in result.warnings)
    phone.on_request = lambda request: starts_runner(request) and limit(1_000_000)
    assert profile(wait_s=0).latency.throttled


@pytest.mark.slow
def test_a_sustained_run_goes_on_after_a_dropped_link_and_says_so(phone):
    runs = itertools.count()
    phone.on_request = lambda request: starts_runner(request) and next(runs) == 1 and phone.drop()
    result = profile(runs=None, duration_s=0.02, processes=2)
    assert (len(result.latency.processes), next(runs)) == (2, 3)
    assert "The device reconnected after process 1, so it had a rest." in result.warnings
    assert result.latency.flaws == ("The device reconnected after process 1, so it had a rest.",)


@pytest.mark.parametrize("options", [{"cores": [0, 1]}, {"cores": 3}, {"device": []}])
def test_the_api_refuses_what_it_would_have_to_guess_at(options):
    with pytest.raises(profiler_cli.InputError):
        profiler_cli.profile(tiny(), **options)


@pytest.mark.slow
def test_a_sustained_run_shows_the_heat_and_does_not_wait_it_out(phone):
    levels = itertools.count()
    phone.on_request = lambda request: starts_runner(request) and phone.body.set_heat(next(levels))
    flags = ("--duration", "0.3s", "--processes", "3", "--warmup", "0", "-o", "out.json")
    table = mprof("profile", "example:kws", "--device", "pixel6", *flags).stdout
    rows = [line.split()[3:] for line in table.partition("Drift in ms")[2].splitlines()[2:5]]
    assert rows == [
        ["30.0", "none", "2.80", "GHz"],
        ["34.0", "light", "2.52", "GHz"],
        ["38.0", "moderate", "2.24", "GHz"],
    ]
    latency = profiler_cli.load_record("out.json").results[0].latency
    assert [process.retries for process in latency.processes] == [0, 0, 0]
    assert latency.processes[2].started_s >= 0.2


def test_the_gauges_log_outlives_a_shell_that_ends_before_it_has_begun(phone):
    for name, value in {"current_now": "-250000", "voltage_now": "4000000"}.items():
        phone.body.write(f"sys/class/power_supply/battery/{name}", value)
    phone.body.write("bin/setsid", '#!/bin/sh\nsleep 0.2; exec "$@"').chmod(0o755)
    phone.body.unplug()
    log = phone.body.root / "data/local/tmp/mprof/gauge.log"
    log.parent.mkdir()
    with device_named("pixel6").meter(None).record() as readings:
        wait_until(log.read_text)
    assert readings
