"""The operators of `ai.onnx.ml`: their output types, and the weights in their attributes.

ONNX's shape inference has no rule for several of them, so the shapes here are onnxruntime's.

The weights become inputs as the graph is read. They are then counted, compressed and searched for
zeros like those of any other layer. A copy is written from the file, so it keeps the attributes.
"""

import math
from collections.abc import Callable, Sequence

from onnx.onnx_ml_pb2 import AttributeProto, GraphProto, NodeProto, TensorProto

from profiler_cli.graph.formats.onnx.inference import Inferred
from profiler_cli.graph.formats.onnx.protos import DTYPES, TensorType, all_graphs, as_text
from profiler_cli.graph.formats.onnx.values import Value
from profiler_cli.graph.ir.model import ML, OperandError, OperatorRules

#: The attributes that hold fitted values. Labels, keys and the wiring of trees are indices.
_WEIGHTS = {
    "Imputer": ("imputed_value_floats", "imputed_value_int64s"),
    "LabelEncoder": ("values_floats", "values_int64s", "values_tensor"),
    "LinearClassifier": ("coefficients", "intercepts"),
    "LinearRegressor": ("coefficients", "intercepts"),
    "SVMClassifier": ("coefficients", "support_vectors", "rho", "prob_a", "prob_b"),
    "SVMRegressor": ("coefficients", "support_vectors", "rho"),
    "Scaler": ("offset", "scale"),
    "TreeEnsemble": ("nodes_splits", "leaf_weights", "membership_values"),
    "TreeEnsembleClassifier": ("nodes_values", "class_weights", "base_values"),
    "TreeEnsembleRegressor": ("nodes_values", "target_weights", "base_values"),
}
_FLOAT = "float32"


def lift_weights(main: GraphProto) -> None:
    """Make each attribute that holds weights a further input of its node, as other weights are."""
    for graph in all_graphs(main):
        for node in graph.node:
            if node.domain != ML or len(node.input) != 1 or not node.output:
                continue
            attributes = {attribute.name: attribute for attribute in node.attribute}
            for name in _WEIGHTS.get(node.op_type, ()):
                tensor = _as_tensor(attributes.get(f"{name}_as_tensor") or attributes.get(name))
                if tensor is None:
                    node.input.append("")
                else:
                    tensor.name = f"{as_text(node.output[0])}:{name}"
                    graph.initializer.append(tensor)
                    node.input.append(tensor.name)


def _as_tensor(attribute: AttributeProto | None) -> TensorProto | None:
    if attribute is None:
        return None
    if attribute.HasField("t"):
        return None if attribute.t.data_type == TensorProto.STRING else attribute.t
    if floats := attribute.floats:
        return TensorProto(data_type=TensorProto.FLOAT, dims=[len(floats)], float_data=floats)
    if ints := attribute.ints:
        return TensorProto(data_type=TensorProto.INT64, dims=[len(ints)], int64_data=ints)
    return None


class _TypedNode:
    """A node with the types of its inputs."""

    def __init__(self, proto: NodeProto, inputs: Sequence[Value | None]) -> None:
        self.inputs = [value.type for value in inputs if value]
        self.input = self.inputs[0]
        self._attributes = {attribute.name: attribute for attribute in proto.attribute}

    def __getitem__(self, name: str) -> AttributeProto:
        return self._attributes.get(name) or AttributeProto()

    def count(self, *names: str) -> int:
        """Return the items in whichever of some lists is given."""
        return sum(
            len(a.floats) + len(a.ints) + len(a.strings) for a in map(self.__getitem__, names)
        )

    @property
    def rows(self) -> int | None:
        """The items of the batch. A vector is one item."""
        shape = self.input.shape
        return None if shape is None else shape[0] if len(shape) > 1 else 1

    @property
    def features(self) -> int | None:
        """The length of a row."""
        return self.input.shape[-1] if self.input.shape else None

    def require_features(self, values: int, vectors: int = 1) -> None:
        """Reject rows whose length differs from that of the weight vectors."""
        if self.features is not None and self.features * vectors != values:
            raise OperandError(f"its weights are for rows of {values // max(vectors, 1):,}")

    def require_split_features(self) -> None:
        """Reject rows that lack a feature on which a tree splits."""
        needed = max(self["nodes_featureids"].ints, default=-1) + 1
        if self.features is not None and self.features < needed:
            raise OperandError(f"its trees are for rows of at least {needed:,}")

    @property
    def classes(self) -> int:
        """The number of class labels."""
        return self.count("classlabels_ints", "classlabels_int64s", "classlabels_strings")

    def classified(self, scores: int) -> list[TensorType]:
        """Return the types of a label and of so many scores for each row."""
        dtype = "string" if self.count("classlabels_strings") else "int64"
        return [TensorType(dtype, (self.rows,)), TensorType(_FLOAT, (self.rows, scores))]


_RULES = OperatorRules[Callable[[_TypedNode], list[TensorType]]]()


def infer_classical(proto: NodeProto, inputs: Sequence[Value | None]) -> Inferred | None:
    """Return the output types of an operator of `ai.onnx.ml`, or None for an unknown one."""
    if (ML, proto.op_type) not in _RULES:
        return None
    unknown = (TensorType(),) * len(proto.output)
    try:
        types = _RULES[ML, proto.op_type](_TypedNode(proto, inputs))
    except OperandError as error:
        return Inferred(unknown, str(error))
    return Inferred((*types, *unknown)[: len(unknown)])


