"""Timing and scoring GGUF files with llama.cpp's real programs."""

import hashlib
import re
import shlex
import subprocess
import sys
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import profiler_cli
from profiler_cli import InputError
from profiler_cli.devices.driver import ResolvedBackend
from profiler_cli.devices.protocol import DecoderLoop, RunReport
from profiler_cli.devices.scenarios import LatencyScenario
from profiler_cli.devices.vendor_tools import llama_release
from profiler_cli.devices.vendor_tools.llama_cpp import LlamaSession
from tests.support.lab import ready
from tests.support.language_models import decoder, gguf_model

QUICK = {"prompt": 16, "generate": 9, "depth": 4, "threads": 1, "runs": 4, "processes": 2}


def wrapper(folder, name, path):
    """Write a script that logs its flags, and then runs the real program."""
    log = shlex.quote(str(Path("calls.log").absolute()))
    Path(path).write_text(f'#!/bin/sh\necho "$@" >> {log}\nexec {folder / name} "$@"\n')
    Path(path).chmod(0o755)


@pytest.fixture(params=["cpu", "phone.yaml"])
def where(request, llama_cpp, monkeypatch):
    for name in ("llama-bench", "llama-perplexity"):
        wrapper(llama_cpp, name, name)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=":")
    if request.param != "cpu":
        request.getfixturevalue("phone")
        programs = "programs: {llama-bench: llama-bench, llama-perplexity: llama-perplexity}"
        Path("phone.yaml").write_text(f"model: Pixel 6\n{programs}\n")
    return {"device": request.param, "trust": True}


def test_each_process_times_the_prompt_and_then_the_tokens_after_it(where):
    gguf_model("parts.gguf", split_max_tensors=8)
    (result,) = profiler_cli.profile("parts-00001-of-00003.gguf", **QUICK, **where).results
    assert result.status == "ok", result.error
    tests = re.findall(r"-p \d+ -n \d+ -d \d+ -r \d+", Path("calls.log").read_text())
    assert tests == ["-p 16 -n 0 -d 4 -r 2", "-p 0 -n 8 -d 20 -r 2"] * 2
    found = result.generation
    assert np.shape(found.decode_samples_tokens_per_s) == np.shape(found.ttft_samples_ms) == (2, 2)
    assert np.mean(1000 / np.array(found.decode_samples_tokens_per_s)) == pytest.approx(
        result.latency.mean_ms
    )
    assert (result.target.runtime, found.tokens) == ("llama.cpp", None)
    assert 5 << 20 < result.footprint.peak_rss_bytes < 200 << 20


def logged(command, last_line):
    """Run llama-perplexity until it prints its last line, which it loses on a busy machine."""
    runs = (subprocess.run(command, capture_output=True, text=True) for _ in range(20))
    return next(log for done in runs if last_line in (log := done.stdout + done.stderr))


def write_text():
    Path("text.txt").write_text("It's a \\n text, with $ and more. " * 12)


def test_the_perplexity_is_llama_perplexitys(where, llama_cpp):
    write_text()
    model = gguf_model()
    bare = [
        llama_cpp / "llama-perplexity",
        "-m",
        model,
        "-f",
        "text.txt",
        "-c",
        "64",
        "--no-escape",
    ]
    log = logged(bare, "Final estimate")
    (result,) = profiler_cli.evaluate(model, "text.txt", context=64, **where).results
    expected = float(re.search(r"PPL = ([\d.]+)", log)[1])
    assert result.quality["perplexity"] == pytest.approx(expected, rel=1e-3)
    assert result.evaluation.items == 31 * int(re.search(r"over (\d+) chunks", log)[1])


