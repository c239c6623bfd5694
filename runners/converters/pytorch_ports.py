"""Give a PyTorch model with nested inputs and outputs a flat list of named tensors on each side."""

import dataclasses
import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .job import Job, RejectedError
from .pytorch_sources import Source

_Arguments = tuple[tuple[Any, ...], dict[str, Any]]
_LIST = re.compile(r"(typing\.|collections\.abc\.)?(list|sequence)\[", re.I)


class Flattened(torch.nn.Module):  # type: ignore[misc]
    """Wraps a model with flat inputs and outputs. The model is neither copied nor changed."""

    def __init__(self, source: Source, job: Job) -> None:
        super().__init__()
        self.model, self.training = source.module, False
        names, arguments = _example(source, job) if source.example else _from_shapes(source, job)
        leaves, self._structure = pytree.tree_flatten(arguments)
        self._leaves = [None if torch.is_tensor(leaf) else (leaf,) for leaf in leaves]
        self.inputs = dict(zip(names, filter(torch.is_tensor, leaves), strict=True))

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        """Return the outputs in order."""
        return tuple(self.named_outputs(*tensors).values())

    def named_outputs(self, *tensors: Any) -> dict[str, Any]:
        """Return the outputs by name."""
        given = list(tensors)
        leaves = [given.pop(0) if leaf is None else leaf[0] for leaf in self._leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self._structure)
        found = self.model(*args, **kwargs)
        is_named = isinstance(found, Mapping) or hasattr(found, "_fields")
        named = _tensors("" if is_named or dataclasses.is_dataclass(found) else "output", found)
        return {f"{name}_out" if name in self.inputs else name: tensor for name, tensor in named}


def _tensors(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    items: Any = ()
    if torch.is_tensor(value):
        yield name, value
    elif isinstance(value, Mapping):
        items = value.items()
    elif isinstance(value, (list, tuple)):
        items = zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    elif dataclasses.is_dataclass(value):
        items = [(p.name, getattr(value, p.name)) for p in dataclasses.fields(value)]
    for key, item in items:
        yield from _tensors(f"{name}.{key}" if name else str(key), item)


def _parameters(source: Source) -> dict[str, str]:
    """Return the type of each of `forward`'s parameters, as text."""
    forward = source.module.forward
    if hasattr(forward, "schema"):
        return {p.name: str(p.type) for p in forward.schema.arguments[1:]}
    found = inspect.signature(forward).parameters.values()
    plain = (p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
    return {p.name: str(p.annotation) for p in plain}


def _example(source: Source, job: Job) -> tuple[list[str], _Arguments]:
    """Take the inputs that came with the model, at the shapes that the user gave."""
    assert source.example
    (args, kwargs), parameters = source.example, list(_parameters(source))
    parameters += (f"input_{n}" for n in range(len(parameters), len(args)))
    found = dict(_tensors("", {**dict(zip(parameters, args, strict=False)), **kwargs}))
    job = dataclasses.replace(job, shapes={_dotted(n): s for n, s in job.shapes.items()})
    shapes = _at_batch(
        {n: job.input_shape(n, list(found)) or t.shape for n, t in found.items()}, job
    )
    made = iter(
        tensor if tuple(tensor.shape) == shapes[name] else _tensor(shapes[name], tensor.dtype)
        for name, tensor in found.items()
    )
    return list(found), pytree.tree_map_only(torch.Tensor, lambda _: next(made), (args, kwargs))


def _from_shapes(source: Source, job: Job) -> tuple[list[str], _Arguments]:
    """Read `images.0` as an item of a list, and `batch.rgb` as one of a dictionary."""
    parameters = _parameters(source)
    first = next(iter(parameters), "input")
    if not job.shapes:
        raise RejectedError(
            f"it does not say what shapes it takes. Add one for each input, as in --shape "
            f"{first}=1x3x224x224. Its parameters: {', '.join(parameters) or 'any'}."
        )
    if unknown := [name for name in job.dtypes if name and name not in job.shapes]:
        raise RejectedError(f"--dtype {unknown[0]} needs a --shape of the same name.")
    tree: dict[str, Any] = {}
    for given, shape in _at_batch(job.shapes, job).items():
        name = _dotted(given) or first
        if _LIST.match(parameters.get(name, "")):
            name += ".0"
        *parents, key = name.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        dtype = job.dtypes.get(given) or job.dtypes.get("") or "float32"
        branch[key] = _tensor(shape, getattr(torch, dtype))
    tree = {name: _with_lists(branch) for name, branch in tree.items()}
    names = [name for name, _ in _tensors("", tree)]
    # Names that match no parameter are passed by position.
    return names, ((), tree) if tree.keys() & parameters.keys() else (tuple(tree.values()), {})


def _dotted(name: str) -> str:
    return re.sub(r"""\[['"]?(.*?)['"]?\]""", r".\1", name)


def _with_lists(branch: Any) -> Any:
    if not isinstance(branch, dict):
        return branch
    if all(key.isdecimal() for key in branch):
        return [_with_lists(branch[key]) for key in sorted(branch, key=int)]
    return {key: _with_lists(value) for key, value in branch.items()}


def _at_batch(shapes: Mapping[str, Sequence[int]], job: Job) -> dict[str, tuple[int, ...]]:
    batch = job.batch or 1
    found = {n: (batch, *s[1:]) if tuple(s[:1]) == (1,) else tuple(s) for n, s in shapes.items()}
    if job.batch and all(shape[:1] != (batch,) for shape in found.values()):
        raise RejectedError("--batch needs an input whose leading size is 1. Use --shape alone.")
    return found


def _tensor(shape: tuple[int, ...], dtype: Any) -> Any:
    return (
        torch.rand(shape, dtype=dtype)
        if dtype.is_floating_point
        else torch.ones(shape, dtype=dtype)
    )