@_RULES.add(ml="Binarizer Imputer")
def _same_as_input(op: _TypedNode) -> list[TensorType]:
    return [TensorType(op.input.dtype, op.input.shape)]


@_RULES.add(ml="Normalizer Scaler")
def _as_floats(op: _TypedNode) -> list[TensorType]:
    if op.count("scale") > 1:
        op.require_features(op.count("scale"))
    return [TensorType(_FLOAT, op.input.shape)]


@_RULES.add(ml="ZipMap")
def _map_for_each_row(op: _TypedNode) -> list[TensorType]:
    """A list of maps with the same keys is described by its values, as the runner returns it."""
    op.require_features(op.classes)
    return [TensorType(_FLOAT, (op.rows, op.classes))]


@_RULES.add(ml="CategoryMapper LabelEncoder")
def _looked_up(op: _TypedNode) -> list[TensorType]:
    lists = {"values_floats": _FLOAT, "values_int64s": "int64", "values_strings": "string"}
    dtype = next((dtype for name, dtype in lists.items() if op.count(name)), None)
    dtype = dtype or DTYPES.get(op["values_tensor"].t.data_type)
    # With no list of values, the node maps strings to integers, and integers to strings.
    dtype = dtype or ("int64" if op.input.dtype == "string" else "string")
    return [TensorType(dtype, op.input.shape)]


@_RULES.add(ml="OneHotEncoder")
def _one_hot(op: _TypedNode) -> list[TensorType]:
    shape, categories = op.input.shape, op.count("cats_int64s", "cats_strings")
    return [TensorType(_FLOAT, None if shape is None else (*shape, categories))]


@_RULES.add(ml="ArrayFeatureExtractor")
def _picked(op: _TypedNode) -> list[TensorType]:
    shape, indices = op.input.shape, op.inputs[1].shape
    if shape is None:
        return [TensorType(op.input.dtype)]
    count = None if indices is None or None in indices else math.prod(n or 0 for n in indices)
    return [TensorType(op.input.dtype, (*(shape[:-1] or (1,)), count))]


@_RULES.add(ml="FeatureVectorizer")
def _joined(op: _TypedNode) -> list[TensorType]:
    return [TensorType(_FLOAT, (op.rows, sum(op["inputdimensions"].ints)))]


@_RULES.add(ml="DictVectorizer")
def _by_vocabulary(op: _TypedNode) -> list[TensorType]:
    """The type is that of the map's values, which the graph does not keep."""
    return [TensorType(None, (1, op.count("int64_vocabulary", "string_vocabulary")))]


@_RULES.add(ml="CastMap")
def _values_of_map(op: _TypedNode) -> list[TensorType]:
    dtype = {b"TO_STRING": "string", b"TO_INT64": "int64"}.get(op["cast_to"].s, _FLOAT)
    width = (op["max_map"].i or 1) if op["map_form"].s == b"SPARSE" else None
    return [TensorType(dtype, (1, width))]


@_RULES.add(ml="LinearClassifier")
def _linear_scores(op: _TypedNode) -> list[TensorType]:
    """With one vector for two classes, the second score is made from the first."""
    vectors = op.count("intercepts") or op.classes
    op.require_features(op.count("coefficients"), vectors)
    return op.classified(2 if (vectors, op.classes) == (1, 2) else vectors)


@_RULES.add(ml="LinearRegressor")
def _linear_targets(op: _TypedNode) -> list[TensorType]:
    targets = op["targets"].i or 1
    op.require_features(op.count("coefficients"), targets)
    return [TensorType(_FLOAT, (op.rows, targets))]


@_RULES.add(ml="SVMClassifier")
def _svm_scores(op: _TypedNode) -> list[TensorType]:
    """Without probabilities, support vectors give a score for each pair of classes."""
    vectors, classes = sum(op["vectors_per_class"].ints), op.classes
    values = op.count("support_vectors" if vectors else "coefficients")
    op.require_features(values, vectors or classes)
    is_by_pair = vectors and not op.count("prob_a")
    return op.classified(max(2, math.comb(classes, 2)) if is_by_pair else classes)


@_RULES.add(ml="SVMRegressor")
def _svm_target(op: _TypedNode) -> list[TensorType]:
    vectors = op["n_supports"].i
    op.require_features(op.count("support_vectors" if vectors else "coefficients"), vectors or 1)
    return [TensorType(_FLOAT, (op.rows, 1))]


@_RULES.add(ml="TreeEnsembleClassifier")
def _tree_scores(op: _TypedNode) -> list[TensorType]:
    op.require_split_features()
    return op.classified(op.classes)


@_RULES.add(ml="TreeEnsembleRegressor")
def _tree_targets(op: _TypedNode) -> list[TensorType]:
    op.require_split_features()
    return [TensorType(_FLOAT, (op.rows, op["n_targets"].i or 1))]


@_RULES.add(ml="TreeEnsemble")
def _tree_targets_as_input(op: _TypedNode) -> list[TensorType]:
    return [TensorType(op.input.dtype, _tree_targets(op)[0].shape)]
