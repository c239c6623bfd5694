import subprocess
import sys
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from profiler_cli.core.progress import ignore
from profiler_cli.devices.remote.agent_build import (
    ARM32,
    ARM64,
    SHIPPED,
    SOURCE,
    X86_64,
    Platform,
    agent_for,
    build,
    shipped_agent,
)

#: Each has been in Android's libc.so or libdl.so since Android 5.
IN_BIONIC = set(
    """__libc_init _exit calloc clock_gettime dlerror dlopen dlsym fclose fgets fopen fread free
    fseek ftell fwrite memcpy memset nanosleep qsort realloc rename setenv snprintf strchr strcmp
    strncmp strstr strtod strtoll vsnprintf write close dup2 execvp fdopen fork getpid getppid kill
    pipe2 prctl read sched_getaffinity sched_getcpu sched_setaffinity strlen wait4
    waitpid""".split()  # noqa: SIM905
)


@pytest.mark.downloads
@pytest.mark.parametrize("platform", SHIPPED, ids=lambda platform: platform.name)
def test_the_shipped_bytes_are_what_the_source_builds(platform, tmp_path):
    build(platform, tmp_path / "agent", ignore)
    assert Path("agent").read_bytes() == shipped_agent(platform).read_bytes(), "run scripts/agent"


@pytest.mark.downloads
@pytest.mark.parametrize(
    ("processor", "machine", "linker"),
    [
        (ARM64, "EM_AARCH64", "/system/bin/linker64"),
        (X86_64, "EM_X86_64", "/system/bin/linker64"),
        (ARM32, "EM_ARM", "/system/bin/linker"),
    ],
    ids=["arm64", "x86_64", "arm32"],
)
def test_an_android_build_is_what_androids_linker_takes(processor, machine, linker):
    with agent_for(Platform("android", processor), ignore).open("rb") as file:
        elf = ELFFile(file)
        assert (elf["e_type"], elf["e_machine"]) == ("ET_DYN", machine)
        assert next(elf.iter_segments("PT_INTERP")).get_interp_name() == linker
        loaded = list(elf.iter_segments("PT_LOAD"))
        assert {segment["p_align"] for segment in loaded} == {16384}
        assert not [segment for segment in loaded if segment["p_flags"] & 3 == 3]  # write and run
        assert any(
            s["p_flags"] & 1 and 0 <= elf["e_entry"] - s["p_vaddr"] < s["p_memsz"] for s in loaded
        )

        tags = list(elf.get_section_by_name(".dynamic").iter_tags())
        assert [t.needed for t in tags if t["d_tag"] == "DT_NEEDED"] == ["libc.so", "libdl.so"]
        assert not {t["d_tag"] for t in tags} & {"DT_TEXTREL", "DT_RELR", "DT_VERNEED"}
        symbols = elf.get_section_by_name(".dynsym").iter_symbols()
        imported = {s.name for s in symbols if s.name and s["st_shndx"] == "SHN_UNDEF"}
        assert {"__libc_init", "dlopen"} <= imported <= IN_BIONIC


def test_the_c_is_formatted():
    formatter = Path(sys.executable).with_name("clang-format")
    command = [formatter, "--dry-run", "--Werror", *SOURCE.rglob("*.[ch]")]
    assert subprocess.run(command, capture_output=True, text=True).stderr == "", "run scripts/agent"
