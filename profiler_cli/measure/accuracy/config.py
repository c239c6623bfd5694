"""The settings of an evaluation: the data, its preprocessing, and the metrics."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from profiler_cli.core.errors import InputError
from profiler_cli.core.metrics import find_metric_name
from profiler_cli.core.paths import expand_home
from profiler_cli.core.text import as_text
from profiler_cli.measure.accuracy.datasets import text
from profiler_cli.measure.accuracy.datasets.arrays import ArrayDataset
from profiler_cli.measure.accuracy.datasets.base import Dataset
from profiler_cli.measure.accuracy.datasets.folders import ImageFolderDataset
from profiler_cli.measure.accuracy.datasets.text import TextDataset
from profiler_cli.measure.accuracy.metrics.registry import SIMILARITY, MetricFamily, find_metric
from profiler_cli.measure.accuracy.preprocessing import Preprocessing, read_preprocessing

Data = str | os.PathLike[str] | Mapping[str, object]
#: A name, or from Python the function itself.
MetricSpec = str | Callable[..., object]
_DEFAULT_METRICS = {"classes": "top1", "boxes": "ap"}
_TEXT_METRICS = ("perplexity", "kl", "agreement")


@dataclass(frozen=True, slots=True)
class EvalConfig:
    """What to score models on. With no dataset, inputs are generated for the reference."""

    dataset: Dataset | None
    preprocessing: Preprocessing
    #: The family of each metric that was requested, in the user's order.
    metrics: Mapping[str, MetricFamily]
    reference: str | None
    limit: int | None
    #: Which tokens of a text are scored, if that has been chosen.
    rule: str | None = None
    #: Whether `--metric agreement` asks for it even of an output that is not class scores.
    asks_for_agreement: bool = False

    @property
    def text(self) -> TextDataset | None:
        """The data, if it is a text."""
        return self.dataset if isinstance(self.dataset, TextDataset) else None

    @property
    def families(self) -> list[MetricFamily]:
        """The distinct metric families."""
        return list(dict.fromkeys(self.metrics.values()))

    @property
    def item_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shapes of the data's items, which set a model's dynamic dimensions."""
        return (
            {} if self.dataset is None or self.preprocessing.resize else self.dataset.input_shapes
        )

    @property
    def needs_labels(self) -> bool:
        """Whether one of the built-in metrics needs labels."""
        return any(family.labels for family in self.families)

    @property
    def custom_metrics(self) -> list[str]:
        """The names of the user's functions."""
        return [name for name, family in self.metrics.items() if family.function]

    def gives(self, metric: str) -> bool:
        """Tell whether the evaluation may produce a metric."""
        if self.text:
            return metric in (_TEXT_METRICS if self.reference else _TEXT_METRICS[:1])
        return any(
            metric in family.names or (family.function and not find_metric_name(metric))
            for family in self.families
        )


def open_eval_config(
    data: Data | None,
    metrics: Sequence[MetricSpec],
    preprocess: Path | None,
    pixels: str | None,
    limit: int | None,
    reference: str | None,
    rule: str | None = None,
) -> EvalConfig:
    """Read the settings and open the data, which needs no model, or raise InputError."""
    if isinstance(data, (str, os.PathLike)) and Path(data).suffix.lower() in text.SUFFIXES:
        config = EvalConfig(
            open_dataset(data, Preprocessing(), None), Preprocessing(), {}, reference, limit, rule
        )
        if config.text:
            return _for_text(config, metrics, preprocess or pixels)
    if rule or any(metric in _TEXT_METRICS[:2] for metric in metrics):
        flag = "--perplexity-rule" if rule else "That --metric"
        raise InputError(f"{flag} is for a text. Add --data FILE.txt.")
    preprocessing = read_preprocessing(preprocess) if preprocess else Preprocessing()
    if pixels and preprocessing.pixels not in (None, pixels):
        message = f'--pixels {pixels} contradicts "pixels" in {preprocess}. Keep one.'
        raise InputError(message, option="--pixels")
    preprocessing = replace(preprocessing, pixels=pixels or preprocessing.pixels)
    chosen: dict[str, MetricFamily] = {}
    for name, family in map(find_metric, dict.fromkeys(metrics)):
        if chosen.setdefault(name, family) != family:
            raise InputError(f'Two metrics are called "{name}". Rename yours.')
    dataset = None if data is None else open_dataset(data, preprocessing, limit)
    kind = dataset.label_kind if dataset else None
    if not chosen and (default := _DEFAULT_METRICS.get(kind or "")):
        chosen = dict([find_metric(default)])
    asks_for_agreement = "agreement" in chosen
    if reference and SIMILARITY not in chosen.values():
        chosen["agreement"] = SIMILARITY
    _check(chosen, dataset, reference)
    return EvalConfig(dataset, preprocessing, chosen, reference, limit, None, asks_for_agreement)


def _for_text(config: EvalConfig, metrics: Sequence[MetricSpec], settings: object) -> EvalConfig:
    if settings:
        raise InputError("A text needs no --preprocess or --pixels. Leave them out.")
    for metric in metrics:
        if not (isinstance(metric, str) and config.gives(metric.lower())):
            raise InputError(
                "A text gives perplexity, and with --reference kl and agreement. Drop --metric.",
                option="--metric",
            )
    return config


def _check(
    metrics: Mapping[str, MetricFamily], dataset: Dataset | None, reference: str | None
) -> None:
    kind, title = dataset and dataset.label_kind, (dataset and dataset.name) or "the data"
    missing = f"{title} has none" if dataset else "there is no --data"
    advice = "Put images in a folder for each class, or save an array y"
    if not metrics:
        raise InputError(
            f"Choose a metric for {title}, such as --metric mse, top1 or miou."
            if kind
            else f"Scoring needs labels, and {missing}. {advice}, or add --reference MODEL."
        )
    for name, family in metrics.items():
        if family is SIMILARITY and not reference:
            problem = "compares a model with another. Add --reference"
        elif not family.labels or kind in family.labels:
            continue
        elif "boxes" in family.labels:
            problem = "needs COCO annotations as --data"
        elif kind == "boxes":
            problem = "cannot score COCO annotations. Use ap"
        else:
            problem = f"needs labels, and {missing}. {advice}"
        raise InputError(f"--metric {name} {problem}.", option="--metric")


def open_dataset(data: Data, preprocessing: Preprocessing, limit: int | None) -> Dataset:
    """Open a file, a folder or some arrays, or raise InputError."""
    if isinstance(data, Mapping):
        return ArrayDataset(data, preprocessing, limit)
    if not isinstance(data, (str, os.PathLike)):
        raise InputError('data is a path, or arrays by name, as in {"x": inputs, "y": labels}.')
    path = expand_home(data)
    if not os.fspath(data) or not path.exists():
        message = f"--data {as_text(os.fspath(data))} does not exist. Check the path."
        raise InputError(message, option="--data")
    try:
        if path.is_dir():
            return ImageFolderDataset(path, preprocessing, limit)
        if not path.is_file():
            message = f"--data {path} is read more than once, so it must be a file."
            raise InputError(message, option="--data")
        if path.suffix.lower() in text.SUFFIXES:
            return TextDataset(path)
        if path.suffix.lower() == ".json":
            from profiler_cli.measure.accuracy.datasets.coco import CocoDataset

            return CocoDataset(path, preprocessing, limit)
    except OSError as error:
        raise InputError(f"Cannot read {as_text(error.filename)}: {error.strerror}.") from error
    return ArrayDataset(path, preprocessing, limit)
