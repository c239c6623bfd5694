"""Hold our requirements to the wheels that are published for each platform and Python."""

import itertools
import os
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from urllib.parse import unquote

import pytest
from packaging import tags
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename

from profiler_cli.core.downloads.packages import ZIG, ToolEnvironment
from profiler_cli.core.hosts import Host
from profiler_cli.core.runtimes import RUNTIMES
from profiler_cli.devices.mcu import flash
from profiler_cli.transform.convert import environments
from tests.support.public import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
TOOLS = [
    *(each for each in vars(environments).values() if isinstance(each, ToolEnvironment)),
    *(exporter for _, exporter in environments.FRAMEWORKS.values()),
    flash._PYOCD,
    ToolEnvironment("Zig", ZIG.size, (f"{ZIG.project}=={ZIG.version}",)),
]
#: On some platforms these have only their source, which installs without a compiler.
FROM_SOURCE = ("adb-shell", "adbutils", "pyyaml")


class Machine(NamedTuple):
    target: str
    system: str
    processor: str
    macos: int | None = None

    def host(self, minor):
        return Host(
            self.system, self.processor.lower() in ("arm64", "aarch64"), (3, minor), self.macos
        )


MACHINES = {
    "linux": Machine("x86_64-manylinux_2_34", "linux", "x86_64"),
    "linux-arm": Machine("aarch64-manylinux_2_34", "linux", "aarch64"),
    "windows": Machine("x86_64-pc-windows-msvc", "win32", "AMD64"),
    "macos-14": Machine("aarch64-apple-darwin", "darwin", "arm64", 14),
    "windows-arm": Machine("aarch64-pc-windows-msvc", "win32", "ARM64"),
    "macos-13": Machine("aarch64-apple-darwin", "darwin", "arm64", 13),
    "intel-mac": Machine("x86_64-apple-darwin", "darwin", "x86_64", 13),
}
FULLY_SUPPORTED = ("linux", "linux-arm", "windows", "macos-14")
MINORS = (11, 12, 13, 14, 15)


def applying(requirements, machine, minor):
    """Evaluate the markers here, since uv knows no kernel's version."""
    facts = marker_facts(machine, minor)
    parsed = map(Requirement, requirements)
    return [each for each in parsed if each.marker is None or each.marker.evaluate(facts)]


def marker_facts(machine, minor):
    systems = {"linux": "Linux", "win32": "Windows", "darwin": "Darwin"}
    return {
        "os_name": "nt" if machine.system == "win32" else "posix",
        "sys_platform": machine.system,
        "platform_system": systems[machine.system],
        "platform_machine": machine.processor,
        "platform_version": f"Darwin Kernel Version {machine.macos + 9}.6.0"
        if machine.macos
        else "",
        "python_version": f"3.{minor}",
        "python_full_version": f"3.{minor}.0",
    }


def accepted_tags(machine, minor):
    platforms = [f"win_{machine.processor.lower()}"]
    if machine.macos:
        platforms = list(tags.mac_platforms((machine.macos, 0), machine.processor))
    elif machine.system == "linux":
        names = ["1", "2010", "2014", *(f"_2_{glibc}" for glibc in range(5, 35))]
        platforms = [f"manylinux{name}_{machine.processor}" for name in names]
    python = f"cp3{minor}"
    return {
        *tags.cpython_tags((3, minor), [python], platforms),
        *tags.compatible_tags((3, minor), python, platforms),
    }


