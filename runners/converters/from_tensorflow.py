"""Convert Keras, SavedModel and frozen graphs: to TFLite with TensorFlow, to ONNX with tf2onnx."""

import re
import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from .job import LOGITS, Job, RejectedError, Reply, UnsupportedError
from .tensorflow_sources import Source, load

_KEEPING_ORDER = ("Cast", "ExpandDims", "Identity", "Reshape", "Squeeze")


def convert(job: Job) -> Reply:
    """Convert the job's source to TFLite or ONNX."""
    source = load(job)
    specs = [_spec(job, source, name) for name in source.inputs]
    outputs: list[str] = []

    @tf.function(input_signature=specs, autograph=False)  # type: ignore[untyped-decorator]
    def function(*inputs: Any) -> dict[str, Any]:
        found = source.call(*inputs)
        outputs[:] = found
        return found

    has_state = _has_state(function.get_concrete_function())
    if has_state and job.to != "tflite":
        raise RejectedError(
            "it keeps a state between calls, which ONNX cannot. Use TFLite, or make the state an "
            "input and an output."
        )
    tools = {"tensorflow": tf.__version__, **source.tools}
    if job.to == "tflite":
        Path(job.output).write_bytes(_to_tflite(function, source, has_state))
    else:
        from . import to_onnx

        tools |= to_onnx.write_function(function, specs, outputs, job.output)
    return Reply(tools, list(source.inputs), outputs)


def run(job: Job) -> Reply:
    """Run the source on the samples."""
    source, names = load(job), []
    for number, sample in enumerate(job.read_samples()):
        inputs = [tf.constant(sample[name], spec.dtype) for name, spec in source.inputs.items()]
        if number == 0:
            concrete = tf.function(source.call, autograph=False).get_concrete_function(*inputs)
            states = concrete.variables if _has_state(concrete) else ()
            initial = [variable.numpy() for variable in states]
            function = concrete if states else _with_logits(concrete)
        for variable, value in zip(states, initial, strict=True):
            variable.assign(value)
        found = function(*inputs)
        names = list(found)
        job.save_outputs(number, {name: tensor.numpy() for name, tensor in found.items()})
    return Reply(outputs=names)


def _spec(job: Job, source: Source, name: str) -> Any:
    """Return an input's spec with the user's sizes. For TFLite, an unset batch becomes 1."""
    declared, given = source.inputs[name].shape, job.input_shape(name, list(source.inputs))
    shown = "x".join(str(size or "N") for size in declared) if declared.rank else "1x..."
    if given is not None and not declared.is_compatible_with(given):
        raise RejectedError(f'--shape does not suit its input "{name}", which takes {shown}.')
    shape = (
        list(declared if given is None else given) if given or declared.rank is not None else None
    )
    if shape and declared.rank and declared[0] is None and shape[0] in (None, 1):
        shape[0] = job.batch or shape[0] or (1 if job.to == "tflite" else None)
    elif shape and job.batch not in (None, shape[0]):
        raise RejectedError(f'--batch does not suit its input "{name}", which takes {shown}.')
    if shape is None or None in shape[1:]:
        pattern = re.sub("^N", "1", shown)
        raise RejectedError(f'its input "{name}" has no fixed shape. Add --shape {name}={pattern}.')
    return tf.TensorSpec(shape, source.inputs[name].dtype, re.sub(r"\W", "_", name))


def _has_state(concrete: Any) -> bool:
    """Return whether a function assigns to a variable, as a stateful recurrent layer does."""
    graph = concrete.graph.as_graph_def()
    nodes = (*graph.node, *(node for each in graph.library.function for node in each.node_def))
    return any(node.op.startswith("Assign") and "Variable" in node.op for node in nodes)


def _to_tflite(function: Any, source: Source, has_state: bool) -> bytes:
    from tensorflow.lite.python.convert_phase import ConverterError

    module = tf.Module()
    module.owner, module.function = source.owner, function
    concrete = function.get_concrete_function()
    if has_state:  # only the converter of SavedModels keeps variables
        module.states, folder = list(concrete.variables), tempfile.mkdtemp()
        tf.saved_model.save(module, folder, signatures=concrete)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
    else:
        converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], module)
    try:
        return bytes(converter.convert())
    except ConverterError as error:
        if names := re.findall(r"'tf\.(\w+)' op is neither a custom op nor a flex op", str(error)):
            raise UnsupportedError(*names) from error
        if cause := re.search(r"error: (?!loc\()(.+)", str(error)):
            raise RuntimeError(cause[1]) from None
        raise


def _with_logits(concrete: Any) -> Any:
    """Return a function that also outputs the input of each final softmax or sigmoid."""
    frozen = convert_variables_to_constants_v2(concrete, lower_control_flow=False)
    wanted = dict(zip(sorted(concrete.structured_outputs), frozen.outputs, strict=True))
    for name, tensor in list(wanted.items()):
        while tensor.op.type in _KEEPING_ORDER:
            tensor = tensor.op.inputs[0]
        if tensor.op.type in ("Sigmoid", "Softmax"):
            wanted[name + LOGITS] = tensor.op.inputs[0]
    return frozen.prune(frozen.inputs, wanted)
