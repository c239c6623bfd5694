"""YAML as people type it, with the file and the line in every error.

Scalars stay text until a reader asks for a number, so a serial such as 0123 or 1E10 survives.
"""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import yaml

from profiler_cli.core.errors import InputError, suggestion
from profiler_cli.core.file_guard import note_inputs
from profiler_cli.core.paths import expand_home
from profiler_cli.core.text import decode_text

_MAX_BYTES = 1 << 20
_MAX_VALUES = 100_000
_MERGE = "tag:yaml.org,2002:merge"
_NULL = "tag:yaml.org,2002:null"
#: No file name holds a NUL, and no encoding half of a surrogate pair.
_UNUSABLE = re.compile(r"[\0\ud800-\udfff]")
_BACKSLASHES = "To keep a backslash, use single quotes."
_Parsed = TypeVar("_Parsed")


@dataclass(frozen=True, slots=True)
class YamlNode:
    """A value in a YAML file, which knows its file and line."""

    path: Path
    node: yaml.Node

    @property
    def is_empty(self) -> bool:
        """Whether nothing is written here."""
        return bool(self.node.tag == _NULL)

    @property
    def is_mapping(self) -> bool:
        """Whether keys and values are written here."""
        return isinstance(self.node, yaml.MappingNode)

    def reject(self, message: str) -> NoReturn:
        """Raise an InputError that names this value's file and line."""
        raise InputError(f"{self.path}, line {self.node.start_mark.line + 1}: {message}")

    def text(self) -> str:
        """Return a single value."""
        if not isinstance(self.node, yaml.ScalarNode) or not self.node.value.strip():
            self.reject("a single value is expected here.")
        if _UNUSABLE.search(self.node.value):
            self.reject(f"this has an escape that stands for no character. {_BACKSLASHES}")
        return str(self.node.value).strip()

    def parsed(self, parse: Callable[[str], _Parsed]) -> _Parsed:
        """Return a single value through a parser whose ValueError says what is wrong."""
        try:
            return parse(self.text())
        except ValueError as error:
            self.reject(str(error))

    def file(self, part: str | None = None) -> Path:
        """Return this value, or a part of it, as a path from this file's folder.

        Either kind of slash will do.
        """
        return self.path.parent / expand_home((part or self.text()).replace("\\", "/"))

    def items(self) -> list["YamlNode"]:
        """Return a list's items. A single value is a list of one."""
        if isinstance(self.node, yaml.SequenceNode):
            return [YamlNode(self.path, node) for node in self.node.value]
        return [] if self.is_empty else [self]

    def named(self, exact: bool = False) -> dict[str, "YamlNode"]:
        """Return a mapping whose keys the user chooses. If `exact`, N and n are two keys."""
        return {key.text(): value for key, value in self._pairs(str if exact else _plain).values()}

    def fields(
        self,
        known: Collection[str],
        synonyms: Mapping[str, str] | None = None,
        even_if_empty: Collection[str] = (),
    ) -> dict[str, "YamlNode"]:
        """Return the fields that have a value. Case, and - or a space for _, do not matter."""
        pairs = self._pairs(lambda text: (synonyms or {}).get(_plain(text), _plain(text)))
        for name, (key, _) in pairs.items():
            if name not in known:
                key.reject(f'"{key.text()}" is not a known key. {suggestion(name, known)}')
        values = {name: value for name, (_, value) in pairs.items()}
        return {name: v for name, v in values.items() if name in even_if_empty or not v.is_empty}

    def _pairs(self, normalise: Callable[[str], str]) -> dict[str, tuple["YamlNode", "YamlNode"]]:
        if self.is_empty:
            return {}
        if not isinstance(self.node, yaml.MappingNode):
            self.reject('lines of the form "key: value" are expected here, with the space.')
        direct: dict[str, tuple[YamlNode, YamlNode]] = {}
        merged: dict[str, tuple[YamlNode, YamlNode]] = {}
        for nodes in self.node.value:
            key, value = (YamlNode(self.path, node) for node in nodes)
            if key.node.tag == _MERGE:
                for other in reversed(value.items()):  # the first of a list takes precedence
                    merged |= other._pairs(normalise)
                continue
            name = normalise(key.text())
            if name in direct:
                key.reject(f'"{key.text()}" is given twice. Keep one.')
            direct[name] = key, value
        return merged | direct


def _plain(key: str) -> str:
    return re.sub(r"[-\s]+", "_", key.lower().lstrip("-"))


def read_yaml(path: Path) -> YamlNode:
    """Open a file of one document."""
    note_inputs([path])
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > _MAX_BYTES:
        raise InputError(f"{path} is larger than 1 MiB, the limit for a config.")
    # Text pasted from a web page is often indented with spaces that do not break.
    text = decode_text(data).replace("\N{NO-BREAK SPACE}", " ")
    text = re.sub(r"(?m)(?<![ \t])[ \t]+(?=\r?$)", "", text)
    try:
        root = _Composer(path, text).root()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        problem = " ".join(filter(None, (error.context, error.problem)))
        if "'\\t'" in problem:
            problem = "it has a tab. Use spaces"
        elif error.context == "while scanning a simple key":
            mark, problem = error.context_mark, 'write "key: value", with the colon and the space'
        where = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{path}{where}: this is not valid YAML: {problem}.") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not YAML text, or is nested too deeply.") from error
    _reject_expansion(path, root)
    return YamlNode(path, root)


class _Composer(yaml.SafeLoader):
    """Counts values as it goes, since a whole file of them takes five times as long to read."""

    def __init__(self, path: Path, text: str) -> None:
        super().__init__(text)
        self._path, self._values = path, 0

    def root(self) -> yaml.Node:
        try:
            start = self.get_mark()
            return self.get_single_node() or yaml.ScalarNode(_NULL, "", start)
        except (ValueError, OverflowError) as error:  # PyYAML trusts the digits of \U and %YAML
            problem = "a number in an escape or a directive is too large"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=self.get_mark()) from error

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        self._values += index is not None  # a key has none, and neither has the root
        _check_count(self._path, self._values)
        return super().compose_node(parent, index)


def _reject_expansion(path: Path, root: yaml.Node) -> None:
    waiting, seen = [root], 0
    while waiting:
        node = waiting.pop()
        if isinstance(node, yaml.CollectionNode):
            is_mapping = isinstance(node, yaml.MappingNode)
            waiting += (pair[1] for pair in node.value) if is_mapping else node.value
            seen += len(node.value)
        _check_count(path, seen)


def _check_count(path: Path, values: int) -> None:
    if values > _MAX_VALUES:
        raise InputError(
            f"{path} has more than {_MAX_VALUES:,} values once its aliases are expanded. Split it."
        )
