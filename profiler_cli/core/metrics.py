"""The table of a result's metrics. Budgets, a sweep's goal, `compare` and reports all read it."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from profiler_cli.core.errors import suggestion
from profiler_cli.core.record import Result, Unit


class MetricSpec(NamedTuple):
    """One row of the table."""

    title: str
    unit: Unit
    #: Where a result holds the value, as `section.field`. The first that is known counts.
    paths: Sequence[str]
    #: What gives the value: reading the model, timing it on a device, or scoring it on one.
    needs: Literal["model", "timing", "score"]
    #: The caveats that can keep the value from passing a budget, as `--accept` names them.
    caveats: tuple[str, ...] = ()
    higher_is_better: bool = False
    #: Whether `compare` gives the ratio of B's value to A's.
    is_compared: bool = False
    #: The usual reason for a missing value, and the next step.
    if_unknown: str = "The value is unknown."

    @property
    def is_speed(self) -> bool:
        """Whether the metric is a time or a rate."""
        return self.unit in ("ms", "per_s", "tokens_per_s")

    @property
    def field(self) -> str:
        """The name of the metric's last field, which is its key in `Comparison.ratios`."""
        return self.paths[-1].partition(".")[2]

    def read(self, result: Result) -> float | None:
        """Return the value that a budget or a goal goes by."""
        if self.needs == "score":
            scores = {name.lower(): score for name, score in (result.quality or {}).items()}
            return scores.get(self.field)
        image = result.footprint
        if "footprint.ram_bytes" in self.paths and image and image.ram_bytes is not None:
            return image.ram_bytes + (image.stack_bytes or 0)
        values = (read_field(result, path) for path in self.paths)
        return next((value for value in values if value is not None), None)


def read_field(result: Result, path: str) -> float | None:
    """Return the value at `section.field`, or None if the result lacks the section."""
    section, name = path.split(".")
    return getattr(getattr(result, section), name, None)


def score_metric(name: str, unit: Unit = "number", higher_is_better: bool = True) -> MetricSpec:
    """Return the row for a score on some data, built in or custom."""
    return MetricSpec(name, unit, [f"quality.{name}"], "score", ("generated",), higher_is_better)


def _speed(title: str, path: str, unit: Unit = "ms", **advice: str) -> MetricSpec:
    caveats = "defaults", "generated", "unmeasured"
    return MetricSpec(title, unit, [path], "timing", caveats, "per_s" in unit, False, **advice)


def _count(title: str, field: str, unit: Unit = "count") -> MetricSpec:
    return MetricSpec(title, unit, [f"static.{field}"], "model", _COUNTED, is_compared=True)


_COUNTED = ("partial", "defaults")
_COCO = ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large")
_NO_MEDIAN = "This runner prints no median. Use latency.mean."
_NO_P99 = "A 99th percentile needs 1,000 samples. Raise --runs. A vendor's program gives none."
_NO_GENERATION = "Only a decoder generates, and only without --dim, --shape and --batch."
_NO_CACHE = f"{_NO_GENERATION} Some kinds of cache cannot be counted."
_NO_AUDIO = "Say how much audio a call stands for, with --audio or --sample-rate."
_NO_STEP = "Only estimate --training has a step. Use latency."
_NO_SIZE = "A file of the model's weights is missing. Put it beside the model."
_NO_PARAMETERS = "Some weights are compiled or fed as inputs. Check the model that stores them."
_NO_FLASH = "Only a microcontroller has a linked image. Use size."
_SIZE = ("model.bundle_bytes", "model.file_bytes")
_RAM = (
    "training.peak_bytes",
    "ethos_u.required_ram_bytes",
    "footprint.ram_bytes",
    "static.arena_bytes",
)
_FLASH = ("ethos_u.required_flash_bytes", "footprint.flash_bytes")
_RSS = ("footprint.peak_rss_bytes",)

#: Each metric, by its name in a budget or a goal.
METRICS = {
    "latency": _speed("Median", "latency.median_ms", if_unknown=_NO_MEDIAN),
    "latency.mean": _speed("Mean", "latency.mean_ms"),
    "latency.p90": _speed("p90", "latency.p90_ms"),
    "latency.p99": _speed("p99", "latency.p99_ms", if_unknown=_NO_P99),
    "throughput": _speed("Throughput", "latency.throughput_per_s", "per_s"),
    "ttft": _speed("First token", "generation.ttft_ms", if_unknown=_NO_GENERATION),
    "prefill": _speed(
        "Prefill", "generation.prefill_tokens_per_s", "tokens_per_s", if_unknown=_NO_GENERATION
    ),
    "decode": _speed(
        "Decode", "generation.decode_tokens_per_s", "tokens_per_s", if_unknown=_NO_GENERATION
    ),
    "rtf": _speed("Real-time factor", "latency.real_time_factor", "number", if_unknown=_NO_AUDIO),
    "step": _speed("Step", "training.step_ms", if_unknown=_NO_STEP),
    "size": MetricSpec("Size", "bytes", _SIZE, "model", is_compared=True, if_unknown=_NO_SIZE),
    "parameters": _count("Parameters", "parameters")._replace(
        caveats=("partial",), if_unknown=_NO_PARAMETERS
    ),
    "macs": _count("MACs", "macs"),
    "flops": _count("FLOPs", "flops"),
    "ram": MetricSpec("RAM", "bytes", _RAM, "model", _COUNTED),
    "activations": _count("Arena", "arena_bytes", "bytes"),
    "cache": MetricSpec(
        "Cache", "bytes", ["decoder.cache_bytes"], "model", _COUNTED, if_unknown=_NO_CACHE
    ),
    "rss": MetricSpec(
        "Peak RSS", "bytes", _RSS, "timing", ("defaults", "generated"), is_compared=True
    ),
    "flash": MetricSpec("Flash", "bytes", _FLASH, "timing", if_unknown=_NO_FLASH),
    **{n: score_metric(n, "fraction") for n in ("top1", "top5", "miou", "agreement", *_COCO)},
    "cosine": score_metric("cosine", "fraction"),
    "snr_db": score_metric("snr_db", "db"),
    "perplexity": score_metric("perplexity", higher_is_better=False),
    "kl": score_metric("kl", higher_is_better=False),
    "mse": score_metric("mse", higher_is_better=False),
    "mae": score_metric("mae", higher_is_better=False),
}
COMPARED = tuple(metric for metric in METRICS.values() if metric.is_compared)
#: Each metric's name, by its spellings without punctuation.
_NAMES = {re.sub(r"[._]", "", name): name for name in METRICS}
_NAMES |= {"latencymedian": "latency", "params": "parameters", "trainingstep": "step"}
_NAMES |= {"accuracy": "top1", "snr": "snr_db", "coco": "ap", "cocoap": "ap", "map": "ap"}
_NAMES |= {"ttftms": "ttft", "prefilltokenspers": "prefill", "decodetokenspers": "decode"}
_NAMES |= {"realtimefactor": "rtf", "ppl": "perplexity", "cosinesimilarity": "cosine"}


def find_metric_name(text: str) -> str | None:
    """Return the key in METRICS that some spelling stands for, if there is one."""
    return _NAMES.get(re.sub(r"[\s._-]", "", text.lower()))


def parse_metric_name(text: str) -> str:
    """Return the key in METRICS that some spelling stands for, or raise ValueError."""
    if (name := find_metric_name(text)) is None:
        advice = suggestion(text.strip().lower(), METRICS)
        raise ValueError(f'"{text.strip()}" is not a known metric. {advice}')
    return name
