"""PyTorch to ONNX, by PyTorch's own exporters."""

import contextlib
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .job import LOGITS, Job, RefusedError, Reply, UnsupportedError, cause_of
from .pytorch_ports import Flattened
from .pytorch_sources import load, watch_reads

_OPSET = 18
_UNSUPPORTED = re.compile(
    r"No ONNX function found for <OpOverload\(op='([\w.]+)'|Exporting the operator '([\w:]+)'"
    r"|failed on an operator with unrecognized namespace ([\w:]+)"
)
_TRACED = (
    "torch.export could not take it ({}), so it was traced. A branch or a loop that depends on "
    "data is then fixed as it ran."
)


def convert(job: Job) -> Reply:
    """Write the job's output."""
    opened = watch_reads()
    flat = Flattened(load(job), job)
    with _evaluating(flat.model):
        outputs = list(_first_outputs(flat, job))
        reads = _own_files(opened) if job.kind in ("function", "pickle") else []
        tools, warnings = _export(flat, outputs, job)
    return Reply({"torch": torch.__version__, **tools}, list(flat.inputs), outputs, reads, warnings)


def run(job: Job) -> Reply:
    """Run the source on the samples."""
    flat, found = Flattened(load(job), job), {}
    with _evaluating(flat.model):
        for number, sample in enumerate(job.read_samples()):
            with _Squashings() as squashings:
                found = flat.named_outputs(*(torch.from_numpy(sample[n]) for n in flat.inputs))
            for name, tensor in list(found.items()):
                if (logits := squashings.behind(tensor)) is not None:
                    found[name + LOGITS] = logits
            job.save_outputs(number, {name: t.detach().numpy() for name, t in found.items()})
    return Reply(outputs=list(found))


@contextlib.contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    """An exported program has its mode built in, and refuses another."""
    modes = [(each, each.training) for each in model.modules() if hasattr(each, "training")]
    with contextlib.suppress(NotImplementedError, AttributeError):
        model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for each, training in modes:
            each.training = training


def _first_outputs(flat: Flattened, job: Job) -> dict[str, Any]:
    try:
        outputs = flat.named_outputs(*flat.inputs.values())
    except Exception as error:
        given = (f"{n} {'x'.join(map(str, t.shape))}" for n, t in flat.inputs.items())
        advice = (
            "Export it again at that shape" if job.kind == "pt2" else "Check --shape and --dtype"
        )
        raise RefusedError(
            f"it does not run on {', '.join(given)} ({cause_of(error)}). {advice}."
        ) from error
    if not outputs:
        raise RefusedError(
            "it returns no tensor. Return tensors, in lists or dictionaries at will."
        )
    return outputs


def _export(flat: Flattened, outputs: Sequence[str], job: Job) -> tuple[dict[str, str], list[str]]:
    """Try the exporter that is built on torch.export, and then the older one that traces."""
    inputs, errors = tuple(flat.inputs.values()), []
    options = {"input_names": list(flat.inputs), "output_names": outputs, "opset_version": _OPSET}
    if job.kind != "torchscript":
        try:
            import onnxscript

            torch.onnx.export(flat, inputs, dynamo=True, **options).save(job.output)
            return {"onnxscript": onnxscript.__version__}, []
        except Exception as error:
            traceback.print_exc()
            errors.append(error)
    try:
        model = torch.jit.trace(flat, inputs, check_trace=False) if not errors else flat
        torch.onnx.export(model, inputs, job.output, dynamo=False, **options)
        return {}, [_TRACED.format(cause_of(error, 120)) for error in errors]
    except Exception as error:
        traceback.print_exc()
        errors.append(error)
    found = (_UNSUPPORTED.search(f"{error} {error.__cause__}") for error in errors)
    if match := next(filter(None, found), None):
        raise UnsupportedError(next(filter(None, match.groups())))
    raise errors[0]


def _own_files(opened: set[str]) -> list[str]:
    """Name each module by its source, though it was read from its compiled copy."""
    modules = [vars(each) for each in list(sys.modules.values()) if hasattr(each, "__dict__")]
    sources = {each.get("__cached__"): each.get("__file__") for each in modules}
    paths = {sources.get(path) or path for path in list(opened)}
    return sorted(path for path in paths if Path(path).is_file())


class _Squashings(TorchDispatchMode):  # type: ignore[misc]
    """Notes what each softmax and sigmoid is given."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: list[tuple[Any, Any, Any]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket.__name__ in ("_softmax", "sigmoid") and result.is_contiguous():
            self._seen.append((args[0].clone(), result, result.clone()))
        return result

    def behind(self, output: Any) -> Any:
        """Return the logits of an output that is only a view of such a result, or None."""
        for given, result, as_it_was in self._seen:
            is_view = result.data_ptr() == output.data_ptr() and result.numel() == output.numel()
            if is_view and output.is_contiguous() and torch.equal(result, as_it_was):
                return given
        return None
