"""Load a Keras file, a SavedModel or a frozen graph as a function of named tensors."""

import importlib
import json
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from .job import Job, RejectedError, UntrustedError, root_cause

_LAYERS_WITH_CODE = {
    *("Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper"),
    *("DropoutWrapper", "ResidualWrapper"),  # they store bytecode
}
_TRUSTED_MODULES = ("builtins", "keras", "tensorflow", "tf_keras")
_UNSAFE_FUNCTIONS = re.compile(
    r"\b(io|raw_ops|data|debugging|distribute|summary|utils)\.|py_func|print|load|save|file", re.I
)
_UNSAFE_OPERATORS = {
    *("DebugIdentityV2", "DebugIdentityV3", "EagerPyFunc", "ImmutableConst", "MatchingFiles"),
    *("PrintV2", "PyFunc", "PyFuncStateless", "ReadFile", "WriteFile"),
}


@dataclass(frozen=True)
class Source:
    """A loaded model."""

    #: Takes a tensor for each input, and returns the outputs by name.
    call: Callable[..., dict[str, Any]]
    inputs: Mapping[str, Any]
    #: The object that holds the model's variables.
    owner: Any
    tools: Mapping[str, str] = field(default_factory=dict)


def load(job: Job) -> Source:
    """Load the job's source."""
    return {"keras": _keras, "saved_model": _saved_model, "graph_def": _frozen_graph}[job.kind](job)


def _keras(job: Job) -> Source:
    version, config, suffix = _keras_header(job.source)
    if not job.trust and (found := next(_code_in(config), None)):
        raise UntrustedError(f"has {found}, which runs its own code")
    # Keras 3 reads most files of Keras 2, and before TensorFlow 2.16 `keras` is Keras 2.
    is_old = not version.startswith("3") and find_spec("tf_keras")
    keras = importlib.import_module("tf_keras" if is_old else "keras")
    path = Path(job.source)
    if path.suffix != suffix:  # Keras goes by the extension
        path = Path(job.output).with_name(f"source{suffix}")
        path.write_bytes(Path(job.source).read_bytes())
    try:
        options = (
            {"safe_mode": not job.trust} if suffix == ".keras" or keras.__version__ >= "3" else {}
        )
        model = keras.models.load_model(str(path), compile=False, **options)
    except (TypeError, ValueError) as error:
        raise RejectedError(
            f"Keras cannot load it ({root_cause(error)}). If it has layers of your own, save it "
            'with model.export("folder"), and convert that.'
        ) from error
    finally:
        if path != Path(job.source):
            path.unlink()

    for layer in model._flatten_layers() if job.unroll else ():
        if hasattr(layer, "unroll"):
            layer.unroll = True

    tensors = getattr(model, "inputs", None)
    if tensors:
        specs = {t.name.split(":")[0]: tf.TensorSpec(t.shape, t.dtype) for t in tensors}
    else:  # a subclass, or a Sequential that was never built
        names = list(job.shapes) or [""]
        specs = {n or "input": tf.TensorSpec(None, job.dtypes.get(n, "float32")) for n in names}

    def call(*inputs: Any) -> dict[str, Any]:
        structure = getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", None))
        if tf.nest.is_nested(structure):
            given = tf.nest.pack_sequence_as(structure, inputs)
        else:
            given = inputs[0] if len(inputs) == 1 else list(inputs)
        outputs = model(given, training=False)
        if isinstance(outputs, Mapping) and not any(map(tf.nest.is_nested, outputs.values())):
            return dict(outputs)
        flat, names = tf.nest.flatten(outputs), getattr(model, "output_names", None) or ()
        if len(set(names)) != len(flat):
            names = [f"output_{n}" for n in range(len(flat))] if flat[1:] else ["output"]
        return dict(zip(names, flat, strict=True))

    variables = [v if isinstance(v, tf.Variable) else v.value for v in model.variables]
    return Source(call, specs, variables, {keras.__name__: keras.__version__})


