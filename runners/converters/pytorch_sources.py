"""Load a PyTorch model: an exported program, TorchScript, a pickle, or a function's result."""

import contextlib
import importlib
import os
import random
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .job import Job, RejectedError, UntrustedError, root_cause

_NEEDS_PYTHON = "Name the interpreter that has it with --python."
#: These open files in native code, which Python's audit hook does not see.
_NATIVE_LOADERS = (
    ("torch.jit", "load"),
    ("safetensors.torch", "safe_open"),
    ("safetensors", "safe_open"),
)
_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model", "weights", "net")


@dataclass(frozen=True)
class Source:
    """A loaded model."""

    module: Any
    #: The example arguments and keyword arguments that came with the model.
    example: tuple[tuple[Any, ...], dict[str, Any]] | None = None


def load(job: Job) -> Source:
    """Load the job's source. Untrained weights are the same each time."""
    with contextlib.suppress(Exception):
        importlib.import_module("torchvision")  # for its operators, such as nms
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    if job.kind == "pt2":
        with Path(job.source).open("rb") as file:
            program = torch.export.load(file)
        source = Source(program.module(), program.example_inputs)
    elif job.kind == "torchscript":
        source = Source(torch.jit.load(job.source, map_location="cpu"))
    else:
        sys.path.insert(0, os.getcwd())  # noqa: PTH109
        try:
            source = (
                _from_function(job.source) if job.kind == "function" else _from_pickle(job.source)
            )
        except ModuleNotFoundError as error:
            raise RejectedError(
                f'it needs the module "{error.name}", which is neither in this folder nor '
                f"installed. {_NEEDS_PYTHON}"
            ) from error
    if job.weights:
        _load_weights(source.module, job.weights, job.trust)
    return source


def watch_reads() -> set[str]:
    """Return a set that gains each file of the user's that is opened from now on."""
    found: set[str] = set()
    installed = (sysconfig.get_path("stdlib"), str(Path(__file__).parent), "/proc", "/sys", "/dev")
    packages = str(Path(torch.__file__).parents[1])

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str) and not arguments[2] & 3:
            path = os.path.abspath(arguments[0])  # noqa: PTH100
            if not path.startswith((*installed, packages)) and "-packages" + os.sep not in path:
                found.add(path)

    def noting(load: Any) -> Any:
        def load_and_note(*arguments: Any, **options: Any) -> Any:
            given = (*arguments, *options.values())[0]
            if isinstance(given, (str, os.PathLike)):
                note("open", (os.fspath(given), "r", 0))
            return load(*arguments, **options)

        return load_and_note

    sys.addaudithook(note)
    for module, function in _NATIVE_LOADERS:
        with contextlib.suppress(ImportError):
            owner = importlib.import_module(module)
            setattr(owner, function, noting(getattr(owner, function)))
    return found


def _from_function(name: str) -> Source:
    where, _, attribute = name.rpartition(":")
    if where.endswith(".py"):
        path = Path(where).absolute()
        root = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
        sys.path.insert(0, str(root))
        where = ".".join(path.relative_to(root).with_suffix("").parts)
    # A compiled copy can outlive an edit that is made within the same second.
    sys.dont_write_bytecode = True
    found: Any = importlib.import_module(where)
    sys.dont_write_bytecode = False
    for part in attribute.split("."):
        if not hasattr(found, part):
            raise RejectedError(f'the module {where} has no "{attribute}". Check the name.')
        found = getattr(found, part)
    try:
        built = found if isinstance(found, torch.nn.Module) else found()
    except TypeError as error:
        raise RejectedError(
            f"calling it failed ({root_cause(error)}). Name a function that needs no arguments."
        ) from error
    module, *example = built if isinstance(built, tuple) and built else (built,)
    if not isinstance(module, torch.nn.Module):
        raise RejectedError(
            f"it returns a {type(module).__name__}. Return a module, or one and its inputs."
        )
    if not example:
        return Source(module)
    arguments = example[0] if len(example) == 1 and isinstance(example[0], tuple) else example
    return Source(module, (tuple(arguments), {}))


def _from_pickle(path: str) -> Source:
    found = torch.load(path, map_location="cpu", weights_only=False)
    values = found.values() if isinstance(found, Mapping) else [found]
    module = next((value for value in values if isinstance(value, torch.nn.Module)), None)
    if module is None:
        raise RejectedError(
            "it holds weights and no model. Name the function that builds the model, and add "
            f"the weights: package.module:function --weights {path}"
        )
    return Source(module)


def _load_weights(module: Any, path: str, trust: bool) -> None:
    import pickle

    with Path(path).open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    try:
        if is_safetensors:
            weights = importlib.import_module("safetensors.torch").load_file(path)
        else:
            weights = torch.load(path, map_location="cpu", weights_only=not trust)
    except pickle.UnpicklingError as error:
        if trust or "GLOBAL" not in str(error):
            raise RejectedError(
                f"--weights {path} is not a PyTorch or safetensors file."
            ) from error
        raise UntrustedError("has --weights with Python objects in them, which run code") from error
    for key in _CHECKPOINT_KEYS:
        if isinstance(weights, dict) and isinstance(weights.get(key), (dict, torch.nn.Module)):
            weights = weights[key]
    weights = weights.state_dict() if isinstance(weights, torch.nn.Module) else weights
    try:
        # DataParallel, torch.compile and Lightning each put a name before every key.
        for prefix in ("module.", "_orig_mod.", "model."):
            if set(weights) != set(module.state_dict()) and all(
                k.startswith(prefix) for k in weights
            ):
                weights = {key.removeprefix(prefix): value for key, value in weights.items()}
        module.load_state_dict(weights)
    except (RuntimeError, TypeError, AttributeError) as error:
        raise RejectedError(f"--weights {path} do not fit it ({root_cause(error)}).") from error
