"""The runner's command line."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote


@dataclass(frozen=True)
class Input:
    """A file of raw elements, and the input of the model that it is for."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    path: Path


@dataclass(frozen=True)
class Feed:
    """An input of a decoder, and how the loop fills it (docs/reference/runner-protocol.md)."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    role: str
    source: str


@dataclass(frozen=True)
class Job:
    """What to run, and for how long. docs/reference/runner-protocol.md has each field's flag."""

    runtime: str
    model: str
    threads: int
    signature: str | None
    inputs: Sequence[Input]
    outputs: Path | None
    warmup_runs: int | None
    warmup_min_ns: int
    warmup_max_ns: int
    warmup_tolerance: float
    runs: int | None
    min_runs: int
    min_ns: int
    max_ns: int
    interval_ns: int
    exit_with_stdin: bool
    fuse_signed: int = 0
    reference_kernels: int = 0
    profile: Path | None = None
    optimise: int = 1
    accelerator: str = "cpu"
    adapter: int = 0
    nvidia_uuid: str | None = None
    options: Sequence[tuple[str, str]] = ()
    transfer: bool = True
    delegate: str | None = None
    sets: int = 0
    reload: int = 0
    turn_ns: int = 0
    turn_runs: int = 0
    turn_lead_in_ns: int = 0
    #: The position of each output that is fed back, and that of its input.
    carries: Sequence[tuple[int, int]] = ()
    count_output: int | None = None
    feeds: Sequence[Feed] = ()
    logits: str = ""
    encoder: str | None = None
    first_decoder: str | None = None
    prompt: int = 0
    generate: int = 0
    depth: int = 0
    chunk: int = 0
    repeat: str | None = None


def parse_job(arguments: Sequence[str]) -> Job:
    """Read the flags."""
    parser = argparse.ArgumentParser(prog="mprof-runner", allow_abbrev=False)
    parser.add_argument("--runtime", required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--signature", type=unquote)
    parser.add_argument("--input", dest="inputs", type=_input, action="append", default=[])
    parser.add_argument("--outputs", type=Path)
    parser.add_argument("--sets", type=int, default=0)
    parser.add_argument("--reload", type=int, default=0)
    parser.add_argument("--profile", type=Path)
    parser.add_argument("--optimise", type=int, default=1)
    parser.add_argument("--warmup-runs", type=int)
    parser.add_argument("--warmup-tolerance", type=float, default=0.0)
    parser.add_argument("--runs", type=int)
    for name in ("warmup-min-ns", "warmup-max-ns", "min-runs", "min-ns", "max-ns", "interval-ns"):
        parser.add_argument(f"--{name}", type=int, default=0)
    for name in ("turn-ns", "turn-runs", "turn-lead-in-ns"):
        parser.add_argument(f"--{name}", type=int, default=0)
    parser.add_argument("--fuse-signed", type=int, default=0)
    parser.add_argument("--reference-kernels", type=int, default=0)
    parser.add_argument("--accelerator", default="cpu")
    parser.add_argument("--adapter", type=int, default=0)
    parser.add_argument("--nvidia-uuid")
    parser.add_argument("--option", dest="options", type=_option, action="append", default=[])
    parser.add_argument("--transfer", type=lambda text: text != "0", default=True)
    parser.add_argument("--delegate")
    parser.add_argument("--carry", dest="carries", type=_carry, action="append", default=[])
    parser.add_argument("--count-output", type=int)
    parser.add_argument("--feed", dest="feeds", type=_feed, action="append", default=[])
    parser.add_argument("--logits", type=unquote, default="")
    for name in ("encoder", "first-decoder", "repeat"):
        parser.add_argument(f"--{name}")
    for name in ("prompt", "generate", "depth", "chunk"):
        parser.add_argument(f"--{name}", type=int, default=0)
    parser.add_argument("--exit-with-stdin", action="store_true")
    return Job(**vars(parser.parse_args(arguments)))


def _option(text: str) -> tuple[str, str]:
    key, _, value = text.partition("=")
    return key, value


def _carry(text: str) -> tuple[int, int]:
    output, _, position = text.partition(":")
    return int(output), int(position)


def _input(text: str) -> Input:
    name, dtype, shape, path = text.split(":", 3)
    return Input(unquote(name), dtype, _shape(shape), Path(path))


def _feed(text: str) -> Feed:
    name, dtype, shape, role, source = text.split(":")
    return Feed(unquote(name), dtype, _shape(shape), role, unquote(source))


def _shape(text: str) -> tuple[int, ...]:
    return () if text == "-" else tuple(map(int, text.split("x")))
