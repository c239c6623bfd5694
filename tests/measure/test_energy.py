"""Energy, from counters that are faked as the files which the system has for them."""

import contextlib
import itertools
import math
import threading
import time

import numpy as np
import psutil
import pytest

import profiler_cli
from profiler_cli.core.errors import DeviceError
from profiler_cli.devices.android import fuel_gauge
from profiler_cli.devices.driver import MeterReading, ResolvedBackend
from profiler_cli.devices.local import meters
from profiler_cli.measure.timing.energy import Span, compute_energy, whole_periods
from profiler_cli.report.document import View
from profiler_cli.report.formats import render
from tests.support import language_models as lm
from tests.support.onnx_models import tiny

CPU = ResolvedBackend(None, "cpu", None, 1)


@pytest.fixture(autouse=True)
def _measure_energy(_work_in_a_scratch_folder, monkeypatch):
    monkeypatch.delenv("MPROF_ENERGY")


@pytest.fixture
def zone(tmp_path, monkeypatch):
    monkeypatch.setattr(meters, "POWERCAP", tmp_path)

    def write(folder, name, microjoules):
        (tmp_path / folder).mkdir(exist_ok=True)
        for file, text in {
            "name": name,
            "max_energy_range_uj": 10**9,
            "energy_uj": microjoules,
        }.items():
            (tmp_path / "draft").write_text(f"{text}\n")
            (tmp_path / "draft").replace(tmp_path / folder / file)

    return write


@pytest.fixture
def every_moment():
    """Call something all the time, with whether a runner of this test's is alive."""
    stop, threads = threading.Event(), []

    def is_runner(process):
        try:
            words = process.cmdline()[1:]
            return any(word.startswith(("--runtime", "--progress")) for word in words)
        except psutil.Error:
            return False

    def start(act):
        def repeat():
            while not stop.wait(0.02):
                act(any(map(is_runner, psutil.Process().children(recursive=True))))

        threads.append(threading.Thread(target=repeat))
        threads[-1].start()

    yield start
    stop.set()
    for thread in threads:
        thread.join()


def test_idle_power_is_taken_off():
    # 10 W until 2 s, then 30 W, with an inference every 50 ms: 20 W x 0.05 s.
    readings = [MeterReading(*each) for each in ((0.1, 1), (2, 20), (2.5, 35), (4, 80), (5, 110))]
    energy = compute_energy("a meter", readings, [Span(0, 2)], Span(2.4, 4.4), 0.05)
    assert (energy.idle_w, energy.busy_w, energy.window_s) == pytest.approx((10, 30, 2))
    assert energy.inference_mj == pytest.approx(1000)


@pytest.mark.parametrize("period_s", [0.3, 0.7, 1, 5])
def test_a_paced_run_counts_whole_inferences(period_s):
    count = max(3, math.ceil(3 / period_s))
    starts_s = [4 + n * period_s for n in range(count + 1)]

    def joules(time_s):
        """Half a watt throughout, and 1 J in the 10 ms of each inference."""
        return time_s / 2 + sum(min(max(time_s - start_s, 0), 0.01) * 100 for start_s in starts_s)

    readings = [MeterReading(n / 20 + 0.003, joules(n / 20 + 0.003)) for n in range(500)]
    work = whole_periods(4.01, count, period_s, busy_s=0.01, settling_s=1)
    energy = compute_energy("a meter", readings, [Span(1, 3)], work, period_s)
    assert energy.inference_mj == pytest.approx(1000)


@pytest.mark.parametrize(
    ("joules", "words"), [((0, 10, 20, 30.1), "hardly rose"), ((0, 10), "did not move")]
)
def test_a_counter_that_shows_nothing_gives_no_figure(joules, words):
    readings = [MeterReading(*each) for each in enumerate(joules)]
    with pytest.raises(DeviceError, match=words):
        compute_energy("a meter", readings, [Span(0, 1)], Span(2, 3), 0.05)


def noisy_energies(rise_w, memory):
    """Make 300 passes on 10 W that scatter by 2 W. `memory` ties each reading to the last."""
    rng, times_s = np.random.default_rng(0), np.arange(0, 10, 0.05)
    for _ in range(300):
        shocks = math.sqrt(1 - memory**2) * rng.standard_normal(len(times_s))
        noise = np.array(list(itertools.accumulate(shocks, lambda x, new: memory * x + new)))
        watts = 10 + 2 * noise + rise_w * (abs(times_s - 5) < 1.7)
        readings = list(map(MeterReading, times_s, 0.05 * np.cumsum(watts)))
        with contextlib.suppress(DeviceError):
            yield compute_energy(
                "a meter", readings, [Span(1, 3), Span(7.7, 9.7)], Span(4.5, 6.5), 1e-3
            )


@pytest.mark.slow
@pytest.mark.parametrize("memory", [0, 0.8])
def test_noise_is_not_reported_as_energy_and_the_interval_holds_the_true_value(memory):
    assert len(list(noisy_energies(0, memory))) <= 3
    intervals = [each.ci95_mj for each in noisy_energies(20, memory)]
    assert sum(low <= 20 <= high for low, high in intervals) >= 0.92 * 300
    assert np.median([high - low for low, high in intervals]) < 10


