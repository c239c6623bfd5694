"""What the points of a config are scored on: opened once, and told apart by hash."""

import inspect
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from profiler_cli.arguments import EXAM_OPTIONS, check_scored, exam_of
from profiler_cli.conversion.kinds import is_function
from profiler_cli.errors import InputError
from profiler_cli.measure.budgets import FIGURES
from profiler_cli.profiling.examiner import Memory
from profiler_cli.subjects import open_files
from profiler_cli.sweeps.axes import key_of, worded_for_config
from profiler_cli.sweeps.config import Config, Point
from profiler_cli.sweeps.imports import hash_code
from profiler_cli.toolbox.cache import digest

if TYPE_CHECKING:
    from profiler_cli.evaluation.exam import Exam


class Exams:
    """Points that differ only in how they are timed are scored once."""

    def __init__(self, config: Config, trust: bool) -> None:
        """Open them all, or raise InputError."""
        # A config travels between people, and its reader may not have seen these.
        code = [choice for choice in config.choices("metric") if ":" in choice.text]
        code += (choice for choice in config.choices("reference") if is_function(str(choice.value)))
        if code and not trust:
            code[0].place.refuse(f"{code[0].text} names code. If you trust it, add --trust.")
        self.memory: Memory = {}
        self._exams: dict[str, Exam | None] = {}
        self._hashes: dict[int, dict[str, object]] = {}
        for point in config.points:
            if (key := _key(point)) not in self._exams:
                self._exams[key] = _open(point, config)
        exams = list(filter(None, self._exams.values()))
        for what, figure in _scores_needed(config):
            check_scored(what, figure, exams)

    def of(self, point: Point) -> "Exam | None":
        """Return a point's."""
        return self._exams[_key(point)]

    def hashes(self, point: Point) -> dict[str, Any]:
        """Return what stands for the point's options that name files, or code."""
        exam = self.of(point)
        if exam is None:
            return {}
        if id(exam) not in self._hashes:
            found: dict[str, object] = {
                "data": exam.dataset and exam.dataset.fingerprint,
                "metric": [
                    (name, _code_of(family.function)) for name, family in exam.metrics.items()
                ],
                "preprocess": digest(repr(exam.rules)),
                "reference": exam.reference and _reference_identity(exam.reference),
            }
            self._hashes[id(exam)] = found
        return self._hashes[id(exam)]


def _asked(point: Point) -> dict[str, Any]:
    return {key: point.options[key] for key in (*EXAM_OPTIONS, "pixels") if key in point.options}


def _key(point: Point) -> str:
    return repr(_asked(point))


def _open(point: Point, config: Config) -> "Exam | None":
    asked = _asked(point)
    if not isinstance(asked.get("data", ""), (str, os.PathLike)):
        raise InputError("A sweep's data must be a file or a folder, so that it can be resumed.")
    try:
        return exam_of(**asked) if asked.keys() & {"data", "reference"} else None
    except InputError as error:
        key = key_of(error.option or "")
        blamed = (c for c in config.choices(key) if c.value == asked.get(key))
        if choice := next(blamed, None):
            choice.place.refuse(worded_for_config(error))
        raise


def _scores_needed(config: Config) -> Iterator[tuple[str, str]]:
    scored = (budget.name for budget in config.judge.budgets if budget.figure.is_quality)
    yield from ((f"The budget for {name}", name) for name in scored)
    if config.goal and (config.goal not in FIGURES or FIGURES[config.goal].is_quality):
        yield f"The goal {config.goal}", config.goal


def _reference_identity(name: str) -> str:
    """Hash all the files of a model, or for a function the code behind it."""
    if is_function(name):
        return digest([name, hash_code(name.rpartition(":")[0])])
    with open_files([name]) as (file,):
        return file.source.sha256


def _code_of(function: Any) -> str | None:
    module = inspect.getmodule(function) if function else None
    if module is None:
        return None
    file = getattr(module, "__file__", None)
    return hash_code(module.__name__ if module.__package__ or not file else file)
