"""The flags of each command as people type them, through to the request that they make."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from random import Random
from unittest import mock

import click

from profiler_cli.cli.flags import flags
from profiler_cli.commands.pipeline.locate import locate_model
from profiler_cli.commands.pipeline.request import parse_budgets, parse_request
from profiler_cli.core.options import commands, shared
from profiler_cli.core.options.option import checked, options_in
from profiler_cli.core.progress import ignore
from profiler_cli.core.units import is_ssh_name, parse_destination

MUTATIONS = 100
#: Reading a file or joining a lab is more than parsing, and the two reserves share a flag.
_LEFT_OUT = ("scheduler", "inputs", "reserve_flash_bytes")
_GROUPS = (
    shared.ProfileArgs,
    commands.CompareArgs,
    commands.OptimizeArgs,
    commands.ConvertArgs,
    commands.EstimateArgs,
    commands.FitArgs,
)
_FLAGS = sorted({row.flag for group in _GROUPS for row in options_in(group).values()})
_VALUES = (
    *("", " ", ",", "=", "a=", "=b", "0", "-1", "1,2", "1e99", "9" * 30, "9" * 5000, "٣", "²"),
    *("nan", "inf", "1e-320s", "0ms", "0%", "100%", "max", "none", "int4", "random", "*", "["),
    *("~", "~x", "a:b", "a.py:f", "../a"),
)
_LINES = (
    "--prompt=8,16 --generate=4 --depth=0 --context=64 --quantize=none,int4 --label=v1",
    "--carry=h_out=h_in --audio=32ms --target-ci=2% --budget=ttft=1s --accept=defaults",
    "--sample-rate=22.05kHz --keep-float=head* --quantize=int16x8 --calibration=random",
    "--dim=length=8,16 --shape=x=1x3 --batch=2 --threads=1,2 --provider-option=a=b --cores=0-3",
    "hf:owner/repo@main/onnx/model.onnx hf:owner/repo/onnx hf:owner/repo/model.safetensors",
    "ssh:pi@host.local:22 ssh://[::1]:2222 SSH:board",
)
_FILES = ("config.json", "model.safetensors", "onnx/model.onnx", "m-00001-of-00002.gguf")


def seeds() -> Iterator[bytes]:
    """Yield flags, and names of models and machines, each on a line of its own."""
    return (line.replace(" ", "\n").encode() for line in _LINES)


def mutate(data: bytes, rng: Random) -> bytes:
    """Add a flag, or give one another value."""
    words = data.split(b"\n")
    place = rng.randrange(len(words))
    flag = rng.choice([words[place].partition(b"=")[0], rng.choice(_FLAGS).encode()])
    value = rng.choice([rng.choice(words).partition(b"=")[2], rng.choice(_VALUES).encode()])
    words[place : place + rng.randrange(2)] = [flag + b"=" + value]
    return b"\n".join(words)


def read(data: bytes, folder: Path) -> None:
    """Parse the names, and the flags as each command does."""
    words = data.replace(b"\0", b"").decode(errors="surrogateescape").split("\n")
    for name in filter(is_ssh_name, words):
        with contextlib.suppress(ValueError):
            assert not parse_destination(name).startswith("-")
    for name in (word for word in words if word.startswith("hf:")):
        _locate(name, folder)
    for group, command in _COMMANDS.items():
        try:
            given = command.make_context("", [w for w in words if w.startswith("--")]).params
        except click.UsageError:
            continue
        options = checked(given, group)
        if group is shared.ProfileArgs:
            parse_request(options)
            parse_budgets(options)


def _locate(name: str, folder: Path) -> None:
    """Choose among a repository's files, with no Hub."""
    with (
        mock.patch("profiler_cli.core.downloads.hub.Repository") as repository,
        mock.patch("profiler_cli.commands.pipeline.locate._external_files", return_value=()),
    ):
        repository().list_files.return_value, repository().download.return_value = _FILES, folder
        path, _ = locate_model(name, Path(name), ignore)
    assert path.relative_to(folder).as_posix() in (".", *_FILES)


_COMMANDS = {
    group: click.command(add_help_option=False)(flags(group, _LEFT_OUT)(lambda **_: None))
    for group in _GROUPS
}
