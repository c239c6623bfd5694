"""Convert ONNX models to TFLite, with onnx2tf."""

import re
import tempfile
import traceback
from collections.abc import Mapping
from pathlib import Path

import onnx
import onnx2tf
import onnxsim

from .job import Job, Reply, UnsupportedError
from .quantize.tflite_network import TfliteNetwork, model_bytes, read_model


def convert(job: Job) -> Reply:
    """Convert the job's source to TFLite."""
    # onnx2tf overwrites its input, so it gets a copy.
    folder, model = Path(tempfile.mkdtemp()), onnx.load(job.source, format="protobuf")
    # onnx2tf would run onnxsim as a program, which is not on PATH.
    try:
        model, _ = onnxsim.simplify(model)
    except Exception:
        traceback.print_exc()
    onnx.save(model, folder / "model.onnx")
    stored = {tensor.name for tensor in model.graph.initializer}
    kept = [p.name for p in model.graph.input if p.name not in {*job.channels_last, *stored}]
    writers = _writers(model.graph)
    del model
    try:
        onnx2tf.convert(
            input_onnx_file_path=str(folder / "model.onnx"),
            output_folder_path=str(folder),
            keep_shape_absolutely_input_names=kept or None,
            not_use_onnxsim=True,
            verbosity="warn",
        )
    except Exception as error:
        if names := re.findall(r"'onnx_op': '(\w+)'|\bop=(\w+)", str(error)):
            raise UnsupportedError(*(a or b for a, b in names)) from error
        raise
    # For some operators onnx2tf writes a custom operator, which no runtime has.
    result = read_model((folder / "model_float32.tflite").read_bytes())
    if custom := [code.customCode.decode() for code in result.operatorCodes if code.customCode]:
        raise UnsupportedError(*(name.removeprefix("ONNX_").title() for name in custom))
    _restore_names(TfliteNetwork(result), writers)
    Path(job.output).write_bytes(model_bytes(result))
    return Reply({"onnx2tf": onnx2tf.__version__})


def _writers(graph: onnx.GraphProto) -> dict[str, str]:
    """Map each name that onnx2tf may start a tensor's name with to the node that it stands for."""
    found = {name: node.name or name for node in graph.node for name in node.output}
    for node in (node for node in graph.node if node.name):
        found[node.name] = node.name
        if node.input and node.input[0] in found:
            found[f"{node.name}_input"] = found[node.input[0]]
    return {_plain(name): writer for name, writer in found.items()}


def _restore_names(network: TfliteNetwork, writers: Mapping[str, str]) -> None:
    """Name each operator after its ONNX node. onnx2tf often names it after the next one."""

    def writer_of(name: str) -> str | None:
        parts = _plain(name).split("_")
        starts = ("_".join(parts[:count]) for count in range(len(parts), 0, -1))
        return next((writers[start] for start in starts if start in writers), None)

    taken = {*network.inputs, *network.outputs}
    for op in sorted(network.ops, key=lambda op: not op.has_weights):
        is_padding = op.kind.startswith("pad") and op.outputs[0].endswith("_padded")
        own = op.constants[:1] if op.has_weights or is_padding else ()
        name = next(filter(None, map(writer_of, (*own, *op.outputs[:1]))), None)
        if name is None or op.outputs[0] in network.outputs:
            continue
        free = (name, f"{name}_{op.type}", *(f"{name}_{op.type}_{n}" for n in range(1, 99)))
        if chosen := next((text for text in free if text not in taken), None):
            taken.add(chosen)
            network.tensor(op.outputs[0]).name = chosen.encode()


def _plain(name: str) -> str:
    """onnx2tf replaces some punctuation."""
    return re.sub(r"[\W_]+", "_", name).strip("_")
