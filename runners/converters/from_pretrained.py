"""Export a folder of Transformers or timm weights to a folder of ONNX files."""

import contextlib
import json
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from .job import Job, RejectedError, Reply, UntrustedError, root_cause

_OPSET = 18
_TOKENIZER = "tokenizer.json"
_MIN_CHECKED_TOKENS, _CHECKED_TOKENS = 8, 32
#: Optimum's own limit of 1e-5 is under the rounding of an ordinary transformer.
_MAX_ERROR = 1e-3
#: Optimum's errors are absolute, and Whisper small's is 1.5e-3. So only a larger one is rejected.
_MAX_WARNED_ERROR = 1e-2
#: The least R2 between the export's logits and the source's, in float and in int4.
_MIN_R2 = {"fp32": 0.9999, "int4": 0.5}


def with_model_builder(job: Job) -> Reply:
    """Export a causal language model. If the builder does not know it, write nothing."""
    os.environ["HF_HUB_OFFLINE"] = "1"
    import onnxruntime_genai
    from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
    from onnxruntime_genai.models import builder

    precision, options = job.quantize or "fp32", ["hf_token=false", f"hf_remote={job.trust}"]
    arguments = None, job.source, job.output, precision, "cpu", tempfile.mkdtemp()
    try:
        with _guarding_code():
            builder.create_model(*arguments, **builder.parse_extra_options(*arguments, options))
        r2 = _logits_r2(job)
    except (NotImplementedError, InvalidArgument):  # its attention takes only some head sizes
        shutil.rmtree(job.output, ignore_errors=True)
        return Reply()
    if not r2 >= _MIN_R2[precision]:
        raise RejectedError(
            f"its {precision} export does not compute the same: the logits have an R2 of {r2:.4f} "
            "against those of Transformers. Export it yourself, and name that file."
        )
    # Transformers 5 saves its own idea of the tokenizer, which for SmolLM2 splits digits otherwise.
    if Path(job.source, _TOKENIZER).exists():
        shutil.copyfile(Path(job.source, _TOKENIZER), Path(job.output, _TOKENIZER))
    return Reply({"onnxruntime-genai": onnxruntime_genai.__version__} | _versions("transformers"))


def _logits_r2(job: Job) -> float:
    """Compare the export with its source on the first tokens of a sentence."""
    import onnxruntime
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    options = {"trust_remote_code": job.trust}
    text = "The quick brown fox jumps over the lazy dog, and then it runs back into the forest."
    ids = np.array([AutoTokenizer.from_pretrained(job.source, **options)(text).input_ids])
    ids = ids[:, :_CHECKED_TOKENS]
    if ids.size < _MIN_CHECKED_TOKENS:  # Transformers makes up an empty tokenizer if there is none
        Path(job.output, _TOKENIZER).unlink(missing_ok=True)
        ids = np.arange(1, _MIN_CHECKED_TOKENS + 1)[None]
    with torch.no_grad():
        model = AutoModelForCausalLM.from_pretrained(job.source, dtype=torch.float32, **options)
        expected = model(torch.from_numpy(ids)).logits.log_softmax(-1).numpy()
    del model
    settings = json.loads(Path(job.output, "genai_config.json").read_bytes())["model"]["decoder"]
    session = onnxruntime.InferenceSession(str(Path(job.output, settings["filename"])))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    feeds["position_ids"] = np.arange(ids.size).reshape(ids.shape)
    for port in session.get_inputs():
        if port.name not in feeds:
            sizes = {"batch_size": 1, "kv_cache_dim": settings["head_size"]}
            shape = [dim if isinstance(dim, int) else sizes.get(dim, 0) for dim in port.shape]
            feeds[port.name] = np.zeros(shape, np.float32)
    logits = session.run(["logits"], {p.name: feeds[p.name] for p in session.get_inputs()})[0]
    found = torch.from_numpy(logits).log_softmax(-1).numpy()
    return float(1 - np.mean((found - expected) ** 2) / expected.var())