def resolve(requirements, *flags, macos=None):
    """Return the packages that uv chooses, each with its marker and its wheels."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", "--format=pylock.toml", *flags]
    command += ["--only-binary=:all:", *(f"--no-binary={name}" for name in FROM_SOURCE)]
    variables = os.environ | {"MACOSX_DEPLOYMENT_TARGET": f"{macos or 13}.0"}
    text = "\n".join(requirements)
    done = subprocess.run(command, input=text, env=variables, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, f"{flags}: {done.stderr}"
    return tomllib.loads(done.stdout)["packages"]


def check_wheels(requirements, hosts, *flags, oldest=11):
    """Resolve once for all hosts, which reads far fewer wheels than once for each."""
    packages = resolve(requirements, "--universal", f"--python-version=3.{oldest}", *flags)
    lacking = {host: names for host in hosts if (names := without_wheel(packages, *host))}
    while lacking:  # pip would look at older releases, which may suit the other hosts too
        machine, minor = next(iter(lacking))
        names, python = lacking.pop((machine, minor)), f"--python-version=3.{minor}"
        lines = [str(each).partition(";")[0] for each in applying(requirements, machine, minor)]
        target = f"--python-platform={machine.target}"
        chosen = resolve(lines, target, python, *flags, macos=machine.macos)
        pins = {each["name"]: each["version"] for each in chosen if each["name"] in names}
        older = resolve(map("==".join, pins.items()), "--universal", python, "--no-deps")
        for host in list(lacking):
            lacking[host] -= pins.keys() - without_wheel(older, *host)
            if not lacking[host]:
                del lacking[host]


def without_wheel(packages, machine, minor):
    facts, accepted = marker_facts(machine, minor), accepted_tags(machine, minor)
    return {
        package["name"]
        for package in packages
        if ("marker" not in package or Marker(package["marker"]).evaluate(facts))
        and accepted.isdisjoint(wheel_tags(package))
    } - set(FROM_SOURCE)


def wheel_tags(package):
    names = (unquote(wheel["url"].rpartition("/")[2]) for wheel in package.get("wheels", ()))
    return {tag for name in names for tag in parse_wheel_filename(name)[3]}


def check_tool(tool):
    hosts = [
        (machine, minor)
        for machine, minor in itertools.product(MACHINES.values(), MINORS)
        if tool.builds.missing_for(machine.host(minor), tool.title) is None
    ]
    check_wheels(tool.requirements, hosts)
    if tool.bare:
        # pip is told to ignore that onnx2tf asks for Python 3.12, and uv cannot be.
        check_wheels(tool.bare, hosts, "--no-deps", oldest=12 if tool.title == "onnx2tf" else 11)


@pytest.mark.downloads
def test_mprof_installs_on_every_host_and_each_tool_wherever_it_is_offered():
    """One test, so that the waits for the index overlap."""
    every_host = itertools.product(MACHINES.values(), MINORS)
    with ThreadPoolExecutor(len(TOOLS) + 2) as pool:
        checks = [pool.submit(check_wheels, PROJECT["dependencies"], every_host)]
        checks += [pool.submit(check_tool, tool) for tool in TOOLS]
        too_old = pool.submit(
            check_wheels, ["h5py==3.14.0"], [(MACHINES["linux"], 14)], "--no-deps"
        )
    for check in checks:
        check.result()
    with pytest.raises(AssertionError, match="h5py"):
        too_old.result()


@pytest.mark.parametrize("minor", MINORS)
@pytest.mark.parametrize("name", MACHINES)
def test_pip_leaves_a_runtime_out_just_where_mprof_says_that_it_has_no_build(name, minor):
    machine = MACHINES[name]
    asked = {each.name for each in applying(PROJECT["dependencies"], machine, minor)}
    for runtime, package in (("onnxruntime", "onnxruntime"), ("litert", "ai-edge-litert")):
        reason = RUNTIMES[runtime].builds.missing_for(machine.host(minor), runtime)
        assert (package in asked) == (reason is None)


@pytest.mark.parametrize("name", FULLY_SUPPORTED)
def test_up_to_python_3_14_only_vela_is_ever_missing(name):
    missing = {
        (each.title, minor)
        for each in (*TOOLS, *RUNTIMES.values())
        for minor in MINORS[:-1]
        if each.builds.missing_for(MACHINES[name].host(minor), each.title)
    }
    assert missing == {("Vela", 14)}
