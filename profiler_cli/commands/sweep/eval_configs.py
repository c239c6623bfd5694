"""What the points of a config are scored on: opened once, and identified by hash."""

import ast
import contextlib
import inspect
import os
import site
import sys
from collections.abc import Iterator, Sequence
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING, Any

from profiler_cli.commands.pipeline.accuracy_pass import ScoreCache
from profiler_cli.commands.pipeline.load import open_sources
from profiler_cli.commands.pipeline.request import load_eval_config, require_score
from profiler_cli.commands.sweep.axes import config_key, worded_for_config
from profiler_cli.commands.sweep.config import PointConfig, SweepConfig
from profiler_cli.core.downloads.cache import digest
from profiler_cli.core.errors import InputError
from profiler_cli.core.metrics import METRICS
from profiler_cli.core.options.option import checked, options_in
from profiler_cli.core.options.shared import ProfileArgs, QualityArgs
from profiler_cli.core.paths import expand_home
from profiler_cli.transform.convert.cache import hash_files
from profiler_cli.transform.convert.detect import is_function

if TYPE_CHECKING:
    from profiler_cli.measure.accuracy.config import EvalConfig


def hash_code(name: str) -> str:
    """Hash `package.module` or `file.py`: the user's files by content, and packages by version."""
    is_file = name.endswith(".py")
    path = expand_home(name).absolute()
    folders = [str(path.parent if is_file else Path.cwd()), *filter(_is_users, sys.path)]
    files = [path] if is_file else list(_module_files(name, folders))
    packages = set() if files else {name.partition(".")[0]}
    for file in files:  # the list grows as imports are found
        for module, roots in _imports(file, folders):
            found = list(_module_files(module, roots))
            files += (each for each in found if each not in files)
            if not found:
                packages.add(module.partition(".")[0])
    packages -= sys.stdlib_module_names
    installed = metadata.packages_distributions() if packages else {}
    names = sorted({each for package in packages for each in installed.get(package, ())})
    return digest([hash_files(files), [(each, metadata.version(each)) for each in names]])


def _is_users(folder: str) -> bool:
    installed = sys.prefix, sys.base_prefix, site.getusersitepackages()
    return not any(Path(folder).absolute().is_relative_to(each) for each in installed)


def _imports(file: Path, folders: Sequence[str]) -> Iterator[tuple[str, Sequence[str]]]:
    """Yield each name that may be a module, with the folders that it is looked for in."""
    with contextlib.suppress(OSError, SyntaxError, ValueError):  # loading it reports these
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((alias.name, folders) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                roots = list(map(str, file.parents[node.level - 1 : node.level])) or folders
                prefix = f"{node.module}." if node.module else ""
                yield from ((prefix + alias.name, roots) for alias in node.names)


def _module_files(module: str, folders: Sequence[str]) -> Iterator[Path]:
    """Yield the file of each package on the way to a module, and the module's own."""
    for part in module.split("."):
        spec = PathFinder.find_spec(part, folders)
        if spec is None:
            return
        if spec.origin:
            yield Path(spec.origin)
        folders = [str(Path(folder, part)) for folder in folders]


class EvalCache:
    """Each point's EvalConfig. Points that differ only in how they are timed are scored once."""

    def __init__(self, config: SweepConfig, trust: bool) -> None:
        """Open every point's data, or raise InputError."""
        # The config may come from someone else, so code that it names needs --trust.
        code = [choice for choice in config.choices("metric") if ":" in choice.text]
        code += (choice for choice in config.choices("reference") if is_function(str(choice.value)))
        if code and not trust:
            code[0].place.reject(f"{code[0].text} names code. If you trust it, add --trust.")
        self.scores: ScoreCache = {}
        self._eval_configs: dict[str, EvalConfig | None] = {}
        self._hashes: dict[int, dict[str, object]] = {}
        for point in config.points:
            if (key := _key(point)) not in self._eval_configs:
                self._eval_configs[key] = _open(point, config)
        eval_configs = list(filter(None, self._eval_configs.values()))
        for what, metric in _scores_needed(config):
            require_score(what, metric, eval_configs)

    def of(self, point: PointConfig) -> "EvalConfig | None":
        """Return what a point is scored on."""
        return self._eval_configs[_key(point)]

    def hashes(self, point: PointConfig) -> dict[str, Any]:
        """Return a hash for each of the point's options that names files or code."""
        eval_config = self.of(point)
        if eval_config is None:
            return {}
        if id(eval_config) not in self._hashes:
            self._hashes[id(eval_config)] = {
                "data": eval_config.dataset and eval_config.dataset.fingerprint,
                "metric": [
                    (name, _hash_function(family.function))
                    for name, family in eval_config.metrics.items()
                ],
                "preprocess": digest(repr(eval_config.preprocessing)),
                "reference": eval_config.reference and _reference_identity(eval_config.reference),
            }
        return self._hashes[id(eval_config)]


def _asked(point: PointConfig) -> dict[str, Any]:
    keys = (*options_in(QualityArgs), "pixels")
    return {key: point.options[key] for key in keys if key in point.options}


def _key(point: PointConfig) -> str:
    return repr(_asked(point))


def _open(point: PointConfig, config: SweepConfig) -> "EvalConfig | None":
    asked = _asked(point)
    if not isinstance(asked.get("data", ""), (str, os.PathLike)):
        raise InputError("A sweep's data must be a file or a folder, so that it can be resumed.")
    try:
        is_scored = asked.keys() & {"data", "reference"}
        return load_eval_config(checked(asked, ProfileArgs)) if is_scored else None
    except InputError as error:
        key = config_key(error.option or "")
        blamed = (c for c in config.choices(key) if c.value == asked.get(key))
        if choice := next(blamed, None):
            choice.place.reject(worded_for_config(error))
        raise


def _scores_needed(config: SweepConfig) -> Iterator[tuple[str, str]]:
    scored = (budget.name for budget in config.checker.budgets if budget.metric.needs == "score")
    yield from ((f"The budget for {name}", name) for name in scored)
    if config.goal and (config.goal not in METRICS or METRICS[config.goal].needs == "score"):
        yield f"The goal {config.goal}", config.goal


def _reference_identity(name: str) -> str:
    """Hash all the files of a model, or for a function the code behind it."""
    if is_function(name):
        return digest([name, hash_code(name.rpartition(":")[0])])
    with open_sources([name]) as (file,):
        return file.source.sha256


def _hash_function(function: Any) -> str | None:
    module = inspect.getmodule(function) if function else None
    if module is None:
        return None
    file = getattr(module, "__file__", None)
    return hash_code(module.__name__ if module.__package__ or not file else file)