def test_the_kl_divergence_is_llama_perplexitys(where, llama_cpp):
    write_text()
    model, reference = gguf_model(), gguf_model("reference.gguf", seed=1)
    common = [llama_cpp / "llama-perplexity", "-c", "64", "--kl-divergence-base", "base.bin"]
    subprocess.run([*common, "-m", reference, "-f", "text.txt", "--no-escape"], capture_output=True)
    log = logged([*common, "-m", model, "--kl-divergence"], "Same top p:")
    record = profiler_cli.evaluate(model, "text.txt", context=64, reference=reference, **where)
    quality = record.results[0].quality
    assert quality["kl"] == pytest.approx(
        float(re.search(r"Mean +KLD: +([\d.]+)", log)[1]), rel=0.01
    )
    same = float(re.search(r"Same top p: +([\d.]+)", log)[1])
    assert 100 * quality["agreement"] == pytest.approx(same, abs=1)


def test_a_text_that_is_too_short_is_rejected(llama_cpp):
    write_text()
    with pytest.raises(InputError, match="needs two windows of 512"):
        profiler_cli.evaluate(gguf_model(), "text.txt")


def test_a_model_that_llama_cpp_cannot_load_names_the_cause(llama_cpp):
    (result,) = profiler_cli.profile(gguf_model(architecture="novel"), **QUICK).results
    assert result.status == "unsupported"
    assert "unknown model architecture: 'novel'" in result.error


@pytest.mark.parametrize("option", [{"context": 4000}, {"warmup": 3}, {"device": "gpu"}])
def test_what_this_llama_bench_cannot_do_is_not_ignored(llama_cpp, option):
    (result,) = profiler_cli.profile(gguf_model(), **QUICK, **option).results
    assert (result.status, result.latency) == ("unsupported", None)


def test_gguf_and_onnx_share_one_table(llama_cpp):
    record = profiler_cli.profile([decoder(), gguf_model()], **QUICK)
    rows = record.to_dict()["results"]
    assert [row["generation"]["prompt_tokens"] for row in rows] == [16, 16]


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The address of a server for the test's folder."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_with_none_on_path_the_pinned_release_is_fetched(llama_cpp, site, monkeypatch, tmp_path):
    wrapper(llama_cpp, "llama-bench", "program")
    with tarfile.open(f"llama-{llama_release.RELEASE}-bin-any.tar.gz", "w:gz") as archive:
        archive.add("program", f"llama-{llama_release.RELEASE}/llama-bench")
    sha256 = hashlib.sha256(Path(archive.name).read_bytes()).hexdigest()
    builds = {
        key: ("any.tar.gz", sha256) for key in llama_release._BUILDS if key[0] == sys.platform
    }
    monkeypatch.setattr(llama_release, "_BUILDS", builds)
    monkeypatch.setattr(llama_release, "_SITE", site)
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    monkeypatch.setenv("MPROF_CACHE", str(tmp_path / "cache"))
    (result,) = profiler_cli.profile(gguf_model(), **QUICK).results
    assert result.status == "ok", result.error
    assert Path("calls.log").exists()


def test_a_labs_worker_times_and_scores_a_split_file(llama_cpp, start_lab):
    lab = start_lab()
    ready(lab.worker("a"))
    write_text()
    gguf_model("parts.gguf", split_max_tensors=8)
    model, options = "parts-00001-of-00003.gguf", {"scheduler": lab.address}
    (result,) = profiler_cli.profile(model, **QUICK, **options).results
    assert (result.status, result.target.host) == ("ok", "a"), result.error
    here, there = (
        profiler_cli.evaluate(model, "text.txt", context=64, **more).results[0].quality
        for more in ({}, options)
    )
    assert here["perplexity"] == there["perplexity"]


@pytest.mark.parametrize("samples", ["[]", "[0]", "[-5]", f"[{'9' * 400}]", '["1"]'])
def test_times_that_no_clock_gives_are_a_failure(samples):
    printed = RunReport(lines=[f'{{"build_commit": "a", "samples_ns": {samples}}}'], status="ok")
    watched, backend = Mock(run=lambda *_: printed), ResolvedBackend(None, "cpu", None, 1)
    session = LlamaSession(watched, DecoderLoop(4, 3, 0, 7), backend)
    assert "printed no timings" in session.run(LatencyScenario(threads=1), Mock()).error
