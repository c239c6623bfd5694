"""The user's own metrics: `package.module:function`, or `file.py:function`."""

import contextlib
import importlib
import importlib.util
import inspect
import math
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from profiler_cli.core.errors import InputError
from profiler_cli.core.file_guard import note_inputs
from profiler_cli.core.paths import expand_home
from profiler_cli.core.record import Metric
from profiler_cli.measure.accuracy.metrics import base
from profiler_cli.measure.inputs.random import Array

_OUTPUTS_FIRST = re.compile(r"out(put)?s?$|(y_?)?(pred|hat|score|prob|logit)")
#: The usual names of metrics for which lower is better.
_LOWER_IS_BETTER = re.compile(
    r"(^|_)(error|loss|deviance|r?mse|mae|mape|wer|cer|perplexity)$", re.I
)


def short_name(name: str) -> str:
    """Return the key that a function's metric has in `quality`."""
    return re.split("[:.]", name)[-1]


def load_function(name: str) -> Callable[..., object]:
    """Import a metric's function. The current folder is searched last."""
    module, _, attribute = name.rpartition(":")
    is_file = module.endswith(".py")
    folder = str(expand_home(module).parent.absolute() if is_file else Path.cwd())
    sys.path.append(folder)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            found: Any = _import(module)
        for part in attribute.split("."):
            found = getattr(found, part)
    except (Exception, SystemExit) as error:
        message = f"--metric {name} cannot be loaded: {_describe(error)}"
        raise InputError(message, option="--metric") from error
    finally:
        sys.path.remove(folder)
    modules = (getattr(m, "__dict__", {}).get("__file__") for m in list(sys.modules.values()))
    note_inputs(Path(file) for file in modules if isinstance(file, str))
    if not callable(found):
        raise InputError(f"--metric {name} is not a function.", option="--metric")
    return found  # type: ignore[no-any-return]


def _import(module: str) -> object:
    if not module.endswith(".py"):
        return importlib.import_module(module)
    path = expand_home(module)
    spec = importlib.util.spec_from_file_location(f"mprof_metric_{path.stem}", path)
    assert spec
    assert spec.loader
    imported = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(imported)
    return imported


class CustomMetric(base.Scorer):
    """Calls a function once, with all labels and outputs, which wait on disk until then."""

    takes_one_output = False

    def __init__(
        self, context: base.MetricContext, name: str, function: Callable[..., object]
    ) -> None:
        super().__init__(context)
        self._name, self._function, self._width = name, function, 1
        self._labels, self._outputs = _Spool(), [_Spool() for _ in context.outputs]

    def add(self, item: base.EvalItem) -> None:
        """Keep an item."""
        settings, label = self.context.preprocessing, item.label
        if label.size == 1 and label.item() == settings.ignore:
            return
        if offset := settings.label_offset:
            label = np.where(label == settings.ignore, label, label.astype(int) + offset)
        self._labels.add(label)
        for spool, output in zip(self._outputs, item.outputs, strict=True):
            if output.dtype.kind == "f" and np.isnan(output).any():
                raise base.NotANumberError
            spool.add(output)
        self._width = item.outputs[self.chosen].size

    def warnings(self) -> Iterator[str]:
        """Warn if the folders may not be numbered like the model's classes."""
        folders, offset = self.context.dataset.class_count, self.context.preprocessing.label_offset
        if folders and self._width not in (1, folders + offset):
            yield (
                f"The labels count {folders:,} folders in sorted order, and the output has "
                f'{self._width:,} values. If those are classes, list them under "classes".'
            )

    def scores(self) -> list[base.Score]:
        """Call the function, and return its number, or each number in its mapping."""
        context, outputs = self.context, [spool.all() for spool in self._outputs]
        by_name = {port.names[0]: out for port, out in zip(context.outputs, outputs, strict=True)}
        is_one = len(outputs) == 1 or context.preprocessing.output is not None
        has_labels = context.dataset.label_kind in ("classes", "values")
        labels = self._labels.all() if has_labels else None
        given = [labels, outputs[self.chosen] if is_one else by_name]
        try:
            with contextlib.redirect_stdout(sys.stderr):
                found = self._function(*(reversed(given) if self._takes_outputs_first() else given))
        except (Exception, SystemExit) as error:
            raise InputError(
                f"--metric {self._name} failed when given the labels and the outputs: "
                f"{_describe(error)}"
            ) from error
        named = found if isinstance(found, Mapping) and found else {short_name(self._name): found}
        return [self._score(str(name), value) for name, value in named.items()]

    def close(self) -> None:
        """Remove the files."""
        for spool in (self._labels, *self._outputs):
            spool.close()

    def _takes_outputs_first(self) -> bool:
        with contextlib.suppress(ValueError, TypeError):
            first = next(iter(inspect.signature(self._function).parameters), "")
            return bool(_OUTPUTS_FIRST.match(first.lower()))
        return False

    def _score(self, name: str, value: object) -> base.Score:
        number = np.asarray(value) if hasattr(value, "__float__") else np.asarray(())
        if number.size != 1 or not math.isfinite(result := float(number.item())):
            raise InputError(f"--metric {self._name} gave {value!r:.60}, not a finite number.")
        stated = getattr(self._function, "better", None)
        is_lower = stated == "lower" or (stated is None and _LOWER_IS_BETTER.search(name))
        return Metric(name, "lower" if is_lower else "higher", "number"), result


class _Spool:
    """Arrays in a temporary file."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="mprof-")  # noqa: SIM115
        #: Runs of items of one type and shape.
        self._runs: list[tuple[np.dtype[Any], tuple[int, ...], int]] = []

    def add(self, array: Array) -> None:
        array = array.astype(bytes) if array.dtype.hasobject else array
        is_alike = self._runs and self._runs[-1][:2] == (array.dtype, array.shape)
        self._runs.append((array.dtype, array.shape, 1 + (self._runs.pop()[2] if is_alike else 0)))
        self._file.write(array.tobytes())

    def all(self) -> Array | list[Array]:
        """Return one array, or a list of the items where their shapes differ."""
        self._file.flush()
        # Copy-on-write, so that the function may change its arguments.
        data = np.memmap(self._file, mode="c") if self._file.tell() else np.zeros(0, np.uint8)
        parts, offset = list[Array](), 0
        for dtype, shape, count in self._runs:
            parts.append(np.ndarray((count, *shape), dtype, data, offset))
            offset += parts[-1].nbytes
        return parts[0] if len(parts) == 1 else [np.asarray(x) for part in parts for x in part]

    def close(self) -> None:
        self._file.close()


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".rstrip(".") + "."
