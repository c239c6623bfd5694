"""Any YAML file, with each of its values asked for in each way."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from fuzzing import written
from profiler_cli.core.errors import InputError
from profiler_cli.core.yaml_reader import YamlNode, read_yaml

_TEXT = """%YAML 1.1
---
base: &base {name: "a \\u00b5 \\U0001F600", list: [1, ~, 'two'], file: ~/a\\b}
other:
  <<: [*base, {more: !!str 3}]
  ? key
  : |
    text # no comment
  items:
    - - nested
    - >-
      folded
"""


def seeds() -> Iterator[bytes]:
    """Yield most of the syntax, in two encodings."""
    return map(_TEXT.encode, ("utf-8", "utf-16"))


def read(data: bytes, folder: Path) -> None:
    """Read it."""
    waiting = [read_yaml(written(folder / "file.yaml", data))]
    while waiting:
        value = waiting.pop()
        waiting += (item for item in value.items() if item is not value)
        with contextlib.suppress(InputError):
            waiting += value.named().values()
            value.fields(["name", "list"], {"names": "name"})
        with contextlib.suppress(InputError):
            _use(value)


def _use(value: YamlNode) -> None:
    """Text must be fit to print, and a path fit to open."""
    value.text().encode()
    with contextlib.suppress(OSError):
        value.file().stat()
