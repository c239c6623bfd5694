"""Convert PyTorch models to ONNX, with PyTorch's own exporters."""

import ast
import contextlib
import re
import sys
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .job import LOGITS, Job, RejectedError, Reply, UnsupportedError, root_cause
from .pytorch_ports import Flattened
from .pytorch_sources import load, watch_reads

_OPSET = 18
_UNSUPPORTED = re.compile(
    r"No ONNX function found for <OpOverload\(op='([\w.]+)'|Exporting the operator '([\w:]+)'"
    r"|failed on an operator with unrecognized namespace ([\w:]+)"
)
_TRACED = (
    "torch.export could not export the model ({}), so it was traced. A branch or a loop that "
    "depends on data is then fixed as it ran."
)


def convert(job: Job) -> Reply:
    """Export the job's source to ONNX."""
    opened = watch_reads()
    flat = Flattened(load(job), job)
    with _evaluating(flat.model):
        outputs = list(_first_outputs(flat, job))
        reads = _source_files(opened) if job.kind in ("function", "pickle") else []
        tools, warnings = _export(flat, outputs, job)
    return Reply({"torch": torch.__version__, **tools}, list(flat.inputs), outputs, reads, warnings)


def run(job: Job) -> Reply:
    """Run the source on the samples."""
    flat, found = Flattened(load(job), job), {}
    with _evaluating(flat.model):
        for number, sample in enumerate(job.read_samples()):
            with _LogitRecorder() as recorder:
                found = flat.named_outputs(*(torch.from_numpy(sample[n]) for n in flat.inputs))
            for name, tensor in list(found.items()):
                if (logits := recorder.logits_for(tensor)) is not None:
                    found[name + LOGITS] = logits
            job.save_outputs(number, {name: t.detach().numpy() for name, t in found.items()})
    return Reply(outputs=list(found))


@contextlib.contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    """Put a model in eval mode for a block. An exported program rejects that: its mode is fixed."""
    modes = [(module, module.training) for module in model.modules() if hasattr(module, "training")]
    with contextlib.suppress(NotImplementedError, AttributeError):
        model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training


def _first_outputs(flat: Flattened, job: Job) -> dict[str, Any]:
    try:
        outputs = flat.named_outputs(*flat.inputs.values())
    except Exception as error:
        given = (f"{n} {'x'.join(map(str, t.shape))}" for n, t in flat.inputs.items())
        advice = (
            "Export it again at that shape" if job.kind == "pt2" else "Check --shape and --dtype"
        )
        raise RejectedError(
            f"it does not run on {', '.join(given)} ({root_cause(error)}). {advice}."
        ) from error
    if not outputs:
        raise RejectedError(
            "it returns no tensor. Return tensors, alone or in lists or dictionaries."
        )
    return outputs


def _export(flat: Flattened, outputs: Sequence[str], job: Job) -> tuple[dict[str, str], list[str]]:
    """Try the exporter that is built on torch.export, and then the older one that traces."""
    inputs, errors = tuple(flat.inputs.values()), []
    options = {"input_names": list(flat.inputs), "output_names": outputs, "opset_version": _OPSET}
    if job.kind != "torchscript":
        try:
            import onnxscript

            program = torch.onnx.export(flat, inputs, dynamo=True, **options)
            _name_by_module(program.model.graph)
            program.save(job.output)
            return {"onnxscript": onnxscript.__version__}, []
        except Exception as error:
            traceback.print_exc()
            errors.append(error)
    try:
        model = torch.jit.trace(flat, inputs, check_trace=False) if not errors else flat
        torch.onnx.export(model, inputs, job.output, dynamo=False, **options)
        return {}, [_TRACED.format(root_cause(error, 120)) for error in errors]
    except Exception as error:
        traceback.print_exc()
        errors.append(error)
    found = (_UNSUPPORTED.search(f"{error} {error.__cause__}") for error in errors)
    if match := next(filter(None, found), None):
        raise UnsupportedError(next(filter(None, match.groups())))
    raise errors[0]


def _name_by_module(graph: Any) -> None:
    """Name each node and its output as in `layer1.0.conv1.Conv`, and not `node_Conv_506`."""
    counts = Counter(value.name for value in (*graph.inputs, *graph.outputs))
    for node in graph:
        scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
        module = scopes[-2] if len(scopes) > 1 else ""
        # A convolution with a batch norm folded in has the norm's scope, and its own weight's name.
        weight = node.inputs[1].name if "Conv" in node.op_type and node.inputs[1] else ""
        if "batch_norm" in "".join(scopes[-1:]) and re.match(r"model\..+\.weight", weight):
            module = weight.rpartition(".weight")[0]
        name = f"{module.partition('.')[2]}.{node.op_type}".lstrip(".")
        counts[name] += 1
        node.name = name if counts[name] == 1 else f"{name}_{counts[name] - 1}"
        for position, value in enumerate(node.outputs):
            if value.name and not value.is_graph_output():
                value.name = f"{node.name}_output_{position}"


def _source_files(opened: set[str]) -> list[str]:
    """Return the files that were opened, with each compiled module replaced by its source."""
    modules = [vars(module) for module in list(sys.modules.values()) if hasattr(module, "__dict__")]
    sources = {module.get("__cached__"): module.get("__file__") for module in modules}
    paths = {sources.get(path) or path for path in list(opened)}
    return sorted(path for path in paths if Path(path).is_file())


class _LogitRecorder(TorchDispatchMode):  # type: ignore[misc]
    """Records the input of each softmax and sigmoid."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: list[tuple[Any, Any, Any]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket.__name__ in ("_softmax", "sigmoid") and result.is_contiguous():
            self._seen.append((args[0].clone(), result, result.clone()))
        return result

    def logits_for(self, output: Any) -> Any:
        """Return the logits of an output that is only a view of such a result, or None."""
        for given, result, original in self._seen:
            is_view = result.data_ptr() == output.data_ptr() and result.numel() == output.numel()
            if is_view and output.is_contiguous() and torch.equal(result, original):
                return given
        return None