def test_a_load_that_starts_midway_and_stays_is_not_the_models_energy():
    readings = [MeterReading(n / 20, n / 2 + max(0, n - 70)) for n in range(200)]  # 10 W, then 30 W
    with pytest.raises(DeviceError, match="hardly rose"):
        compute_energy("a meter", readings, [Span(1, 3), Span(7.7, 9.7)], Span(4.5, 6.5), 1e-3)


def test_rapl_adds_packages_and_dram_and_follows_a_counter_that_wraps(zone):
    names = {"0": "package-0", "0:0": "core", "0:1": "dram", "1": "package-1", "2": "psys"}
    for number, name in names.items():
        zone(f"intel-rapl:{number}", name, 999_000_000)
    zone("intel-rapl-mmio:0", "package-0", 0)
    meter = meters.find_meter(CPU)
    with meter.record() as readings:
        microjoules = itertools.count(999_000_000)
        while not readings:  # until it has had its first look
            zone("intel-rapl:0", "package-0", next(microjoules))
            time.sleep(0.01)
        for number, name in names.items():
            zone(f"intel-rapl:{number}", name, 1_000_000)
        while readings[-1].joules < 5.9:
            time.sleep(0.01)
    assert readings[-1].joules == pytest.approx(6, abs=0.01)
    assert meter.source == "RAPL, the CPU package and DRAM"


def test_with_no_counter_to_read_energy_is_left_out(zone, tmp_path):
    zone("intel-rapl:0", "package-0", 0)
    (tmp_path / "intel-rapl:0/energy_uj").unlink()
    record = profiler_cli.profile(tiny(), runs=1, warmup=0)
    assert "energy" not in record.to_dict()["results"][0]
    assert not any("nergy" in each for each in record.results[0].warnings)


def count_power(zone, every_moment):
    """Draw 50 W while a runner is alive, and else 10 W."""
    total = {"uj": 0, "at": time.monotonic()}

    def count(is_running):
        now = time.monotonic()
        total["uj"] += int((now - total["at"]) * (50e6 if is_running else 10e6))
        total["at"] = now
        zone("intel-rapl:0", "package-0", total["uj"] % 10**9)

    count(False)
    every_moment(count)


@pytest.mark.slow
def test_a_profile_reports_the_energy_and_names_its_source(zone, every_moment):
    count_power(zone, every_moment)
    record = profiler_cli.profile(tiny(), runs=1, warmup=0, interval_ms=100)
    energy = record.results[0].energy
    assert energy.idle_w < 25 < energy.busy_w
    assert energy.inference_mj >= 100 * (energy.busy_w - energy.idle_w) - 1e-6
    assert "cpu: RAPL, the CPU package" in render(record, "table", View(False, False))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["onnx", pytest.param("gguf", marks=pytest.mark.llama)])
def test_a_decoders_energy_is_that_of_one_token(zone, every_moment, request, kind):
    count_power(zone, every_moment)
    if kind == "gguf":
        request.getfixturevalue("llama_cpp")
    model = lm.gguf_model() if kind == "gguf" else lm.decoder()
    (result,) = profiler_cli.profile(model, prompt=8, generate=32, runs=20, threads=1).results
    energy = result.energy
    assert energy, result.warnings
    token_ms = energy.inference_mj / (energy.busy_w - energy.idle_w)
    assert 1 / 8 < token_ms / result.latency.mean_ms < 8  # a whole generation would give 31


def test_a_gauge_of_either_sign_is_integrated():
    log = "10.00 -250000 4000000\n11.00 -750000 4000000\n11.50\n13.00 750000 4000000"
    assert fuel_gauge.integrate_power(log, 100) == [(110, 0), (111, 2), (113, 8)]


def test_a_gauge_that_counts_milliamperes_is_not_believed():
    with pytest.raises(DeviceError, match="implausible peak"):
        fuel_gauge.integrate_power("10.00 -250 4000000\n11.00 -750 4000000", 0)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["files", "service"])
def test_a_phone_on_its_battery_reports_energy(start_phone, every_moment, monkeypatch, way):
    phone = start_phone(ro_boot_qemu="0")
    monkeypatch.setenv("ANDROID_SERIAL", phone.address)
    monkeypatch.setattr(fuel_gauge._FuelGauge, "window_s", 2.0)
    battery = "sys/class/power_supply/battery" if way == "files" else "hidden"
    phone.body.write(f"{battery}/voltage_now", "4100000")
    script = f'#!/bin/sh\ncat "$PHONE/{battery}/current_now"'
    phone.body.write("bin/cmd", script).chmod(0o755)

    busy_until = [0.0]

    def draw(is_running):
        """A real gauge lags too, so the end of the work does not show within it."""
        busy_until[0] = time.monotonic() + 0.6 if is_running else busy_until[0]
        is_busy = time.monotonic() < busy_until[0]
        phone.body.write(f"{battery}/current_now", "-1000000" if is_busy else "-100000")

    def profile():
        options = {"device": "pixel6", "runs": 1, "warmup": 0, "interval_ms": 100}
        return profiler_cli.profile(tiny(), **options).results[0]

    draw(False)
    every_moment(draw)
    assert profile().energy is None
    phone.body.unplug()
    result = profile()
    assert (found := result.energy), result.warnings
    assert found.idle_w < 1 < 3 < found.busy_w <= 4.11
    assert not list(phone.body.root.rglob("gauge.log"))
