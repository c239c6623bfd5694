"""Convert ONNX models to TFLite, with onnx2tf."""

import re
import shutil
import tempfile
import traceback
from pathlib import Path

import onnx
import onnx2tf
import onnxsim
from ai_edge_litert import schema_py_generated as schema

from .job import Job, Reply, UnsupportedError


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
    result = schema.Model.GetRootAs((folder / "model_float32.tflite").read_bytes())
    codes = (result.OperatorCodes(n).CustomCode() for n in range(result.OperatorCodesLength()))
    if custom := [code.decode().removeprefix("ONNX_").title() for code in codes if code]:
        raise UnsupportedError(*custom)
    shutil.move(folder / "model_float32.tflite", job.output)
    return Reply({"onnx2tf": onnx2tf.__version__})
