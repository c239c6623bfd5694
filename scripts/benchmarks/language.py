"""Language and speech models: generation against its peers, and estimates against generation."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from pydoc_data.topics import topics
from statistics import fmean, median
from typing import Any

import profiler_cli
from benchmarks import Row, gguf_files, only_result
from benchmarks.inspect_speed import peak_mb, times
from bootstrap import LLAMA_CPP, PROGRAMS, install_llama_cpp
from profiler_cli.core.record import Generation, Result
from profiler_cli.transform.convert import environments, tools

_SMOLLM2, _GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"
_PIPER = "hf:rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_PEERS = [sys.executable, str(Path(__file__).with_name("plain_language.py"))]
_THREADS, _PROCESSES = 2, 10


def run(folder: Path) -> Iterator[Row]:
    """Yield a row for each target."""
    int4, gpt2, gguf = _models(folder)
    yield _against_genai(int4)
    yield _against_llama_bench(gguf)
    for prompt, new in ((512, 128), (16, 1000)):
        yield _against_plain_loop(gpt2, prompt, new)
    yield _cost_of_a_token(folder)
    yield from _inspect_gguf(folder)
    for name in (_SMOLLM2, _GPT2):
        yield _against_transformers(name, folder)
    yield _real_time_factor("whisper-tiny", "hf:openai/whisper-tiny")
    yield _real_time_factor("Piper", _PIPER, sample_rate=22_050, dims={"phonemes": 100})


def run_estimates(folder: Path) -> Iterator[Row]:
    """Yield the errors of both rates for each model, after `calibrate`."""
    int4, gpt2, gguf = _models(folder)
    device = folder / "cpu.yaml"
    profiler_cli.calibrate(device, threads=_THREADS)
    cases: dict[str, Path | str] = {"SmolLM2 int4": int4, "SmolLM2 float": f"hf:{_SMOLLM2}"}
    cases |= {"DistilGPT2": gpt2, "SmolLM2 q4_0 GGUF": gguf}
    for name, model in cases.items():
        expected = _generation(
            only_result(profiler_cli.estimate(model, device=device, threads=_THREADS))
        )
        measured = _generation(_profile(model, processes=3))
        for phase in ("prefill", "decode"):
            ours, real = (getattr(each, f"{phase}_tokens_per_s") for each in (expected, measured))
            cells = f"{ours:,.1f} tok/s", f"{real:,.1f} tok/s", f"{ours / real - 1:+.0%}"
            yield Row(f"{name}, {phase}", *cells, "", True)


def _models(folder: Path) -> tuple[Path, Path, Path]:
    """Return SmolLM2 by the model builder in int4, DistilGPT2 by Optimum, and SmolLM2 in q4_0."""
    install_llama_cpp()
    os.environ["PATH"] += f"{os.pathsep}{LLAMA_CPP / 'bin'}"
    profiler_cli.convert(f"hf:{_SMOLLM2}", folder / "int4", to="onnx", quantize="int4")
    profiler_cli.convert(f"hf:{_GPT2}", folder / "gpt2", to="onnx")
    gguf = gguf_files.from_llama(_snapshot(_SMOLLM2), folder / "q4_0.gguf", quantize=True)
    return folder / "int4", folder / "gpt2/model.onnx", gguf


def _against_genai(model: Path) -> Row:
    ours, peer, ratio = _in_turns(
        lambda: _generation(_profile(model)).decode_tokens_per_s,
        lambda: _peer("genai", model, 512, 128, _THREADS),
        pairs=40,
    )
    cells = f"{ours:.1f} tok/s", f"{peer:.1f} tok/s", f"{ratio:.2f}x"
    return Row("Decode, against onnxruntime-genai", *cells, "0.95x at least", ratio >= 0.95)


def _against_llama_bench(model: Path) -> Row:
    def bare() -> float:
        flags = f"-p 0 -n 127 -d 512 -r 1 -t {_THREADS} -o json".split()
        printed = subprocess.check_output(["llama-bench", "-m", model, *flags])
        return float(json.loads(printed)[0]["avg_ts"])

    ours, peer, ratio = _in_turns(
        lambda: _generation(_profile(model)).decode_tokens_per_s, bare, pairs=10
    )
    cells = f"{ours:.1f} tok/s", f"{peer:.1f} tok/s", f"{ratio - 1:+.1%}"
    return Row("Decode, against llama-bench", *cells, "within 5%", abs(ratio - 1) <= 0.05)


def _against_plain_loop(model: Path, prompt: int, new: int) -> Row:
    """Take the highest of several processes, since loading alone varies by a tenth between them."""
    result = _profile(model, prompt=prompt, generate=new, processes=_PROCESSES, runs=None)
    assert result.footprint is not None
    ours = result.footprint.peak_rss_bytes or 0
    peer = max(_peer("memory", model, prompt, new, _THREADS) for _ in range(_PROCESSES))
    cells = f"{ours / 2**20:,.0f} MiB", f"{peer / 2**20:,.0f} MiB", f"{ours / peer - 1:+.1%}"
    case = f"Peak memory, {prompt} + {new:,} tokens"
    return Row(case, *cells, "within 5%", abs(ours / peer - 1) <= 0.05)


def _cost_of_a_token(folder: Path) -> Row:
    """Time a decoder that does next to nothing, so that a token's time is the loop's own."""
    import onnx.parser

    cache = "float[1,1,16384,1]"
    text = f"""<ir_version: 9, opset_import: ["" : 18]>
    g (int64[1,1] input_ids, int64[1,1] position_ids, {cache} past_key)
        => (float[1,1,8] logits, {cache} present_key)
        <float[8,8] table = {{{", ".join(str(n % 7) for n in range(64))}}}> {{
        logits = Gather(table, input_ids)  present_key = Identity(past_key) }}"""
    onnx.save(onnx.parser.parse_model(text), folder / "empty.onnx")
    result = _profile(folder / "empty.onnx", prompt=1, generate=16_000, runs=9)
    token_ms = _generation(result).token_ms or ()
    early, late = 1000 * fmean(token_ms[:1000]), 1000 * fmean(token_ms[-1000:])
    cells = f"{late:.1f} µs", f"{early:.1f} µs", f"{late / early - 1:+.1%}"
    return Row("The last 1,000 of 16,000 tokens", *cells, "10% more at most", late <= 1.1 * early)


def _inspect_gguf(folder: Path) -> Iterator[Row]:
    path = gguf_files.sparse_llama(folder / "large.gguf", layers=9, width=4096, vocabulary=128_256)
    command = [str(PROGRAMS / "mprof"), "inspect", str(path)]
    (seconds,), memory_mb = times([command], rounds=7), peak_mb(command)
    case = f"inspect, a GGUF file of {path.stat().st_size / 1e9:.1f} GB"
    yield Row(case, f"{seconds:.2f} s", "", "", "under 2 s", seconds < 2)
    yield Row(
        f"{case}, peak memory", f"{memory_mb:.0f} MB", "", "", "under 200 MB", memory_mb < 200
    )


def _against_transformers(name: str, folder: Path) -> Row:
    text = folder / "text.txt"
    text.write_text(topics["execmodel"], encoding="utf-8")
    quality = only_result(profiler_cli.evaluate(f"hf:{name}", text, context=512)).quality or {}
    python = tools.isolated_python(environments.OPTIMUM, environments.PYTORCH)
    command, folders = python.prepare(lambda *_: None)
    command += [_PEERS[1], "perplexity", str(_snapshot(name)), str(text), "512"]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}
    peer = float(subprocess.check_output(command, env=variables, stderr=subprocess.DEVNULL))
    error = (quality["perplexity"] or 0) / peer - 1
    cells = f"{quality['perplexity']:.3f}", f"{peer:.3f}", f"{error:+.3%}"
    return Row(f"Perplexity, {name}", *cells, "within 1%", abs(error) <= 0.01)


def _real_time_factor(case: str, model: str, **options: Any) -> Row:
    latency = only_result(profiler_cli.profile(model, threads=_THREADS, **options)).latency
    assert latency is not None
    assert latency.real_time_factor_ci95 is not None
    low, high = latency.real_time_factor_ci95
    ours = f"{latency.real_time_factor:.4f} ({low:.4f} to {high:.4f})"
    return Row(f"Real-time factor, {case}", ours, "", "", "", True)


def _in_turns(
    ours: Callable[[], float], peer: Callable[[], float], pairs: int
) -> tuple[float, float, float]:
    """Alternate fresh processes as ABBA. Return both medians, and that of the pairs' ratios."""
    found = []
    for number in range(pairs):
        values = {side: side() for side in ((ours, peer) if number % 2 else (peer, ours))}
        found.append((values[ours], values[peer]))
    first, second = map(median, zip(*found, strict=True))
    return first, second, median(a / b for a, b in found)


def _peer(*arguments: object) -> float:
    command = [*_PEERS, *map(str, arguments)]
    return float(subprocess.check_output(command, stderr=subprocess.DEVNULL))


def _profile(model: Path | str, **options: Any) -> Result:
    defaults: dict[str, Any] = {"threads": _THREADS, "processes": 1, "runs": 1, "energy": False}
    return only_result(profiler_cli.profile(model, **defaults | options))


def _generation(result: Result) -> Generation:
    assert result.generation is not None
    return result.generation


def _snapshot(name: str) -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"]))
