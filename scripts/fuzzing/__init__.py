"""The targets of scripts/fuzz. Each file here is one, and has:

- `seeds() -> Iterator[bytes]`: valid inputs, made by code.
- `read(data: bytes, folder: Path) -> None`: give an input to mprof. The folder is for scratch.
- optionally `mutate(data: bytes, rng: Random) -> bytes`: a change that knows the format, and so
  gets past the parser. It takes turns with changes of bytes, and gets their results too.
- optionally `MUTATIONS`: how many inputs the tests try, where the default would take too long.

An `MprofError` is an answer. Any other exception is a finding.
"""

import contextlib
import importlib
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

_MUTATIONS = 200


class Target(NamedTuple):
    """The parts of a target's file, or of several taken as one."""

    seeds: Callable[[], Iterator[bytes]]
    read: Callable[[bytes, Path], None]
    mutate: Callable[[bytes, Random], bytes] | None
    mutations: int = _MUTATIONS


def names() -> list[str]:
    """List the targets. A file whose name starts with _ is shared by some, and is none."""
    return sorted(each.name for each in pkgutil.iter_modules(__path__) if each.name[0] != "_")


def load(name: str, *more: str) -> Target:
    """Import a target. With several, an input's first byte says whose it is."""
    if more:
        return _together([load(each) for each in (name, *more)])
    module = importlib.import_module(f"{__name__}.{name}")
    count = getattr(module, "MUTATIONS", _MUTATIONS)
    return Target(module.seeds, module.read, getattr(module, "mutate", None), count)


def _together(targets: Sequence[Target]) -> Target:
    def owner(data: bytes) -> int:
        return sum(data[:1]) % len(targets)

    def seeds() -> Iterator[bytes]:
        return (bytes([n]) + seed for n, target in enumerate(targets) for seed in target.seeds())

    def read(data: bytes, folder: Path) -> None:
        (own := folder / str(owner(data))).mkdir(exist_ok=True)
        targets[owner(data)].read(data[1:], own)

    def mutate(data: bytes, rng: Random) -> bytes:
        return data[:1] + (targets[owner(data)].mutate or _mutate_bytes)(data[1:], rng)

    return Target(seeds, read, mutate)


def attempt(target: Target, data: bytes, folder: Path) -> None:
    """Read one input, and raise whatever is a finding."""
    from profiler_cli.core.errors import (
        MprofError,  # only now, so that the fuzzer can instrument it
    )

    with contextlib.suppress(MprofError):
        target.read(data, folder)


def written(path: Path, data: bytes) -> Path:
    """Make a new file. Writing over an old one is slower, and would change a mapping of it."""
    path.unlink(missing_ok=True)
    path.write_bytes(data)
    return path


def mutations(target: Target, seed: int = 0) -> Iterator[bytes]:
    """Yield changed seeds, the same on each call, with no fuzzer to guide them."""
    rng, seeds = Random(seed), list(target.seeds())
    mutators = [_mutate_bytes, target.mutate or _mutate_bytes]
    for number in range(target.mutations):
        data, mutate = seeds[number % len(seeds)], rng.choice(mutators)
        for _ in range(rng.randint(1, 3)):
            data = mutate(data, rng)
        yield data


def _mutate_bytes(data: bytes, rng: Random) -> bytes:
    start, other, length = rng.randint(0, len(data)), rng.randint(0, len(data)), rng.randint(1, 8)
    inserted, removed = rng.choice(
        [
            (rng.randbytes(1), 1),
            (bytes([rng.choice(b"\0\1\x7f\x80\xff\n -.09")]) * length, length),
            (data[other : other + length], rng.choice([0, length])),
            (b"", rng.choice([length, length, len(data)])),
        ]
    )
    return data[:start] + inserted + data[start + removed :]
