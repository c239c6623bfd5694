import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from profiler_cli.core.downloads import eviction
from profiler_cli.core.downloads.cache import cached
from profiler_cli.core.progress import ignore
from tests.support.command import mprof, refusal, start_mprof
from tests.support.onnx_models import tiny

ADD = """if True:
    import sys
    from profiler_cli.core.downloads.cache import cached
    cached(sys.argv[1], lambda folder: (folder / "data").write_bytes(bytes(1000)), print)
"""
A, B, C = (f"conversions/{letter * 32}" for letter in "abc")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MPROF_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("MPROF_OFFLINE", raising=False)
    return tmp_path / "cache"


def use(name, days_ago=0):
    """Use an entry of 1,000 bytes, in a process that has ended since."""
    subprocess.run([sys.executable, "-c", ADD, name], check=True)
    then = time.time() - days_ago * 24 * 3600
    for path in Path("cache").glob(f"{name}*") if days_ago else ():
        os.utime(path, (then, then))


def kept(*names):
    return [name for name in names if Path("cache", name, "data").exists()]


def test_what_has_lain_unused_for_a_month_goes_when_the_cache_grows():
    use(A, days_ago=29)
    use("tool-1.0", days_ago=31)
    use(B)
    assert kept(A, B, "tool-1.0") == [A, B]
    assert not list(Path("cache").glob("tool*"))


def test_the_longest_unused_goes_first_when_the_cache_is_full(monkeypatch):
    monkeypatch.setenv("MPROF_CACHE_SIZE", "2500B")
    use(A, days_ago=2)
    use(B, days_ago=1)
    use(A)
    use(C)
    assert kept(A, B, C) == [A, C]


def test_what_a_process_uses_stays_whatever_the_limits(monkeypatch):
    use(A)
    cached(A, pytest.fail, ignore)
    monkeypatch.setenv("MPROF_CACHE_SIZE", "1B")
    use(B)
    assert "Kept 1 item" in mprof("cache", "clean").stdout
    assert kept(A, B) == [A]


@pytest.mark.slow
def test_a_converted_model_stays_while_it_is_timed_and_goes_once_its_user_is_killed(cache):
    mprof("inspect", tiny(), "--quantize", "fp16")
    process = start_mprof("profile", tiny(), "--quantize", "fp16", "--duration", "10m")
    try:
        next(line for line in process.stderr if "Timing" in line)
        mprof("cache", "clean")
        assert list(cache.glob("conversions/*/model.onnx"))
    finally:
        process.kill()
        process.communicate()
    mprof("cache", "clean")
    assert list(cache.glob("conversions/*")) == []


def test_a_download_is_not_evicted_where_it_cannot_be_fetched_again(monkeypatch):
    monkeypatch.setenv("MPROF_OFFLINE", "1")
    use("tool-1.0", days_ago=99)
    use(A, days_ago=99)
    use(B)
    assert kept(A, B, "tool-1.0") == [B, "tool-1.0"]


def test_the_draft_of_a_killed_command_goes(cache):
    (cache / f"{A}.draft").mkdir(parents=True)
    use(B)
    assert not (cache / f"{A}.draft").exists()


@pytest.mark.posix
def test_cleaning_spares_the_users_files_and_whatever_is_linked(cache):
    theirs = ["cache/poetry", "cache/firmware/20240101", "shared/torch-py311-linux-0123abcd"]
    for name in theirs:
        Path(name).mkdir(parents=True)
        Path(f"{name}.lock").touch()
    (cache / "environments").symlink_to(Path("shared").absolute())
    use(A)
    mprof("cache", "clean")
    assert kept(A) == []
    assert all(Path(name).is_dir() for name in theirs)


def test_the_cache_is_listed_and_cleaned_by_kind_and_age():
    assert "empty" in mprof("cache").stdout
    use("tool-1.0", days_ago=9)
    use(A, days_ago=8)
    use(B)
    found = json.loads(mprof("cache", "--format", "json").stdout)["entries"]
    assert [each["kind"] for each in found] == ["tools", "conversions", "conversions"]
    assert {each["size_bytes"] for each in found} == {1000}
    mprof("cache", "clean", "conversions", "--days", "7")
    assert kept(A, B, "tool-1.0") == [B, "tool-1.0"]


def test_a_limit_that_makes_no_sense_is_named(monkeypatch):
    monkeypatch.setenv("MPROF_CACHE_SIZE", "lots")
    assert "MPROF_CACHE_SIZE=20GiB" in refusal("cache")


def test_a_large_entry_is_measured_once_a_day_and_that_is_no_use_of_it(cache, monkeypatch):
    use("tool-1.0")
    (nested := cache / "tool-1.0/nested").mkdir()
    for number in range(500):
        (nested / str(number)).write_bytes(b"x")
    os.utime(cache / "tool-1.0.used", (1e9, 1e9))

    def found(**options):
        eviction._size.cache_clear()
        (entry,) = eviction.entries(**options)
        return entry.size_bytes // 500, entry.used_s

    assert found(uses_notes=True) == (3, 1e9)
    (nested / "0").write_bytes(bytes(501))
    assert [found(uses_notes=True), found()] == [(3, 1e9), (4, 1e9)]
    (nested / "1").write_bytes(bytes(501))
    tomorrow = time.time() + eviction.DAY_S + 1
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert found(uses_notes=True) == (5, 1e9)