def with_optimum(job: Job) -> Reply:
    """Export any other model. Its exporter runs the result against the source."""
    os.environ["HF_HUB_OFFLINE"] = "1"
    config = json.loads(Path(job.source, "config.json").read_bytes())
    if "pretrained_cfg" in config or "architecture" in config:
        return _with_timm(job)
    from optimum.exporters.onnx import main_export

    with _guarding_code(), _validation_warnings() as warnings:
        main_export(
            job.source,
            job.output,
            task=_task(config),
            opset=_OPSET,
            atol=_MAX_ERROR,
            library_name="transformers",
            trust_remote_code=job.trust,
        )
    for warning in warnings:
        errors = [
            float(error) for error in re.findall(r"max diff = (nan|inf|[\d.e+-]*\d)", warning)
        ]
        if not (errors and all(error <= _MAX_WARNED_ERROR for error in errors)):
            raise RejectedError(
                f"its export does not compute the same. Export it yourself, and name that file. "
                f"{warning.replace('The ONNX export succeeded with the warning: ', '')}"
            )
    output = Path(job.output)
    if (output / "decoder_model_merged.onnx").exists():
        for name in ("decoder_model", "decoder_with_past_model"):
            for file in output.glob(f"{name}.onnx*"):
                file.unlink()
    elif (output / "model.onnx").exists():
        _fix_image_size(output / "model.onnx", config)
    return Reply(_versions("optimum-onnx", "transformers", "torch"), warnings=warnings)


def _with_timm(job: Job) -> Reply:
    import timm
    from timm.utils.onnx import onnx_export

    model = timm.create_model(f"local-dir:{job.source}", pretrained=True, exportable=True)
    Path(job.output).mkdir()
    size, path = model.pretrained_cfg["input_size"], str(Path(job.output, "model.onnx"))
    onnx_export(model, path, batch_size=2, input_size=size, opset=_OPSET, check_forward=True)
    return Reply(_versions("timm", "torch"))


def _task(config: Mapping[str, Any]) -> str:
    """Return Optimum's name for what a model does. It asks the Hub, unless it is told."""
    import transformers
    from optimum.exporters.tasks import TasksManager

    name = next(iter(config.get("architectures") or ()), "")
    if name.endswith(("ForCausalLM", "LMHeadModel")):
        return "text-generation-with-past"
    if not hasattr(transformers, name):
        return "feature-extraction"
    task = str(TasksManager.infer_task_from_model(getattr(transformers, name)))
    generates = config.get("is_encoder_decoder") and hasattr(
        getattr(transformers, name), "generate"
    )
    return f"{task}-with-past" if generates else task


def _fix_image_size(path: Path, config: Mapping[str, Any]) -> None:
    """Store the size of image that the model was made for. Optimum leaves every dimension open."""
    import onnx

    settings = path.with_name("preprocessor_config.json")
    processor = json.loads(settings.read_bytes()) if settings.exists() else {}
    cropped = processor.get("crop_size") if processor.get("do_center_crop", True) else None
    size = cropped or processor.get("size") or config.get("image_size")
    if isinstance(size, int):
        size = {"shortest_edge": size}
    if not isinstance(size, dict):
        return
    sizes = {side: size.get(side, size.get("shortest_edge")) for side in ("height", "width")}
    sizes["num_channels"] = config.get("num_channels", 3)
    model = onnx.load(path, load_external_data=False)
    for port in model.graph.input:
        for dim in port.type.tensor_type.shape.dim:
            dim_size = sizes.get(dim.dim_param)
            if isinstance(dim_size, int):
                dim.dim_value = dim_size
    onnx.save(model, path)


@contextlib.contextmanager
def _guarding_code() -> Iterator[None]:
    """Tell a model that needs its repository's own code from any other failure."""
    try:
        yield
    except ValueError as error:
        if "trust_remote_code" in f"{error} {root_cause(error, 2000)}":
            raise UntrustedError("needs code from its repository") from error
        raise


@contextlib.contextmanager
def _validation_warnings() -> Iterator[list[str]]:
    """Collect Optimum's report of an export whose outputs differ, which it only logs."""
    found: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            text = record.getMessage()
            if "ONNX export succeeded with the warning" in text or "validation failed" in text:
                found.append(
                    "Optimum: " + " ".join(text.partition("The exported model")[0].split())
                )

    handler = Collector()
    logging.getLogger("optimum").addHandler(handler)
    try:
        yield found
    finally:
        logging.getLogger("optimum").removeHandler(handler)


def _versions(*packages: str) -> dict[str, str]:
    return {package: metadata.version(package) for package in packages}
