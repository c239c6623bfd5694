"""The keys of a sweep config that set one of `profile`'s options. Each may be an axis."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from profiler_cli.core.units import (
    parse_batch,
    parse_bytes,
    parse_milliseconds,
    parse_number,
    parse_shape,
    parse_wait,
    parse_whole,
)


def parse_flag(text: str) -> bool:
    """Read yes or no."""
    word = text.strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError(f'"{text}" is neither true nor false.')
    return word in ("true", "yes", "on", "1")


@dataclass(frozen=True, slots=True)
class Key:
    """How one key is read."""

    #: The argument of `profile` that it sets.
    option: str
    parse: Callable[[str], object]
    #: What a value is, as JSON Schema says it.
    kind: Literal["integer", "number", "string", "boolean"]
    description: str
    #: Whether it maps the names of inputs or dimensions to values.
    by_name: bool = False


KEYS = {
    "models": Key("model", str, "string", "Model files, globs or built-in examples."),
    "runtime": Key("runtime", str.lower, "string", "onnxruntime, litert or openvino."),
    "quantize": Key("quantize", str.lower, "string", "none, fp16, dynamic or int8."),
    "calibration": Key("calibration", str, "string", "For int8: arrays, images, or random."),
    "pixels": Key("pixels", str.lower, "string", "How images are scaled, as in 0..255."),
    "tolerance": Key("tolerance", parse_number, "number", "A conversion's largest error."),
    "min_r2": Key("min_r2", parse_number, "number", "The variance that quantizing must keep."),
    "weights": Key("weights", str, "string", "A state_dict, for package.module:function."),
    "dtypes": Key("dtypes", str, "string", "A PyTorch model's types, by input name.", by_name=True),
    "input_nodes": Key("input_nodes", str, "string", "A frozen graph's, with commas between."),
    "output_nodes": Key("output_nodes", str, "string", "A frozen graph's, with commas between."),
    "devices": Key("device", str, "string", "Device names or device files. The default is cpu."),
    "runner": Key("runner", str.lower, "string", "On a phone: agent, or a maker's program."),
    "accelerator": Key("accelerator", str.lower, "string", "cpu, gpu, cuda, nnapi and so on."),
    "require_accelerator": Key(
        "require_accelerator", parse_flag, "boolean", "Fail when an accelerator leaves a node."
    ),
    "provider_options": Key(
        "provider_options", str, "string", "An accelerator's options, by name.", by_name=True
    ),
    "transfer": Key("transfer", parse_flag, "boolean", "Time the copies to and from a GPU."),
    "delegate": Key("delegate", str, "string", "An external delegate for LiteRT."),
    "allow_software_gpu": Key(
        "allow_software_gpu", parse_flag, "boolean", "Take a software adapter, as emulated."
    ),
    "energy": Key("energy", parse_flag, "boolean", "Measure energy, where a counter tells it."),
    "cores": Key("cores", str.lower, "string", "A phone's big, mid or little cores, or 0-3."),
    "signature": Key("signature", str, "string", "One of a TFLite model's signatures."),
    "dims": Key("dims", parse_whole, "integer", "Sizes, by dimension name.", by_name=True),
    "shapes": Key("shapes", parse_shape, "string", "Shapes, by input name.", by_name=True),
    "inputs": Key("inputs", str, "string", ".npy or .npz files, by input name.", by_name=True),
    "runs": Key("runs", parse_whole, "integer", "Timed inferences in all."),
    "warmup": Key("warmup", parse_whole, "integer", "Warm-up inferences in each process."),
    "processes": Key("processes", parse_whole, "integer", "Fresh processes for each point."),
    "interval": Key("interval_ms", parse_milliseconds, "string", "Start to start, such as 33ms."),
    "duration": Key("duration_s", parse_wait, "string", "Keep running this long, such as 5m."),
    "timeout": Key("timeout_s", parse_wait, "string", "The longest that a process may take."),
    "max_memory": Key("max_memory_bytes", parse_bytes, "string", "A runner's memory, as in 4GiB."),
    "seed": Key("seed", parse_whole, "integer", "The seed of the generated inputs."),
    "data": Key("data", str, "string", "Score on this .npz file, folder of images or COCO file."),
    "metric": Key("metric", str, "string", "The metrics. Each point gets all of them."),
    "preprocess": Key("preprocess", str, "string", "A YAML file that says how the data goes in."),
    "limit": Key("limit", parse_whole, "integer", "Score only so many items."),
    "reference": Key("reference", str, "string", "A model to give agreement and snr_db against."),
    "batch": Key("batch", parse_batch, "integer", "Batch sizes, or max."),
    "threads": Key("threads", parse_whole, "integer", "Thread counts."),
}
#: The keys whose values are paths from the config's folder.
FILE_KEYS = ("inputs", "calibration", "weights", "delegate", "data", "preprocess", "reference")
#: The other keys, which concern the whole sweep.
SWEEP_KEYS = {
    "exclude": "Points to leave out. Each entry drops those that match all of its keys.",
    "budgets": "Limits by figure, such as latency: 20ms.",
    "accept": "What may pass a budget all the same: partial, defaults, generated, unmeasured.",
    "goal": "The figure to do best on within the budgets, such as throughput.",
    "must_pass": "Whether all points must pass the budgets, or one.",
    "wait": "The longest wait for what another command is using, or for a phone, as --wait.",
    "order_seed": "The seed of the order in which the points run.",
    "format_version": "The version of this layout: 1.",
}
#: Flags are singular, and lists come naturally in the plural.
SYNONYMS = {
    **{
        name.removesuffix("s"): name
        for name in ("models", "devices", "dims", "shapes", "inputs", "dtypes", "provider_options")
    },
    **{
        f"{name}s": name
        for name in ("runtime", "runner", "accelerator", "seed", "signature", "exclude", "metric")
    },
    "budget": "budgets",
    "preprocessing": "preprocess",
    "batches": "batch",
    "iterations": "runs",
}
