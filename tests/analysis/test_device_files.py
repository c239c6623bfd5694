import json
import os
import subprocess
from pathlib import Path

import pytest

from profiler_cli import InputError
from profiler_cli.analysis.hardware.device_files import (
    CoreGroup,
    DeviceFile,
    device_files,
    find_device_file,
)
from tests.support.command import COMMAND, QUICK, mprof, refusal
from tests.support.maker_logs import interpreter_log

CLEAN = "devices:\n  bench:\n    model: Pixel 6\n    serial: 0123E4\n    address: 10.0.0.2:5555\n"


def write(text, path="mprof.yaml", encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode(encoding))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", " \t\r\n"), "utf-8-sig"),
        (CLEAN, "utf-16"),
        (f"# Büro\n{CLEAN}", "cp1252"),
        (CLEAN.replace("  ", "\N{NO-BREAK SPACE}" * 2), "utf-8"),
        (CLEAN.replace("model", "Model").replace("devices", "DEVICES"), "utf-8"),
        (CLEAN.replace("Pixel 6", '["Pixel 6"]').replace(":5555", ""), "utf-8"),
        (f"---\nformat_version: 1\n{CLEAN}    libraries:\n", "utf-8"),
        (CLEAN.replace("model: Pixel 6", "<<: {model: Pixel 6, serial: other}"), "utf-8"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_entry(text, encoding):
    write(text, encoding=encoding)
    expected = DeviceFile("bench", "mprof.yaml", ("Pixel 6",), "0123E4", "10.0.0.2:5555")
    assert find_device_file("BENCH") == expected


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            CLEAN.replace("address", "adress"),
            'line 5: "adress" is not a known key. Did you mean "address"?',
        ),
        (CLEAN + "    Serial: again\n", 'line 6: "Serial" is given twice'),
        (CLEAN.replace("    model", "\tmodel"), "line 3: this is not valid YAML: it has a tab"),
        (CLEAN.replace("5555", "port"), 'line 5: "10.0.0.2:port" is not an address'),
        (CLEAN + "model: Pixel 7\n", 'line 6: "model" belongs to one of the devices'),
        ("devices:\n  - name: bench\n", 'line 2: lines of the form "key: value"'),
        ("model:Pixel 6\n", "line 1: lines of the form"),
        ("format_version: 2\n", "Upgrade mprof"),
        ("hardware: {ram: lots}\n", '"lots" is not a size'),
        (BOMB, "more than 100,000 values"),
        ("a: &a [*a]", "more than 100,000 values"),
        ("#" * (1 << 21), "larger than 1 MiB"),
        ("[" * 5000, "nested too deeply"),
    ],
    ids=range(13),
)
def test_a_mistake_gets_the_file_the_line_and_the_cause(text, cause):
    write(text)
    with pytest.raises(InputError, match=r"^mprof\.yaml") as caught:
        find_device_file("bench")
    assert cause in str(caught.value)


def test_the_working_folder_outranks_the_config_folder_which_outranks_what_ships():
    write(
        "name: pixel7\nserial: B\nlibraries: {litert: [lib\\a.so, /b.so]}", "config/devices/x.yml"
    )
    write("devices: {pixel6: {serial: B}, pixel8: {model: G9BQD}}", "config/mprof.yaml")
    write("devices: {Pixel 6: {serial: A}}")
    six, seven, eight = map(find_device_file, ("pixel6", "pixel7", "pixel8"))
    assert (six.serial, six.models, eight.models) == ("A", ("Pixel 6",), ("G9BQD",))
    assert seven.copies == {"litert": (str(Path("config/devices/lib/a.so").absolute()), "/b.so")}


@pytest.mark.slow
def test_a_broken_device_file_does_not_touch_the_cpu():
    write("devices: [")
    assert "Mean" in mprof("profile", "example:kws", *QUICK).stdout
    assert "line 1" in refusal("profile", "example:kws", "--device", "pixel6")


def test_each_built_in_figure_has_its_source():
    entries = {entry.name: entry for entry in device_files()}
    assert {"pixel6", "pixel7", "pixel8"} < set(entries)
    assert entries["pixel6"].hardware.clusters[0] == CoreGroup("Cortex-X1", 2, 2_800_000_000)
    for entry in (each for each in entries.values() if each.kind != "described"):
        own = {"gpu"}
        if entry.board:
            keys = (
                "memory_map",
                "uart",
                "setup",
                "probe_target",
                "boot_rom",
                "flash_timing",
                "registers",
            )
            own = {"flash", *(key for key in keys if getattr(entry.board, key))}
        assert set(entry.hardware.sources) == {"soc", "clusters", "ram", *own}
    listed = json.loads(mprof("devices", "--known", "--format", "json").stdout)["device_files"]
    assert [each["name"] for each in listed] == list(entries)


@pytest.mark.slow
@pytest.mark.posix
def test_a_program_that_a_file_names_runs_only_once_the_user_has_agreed_to_its_bytes(phone):
    arguments = ["profile", "example:kws", "--device", "pixel6", "--runner", "benchmark_model"]
    arguments += ["--runs", "5"]

    def on_a_terminal(answer):
        ours, theirs = os.openpty()
        os.write(ours, answer)
        finished = subprocess.run(
            [*COMMAND, *arguments], stdin=theirs, stdout=theirs, stderr=theirs
        )
        assert b"names code to run on the device: program" in os.read(ours, 4096)
        return finished.returncode

    write(f"#!/bin/sh\ncat <<END\n{interpreter_log()}END\n", "program")
    write("devices: {pixel6: {programs: {benchmark_model: program}}}")
    assert refusal(*arguments).endswith("program. If you trust it, add --trust.")
    assert (on_a_terminal(b"n\n"), phone.pushed_bytes) == (2, 0)
    assert on_a_terminal(b"y\n") == 0
    mprof(*arguments)
    write("#!/bin/sh\necho changed\n", "program")
    assert "--trust" in refusal(*arguments)
