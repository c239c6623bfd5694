"""How a Linux machine is named and read, with files in place of its hardware."""

import subprocess
import sys
from pathlib import Path

import pytest

from profiler_cli import InputError
from profiler_cli.analysis.hardware.device_files import find_device_file
from profiler_cli.core.errors import DeviceError
from profiler_cli.core.record import Conditions
from profiler_cli.core.units import parse_destination
from profiler_cli.devices.driver import Cluster
from profiler_cli.devices.linux import conditions
from profiler_cli.devices.linux.identify import parse_host
from tests.support.command import refusal
from tests.support.onnx_models import tiny

ONE_CLUSTER = [Cluster("big", (0,), 2_400_000_000)]
needs_sh = pytest.mark.skipif(sys.platform == "win32", reason="the script is for sh")


def conditions_with(files):
    for name, text in files.items():
        Path("sys", name).parent.mkdir(parents=True, exist_ok=True)
        Path("sys", name).write_text(f"{text}\n")
    script = "vcgencmd() { false; }\n" + conditions.SCRIPT.replace("/sys/", f"{Path.cwd()}/sys/")
    text = subprocess.run(["sh", "-c", script], capture_output=True, text=True).stdout
    return conditions.parse_conditions(text, ONE_CLUSTER)


@needs_sh
def test_a_raspberry_pi_at_its_soft_limit():
    cpufreq = "devices/system/cpu/cpu0/cpufreq"
    found = conditions_with(
        {
            f"{cpufreq}/scaling_governor": "ondemand",
            f"{cpufreq}/scaling_cur_freq": 1_500_000,
            f"{cpufreq}/scaling_max_freq": 2_400_000,
            "devices/platform/soc/soc:firmware/get_throttled": "e0008",
            "class/thermal/thermal_zone0/type": "cpu-thermal",
            "class/thermal/thermal_zone0/temp": 81_750,
            "class/hwmon/hwmon1/name": "nvme",
            "class/hwmon/hwmon1/temp1_input": 90_000,
        }
    )
    assert found == Conditions(
        clock_hz=(1_500_000_000,),
        clock_limit_hz=(2_400_000_000,),
        cpu_celsius=81.8,
        governor="ondemand",
        throttle_causes=("soft temperature limit",),
        throttle_counts={
            "under-voltage": 0,
            "capped clock": 1,
            "throttled": 1,
            "soft temperature limit": 1,
        },
    )


@needs_sh
def test_intels_throttle_counters_show_what_happened_between_two_readings():
    count = "devices/system/cpu/cpu0/thermal_throttle/package_throttle_count"
    sensor = {"class/hwmon/hwmon2/name": "coretemp", "class/hwmon/hwmon2/temp1_input": 64_000}
    before, after = conditions_with({count: 7, **sensor}), conditions_with({count: 9})
    assert (before.cpu_celsius, before.throttle_causes) == (64, None)
    assert (before.throttled_since(before), after.throttled_since(before)) == ([], ["heat"])


def test_an_isolated_core_can_be_pinned_to_but_gets_no_thread_by_default():
    text = "system=Linux\nmachine=aarch64\nallowed=0-2\npinnable=0-3\npresent:0-7\ncpu=Cortex-A76"
    info = parse_host("pi", f"{text}\nboard=Raspberry Pi 5 Model B Rev 1.0").info
    assert (info.cores, info.default_threads, info.clusters[0].cores) == (3, 3, (0, 1, 2, 3))
    assert (info.model, info.processor) == ("Raspberry Pi 5 Model B Rev 1.0", "Cortex-A76")


def test_offline_cores_are_left_out_and_both_pairs_of_an_rk3588_are_big():
    lines = ["system=Linux", "machine=aarch64", "pinnable=0-1,4-7", "present:0-7"]
    groups = ("0 1 2 3", 1800, 410), ("4 5", 2256, 1002), ("6 7", 2304, 1024)
    for cores, megahertz, capacity in groups:
        first = f"cpu{cores[0]}"
        lines += (f"{first}/cpufreq/related_cpus:{cores}", f"{first}/cpu_capacity:{capacity}")
        lines.append(f"{first}/cpufreq/cpuinfo_max_freq:{megahertz}000")
    clusters = parse_host("rock", "\n".join(lines)).info.clusters
    found = [(cluster.name, cluster.cores) for cluster in clusters]
    assert found == [("big", (6, 7)), ("big", (4, 5)), ("little", (0, 1))]


