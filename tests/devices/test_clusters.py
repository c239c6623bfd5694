"""Clusters and default thread counts, from the kernel's files."""

import struct
import sys

import pytest

from profiler_cli.devices.clusters import choose_cores, phone_threads, read_clusters
from profiler_cli.devices.driver import Cluster
from profiler_cli.devices.local import machine


def sysfs(present, *groups):
    lines = [f"present:{present}"]
    for online, related, kilohertz in groups:
        for core in online:
            lines.append(f"cpu{core}/cpufreq/related_cpus:{related}")
            lines.append(f"cpu{core}/cpufreq/cpuinfo_max_freq:{kilohertz}")
    return "\n".join(lines)


def test_four_clusters_have_two_middle_ones_and_an_offline_core_keeps_its_place():
    groups = ([0, 1], "0 1", 2200000), ([2, 3], "2 3 4", 3100000), ([5, 6], "5 6", 2900000)
    clusters = read_clusters(sysfs("0-7", *groups, ([7], "7", 3390000)))
    assert [(c.name, c.cores) for c in clusters] == [
        ("big", (7,)),
        ("mid", (2, 3, 4)),
        ("mid", (5, 6)),
        ("little", (0, 1)),
    ]
    assert phone_threads(clusters) == 6
    assert choose_cores("MID, 0", clusters, "it") == (0, 2, 3, 4, 5, 6)


def test_capacity_outranks_the_clock():
    text = sysfs("0-1", ([0], "0", 2000000), ([1], "1", 1800000))
    clusters = read_clusters(f"{text}\ncpu0/cpu_capacity:400\ncpu1/cpu_capacity:1024")
    assert clusters[0] == Cluster("big", (1,), 1_800_000_000)


def test_an_emulator_with_no_clocks_is_one_cluster():
    clusters = read_clusters("present:0-5")
    assert (clusters, phone_threads(clusters)) == (
        (Cluster("big", (0, 1, 2, 3, 4, 5), None),),
        4,
    )


@pytest.mark.parametrize(
    ("capacities", "names", "threads"),
    [
        ([765] * 6 + [1024] * 2, ["big", "mid"], 8),  # prime and performance cores alone
        ([160] * 4 + [498] * 2 + [1024] * 2, ["big", "mid", "little"], 4),
        ([420] * 6 + [1024] * 2, ["big", "little"], 2),
    ],
)
def test_the_slowest_cluster_is_little_only_if_it_is_slow(capacities, names, threads):
    lines = (f"cpu{core}/cpu_capacity:{value}" for core, value in enumerate(capacities))
    clusters = read_clusters("\n".join(["present:0-7", *lines]))
    assert ([each.name for each in clusters], phone_threads(clusters)) == (names, threads)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's files")
@pytest.mark.parametrize(("efficient", "threads"), [("4-11", 2), ("", 10)])
def test_this_machine_counts_its_fast_physical_cores(efficient, threads, monkeypatch, tmp_path):
    """Two performance cores with two threads each, of which one boosts higher, and eight more."""
    cpus = tmp_path / "devices/system/cpu"
    files = {"present": "0-11", "../../cpu_atom/cpus": efficient}
    for core in range(12):
        siblings = f"{core & 2}-{core | 1}" if core < 4 else core
        files[f"cpu{core}/topology/thread_siblings_list"] = siblings
        files[f"cpu{core}/cpufreq/cpuinfo_max_freq"] = 4_700_000 if core < 2 else 4_400_000
    for name, text in files.items():
        (cpus / name).parent.mkdir(parents=True, exist_ok=True)
        (cpus / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "_CPUS", cpus)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    monkeypatch.setattr("psutil.Process.cpu_affinity", lambda self: list(range(12)))
    assert machine.usable_cores() == (12, threads)


def test_windows_fastest_cores_have_the_highest_efficiency_class():
    records = (struct.pack("<IIBB38x", 0, 48, 1, kind) for kind in (1, 1, 0, 0, 0, 0))
    assert machine.count_fastest_cores(b"".join(records)) == 2