def _keras_header(path: str) -> tuple[str, Any, str]:
    """Return the version of Keras that wrote a file, its layers, and its proper extension."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            version = json.loads(archive.read("metadata.json")).get("keras_version", "3")
            return version, json.loads(archive.read("config.json")), ".keras"
    import h5py

    try:
        with h5py.File(path, "r") as file:
            version, config = file.attrs.get("keras_version", "2"), file.attrs.get("model_config")
    except OSError as error:
        raise RejectedError("it is a damaged HDF5 file. Download or save it again.") from error
    if config is None:
        raise RejectedError(
            'it holds weights and no model. Load them into one, and call model.save("m.keras").'
        )
    return version.decode() if isinstance(version, bytes) else version, json.loads(config), ".h5"


def _code_in(config: Any) -> Iterator[str]:
    """Name each part of a model's description that does more than compute."""
    if isinstance(config, dict):
        kind, module, function = (config.get(key) for key in ("class_name", "module", "function"))
        if str(kind) in _LAYERS_WITH_CODE:
            yield f"a {str(kind).replace('__lambda__', 'Lambda')} layer"
        if isinstance(module, str) and module.partition(".")[0] not in _TRUSTED_MODULES:
            yield f"a part from the module {module}"
        if isinstance(function, str) and _UNSAFE_FUNCTIONS.search(function):
            yield f"a layer that calls {function}"
        if str(config.get("op")) in _UNSAFE_OPERATORS:
            yield f"the operator {config['op']}"
        config = list(config.values())
    for item in config if isinstance(config, list) else ():
        yield from _code_in(item)


def _saved_model(job: Job) -> Source:
    stored = saved_model_pb2.SavedModel.FromString(Path(job.source, "saved_model.pb").read_bytes())
    for graph in stored.meta_graphs:
        _require_trust(graph.graph_def, job)
    loaded = tf.saved_model.load(job.source, ["serve"] if len(stored.meta_graphs) > 1 else None)
    names = list(loaded.signatures)
    if not names:
        raise RejectedError("it has no signature. Pass signatures= to tf.saved_model.save.")
    name = job.signature or ("serving_default" if "serving_default" in names else names[0])
    if name not in names:
        raise RejectedError(f'it has no signature "{name}". --signature takes {", ".join(names)}.')
    function = loaded.signatures[name]
    specs = dict(sorted(function.structured_input_signature[1].items()))
    return Source(lambda *x: function(**dict(zip(specs, x, strict=True))), specs, loaded)


def _frozen_graph(job: Job) -> Source:
    from google.protobuf.message import DecodeError

    try:
        graph = tf.compat.v1.GraphDef.FromString(Path(job.source).read_bytes())
    except DecodeError as error:
        raise RejectedError("it is a damaged graph. Download or save it again.") from error
    _require_trust(graph, job)
    if any(node.op in ("VariableV2", "Variable", "VarHandleOp") for node in graph.node):
        raise RejectedError("it has variables, so its weights are elsewhere. Freeze it first.")
    used = {name.lstrip("^").split(":")[0] for node in graph.node for name in node.input}
    placeholders = [
        node.name for node in graph.node if node.op == "Placeholder" and node.name in used
    ]
    idle = ("Assert", "Const", "NoOp", "Placeholder")
    ends = [node.name for node in graph.node if node.name not in used and node.op not in idle]
    if not job.output_nodes and len(ends) != 1:
        raise RejectedError(f"name its outputs with --outputs. It ends in {', '.join(ends[:12])}.")
    inputs, outputs = job.input_nodes or placeholders, job.output_nodes or ends
    whole = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph, name=""), [])

    def tensor(name: str, flag: str, likely: list[str]) -> Any:
        try:
            return whole.graph.get_tensor_by_name(name if ":" in name else f"{name}:0")
        except (KeyError, ValueError) as error:
            hint = ", ".join(likely[:12])
            raise RejectedError(f'{flag}: it has no node "{name}". Try {hint}.') from error

    fed = {name.removesuffix(":0"): tensor(name, "--inputs", placeholders) for name in inputs}
    fetched = {name.removesuffix(":0"): tensor(name, "--outputs", ends) for name in outputs}
    function = whole.prune(list(fed.values()), fetched)
    specs = {name: tf.TensorSpec(t.shape, t.dtype) for name, t in fed.items()}
    return Source(function, specs, [])


def _require_trust(graph: Any, job: Job) -> None:
    nodes = [*graph.node, *(n for function in graph.library.function for n in function.node_def)]
    found = sorted(_UNSAFE_OPERATORS.intersection(node.op for node in nodes))
    if found and not job.trust:
        raise UntrustedError(f"has the operator {found[0]}, which reaches outside the model")