def test_a_mac_is_named_as_not_linux():
    with pytest.raises(DeviceError, match=r"mini runs Darwin\. mprof reaches only Linux"):
        parse_host("mini", "system=Darwin")


@pytest.mark.parametrize(
    ("typed", "destination"),
    [
        ("ssh:pi@raspberrypi.local", "pi@raspberrypi.local"),
        (" SSH: Bench-2 ", "Bench-2"),
        ("ssh pi@10.0.0.2", "pi@10.0.0.2"),
        ("ssh:pi@host:2222", "ssh://pi@host:2222"),
        ("ssh://pi@host:2222/", "ssh://pi@host:2222"),
        ("ssh:ssh://pi@host", "pi@host"),
        ("ssh:a.b@corp.example@host", "a.b@corp.example@host"),
        ("ssh:pi@fe80::1%eth0", "pi@fe80::1%eth0"),
        ("ssh:pi@[::1]:22", "ssh://pi@[::1]:22"),
        ("ssh:[::1]", "::1"),
    ],
)
def test_a_destination_is_taken_as_people_write_it(typed, destination):
    assert parse_destination(typed) == destination


@pytest.mark.parametrize(
    "name", ["ssh:", "ssh:-oProxyCommand=x", "ssh:pi@-x", "ssh:`x`", "ssh:h -p 22", "ssh:h:70000"]
)
def test_a_destination_holds_no_option_or_command(name):
    assert "is not an SSH destination" in refusal("profile", tiny(), "--device", name)


@pytest.mark.parametrize(
    "entry", ["raspberry-pi-5: {ssh: pi}", "x: {ssh: pi, like: Raspberry Pi 5}"]
)
def test_a_machine_keeps_the_data_sheet_that_it_is_like(entry):
    Path("pi.yaml").write_text(f"devices: {{{entry}}}")
    found = find_device_file("pi.yaml")
    assert (found.kind, found.ssh, found.hardware.soc) == ("linux", "pi", "BCM2712")
    assert found.sheets == find_device_file("raspberry-pi-5").sheets


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kind: linux", 'needs "ssh"'),
        ("ssh: pi\naddress: 10.0.0.2", '"address" does not apply'),
        ("ssh: pi\nkind: mcu", '"ssh" is for the kind linux'),
        ("ssh: pi\nlike: raspberry-pi-pico", "is a microcontroller"),
        ("ssh: -J jump pi", "is not an SSH destination"),
    ],
)
def test_a_device_file_that_mixes_kinds_is_rejected(text, message):
    Path("pi.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        find_device_file("pi.yaml")


def test_a_clock_that_is_no_number_is_unknown_and_cores_that_are_none_are_an_error():
    text = "cpu0/cpufreq/scaling_cur_freq:1 2\ncpu0/cpufreq/scaling_max_freq:3\n"
    found = conditions.parse_conditions(text, ONE_CLUSTER)
    assert (found.clock_hz, found.clock_limit_hz) == ((None,), (3000,))
    with pytest.raises(DeviceError, match="lists its cores in an unknown form"):
        parse_host("pi", "system=Linux\nallowed=3-0\n")


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("ssh:\n", 'line 1: a Linux machine needs "ssh"'),
        ("devices:\n  pi:\n    ssh: null\n", 'line 3: a Linux machine needs "ssh"'),
        ("name: npu\nethos_u:\n", '"accelerator" is missing'),
    ],
)
def test_an_empty_key_does_not_leave_a_phone(text, advice):
    Path("device.yaml").write_text(text)
    with pytest.raises(InputError, match=advice):
        find_device_file("device.yaml")
