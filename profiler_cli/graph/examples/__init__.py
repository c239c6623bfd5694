"""Built-in models, generated from a seed: real architectures with untrained weights."""

import importlib
from pathlib import Path

from profiler_cli.core.errors import InputError, listing

PREFIX = "example:"
EXAMPLES = {"mobilenet": "mobilenet.onnx", "kws": "kws.tflite"}


def write_example(name: str, folder: Path) -> Path:
    """Generate the model that `example:NAME` stands for."""
    key = name.removeprefix(PREFIX).lower()
    if key not in EXAMPLES:
        known = listing(PREFIX + example for example in EXAMPLES)
        raise InputError(f"there is no such example. The examples: {known}.")
    builder = importlib.import_module(f"{__name__}.{key}")
    path = folder / EXAMPLES[key]
    path.write_bytes(builder.build())
    return path
