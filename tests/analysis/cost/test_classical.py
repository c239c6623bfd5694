"""The operators of ai.onnx.ml. Output shapes and types are held to those of a real run."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from profiler_cli.analysis.cost.rules import RULES
from tests.support.command import QUICK, refusal, results
from tests.support.onnx_models import inspected

ML = "ai.onnx.ml"


def floats(count):
    return [0.5 + n for n in range(count)]


def node(op, inputs="x", outputs="y", **attributes):
    return helper.make_node(op, inputs.split(), outputs.split(), domain=ML, **attributes)


def save(*nodes, shape=(5, 4), dtype=TensorProto.FLOAT, kind=None, weights=()):
    opset = 5 if nodes[0].op_type == "TreeEnsemble" else 4
    x = helper.make_value_info("x", kind or helper.make_tensor_type_proto(dtype, shape))
    outputs = list(map(helper.make_empty_tensor_value_info, nodes[-1].output))
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(ML, opset)]
    graph = helper.make_graph(nodes, "test", [x], outputs, weights)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), "model.onnx")
    return Path("model.onnx")


def linear(op="LinearClassifier", vectors=3, outputs="label y", inputs="x", **attributes):
    weights = {"coefficients": floats(4 * vectors), "intercepts": floats(vectors)}
    return node(op, inputs, outputs, **weights, **attributes)


def svc(classes, **attributes):
    """Two support vectors for each class."""
    return node(
        "SVMClassifier", outputs="label y", classlabels_ints=range(classes), kernel_type="RBF",
        kernel_params=[1.0, 0.0, 3.0], vectors_per_class=[2] * classes,
        support_vectors=floats(8 * classes), coefficients=floats(2 * classes * (classes - 1)),
        rho=floats(classes * (classes - 1) // 2), **attributes,
    )  # fmt: skip


def tree(op, kind, outputs, true_ids=(1, 0, 3, 0, 0), **attributes):
    """One tree with a leaf after one comparison, and two after two."""
    if "nodes_values_as_tensor" not in attributes:
        attributes["nodes_values"] = floats(5)
    leaves = {"treeids": [0] * 3, "nodeids": [1, 3, 4], "ids": [0] * 3, "weights": floats(3)}
    return node(
        op, outputs=outputs, nodes_treeids=[0] * 5, nodes_nodeids=range(5),
        nodes_featureids=[0, 0, 3, 0, 0], nodes_truenodeids=true_ids,
        nodes_falsenodeids=[2, 0, 4, 0, 0],
        nodes_modes=["BRANCH_LEQ", "LEAF", "BRANCH_LEQ", "LEAF", "LEAF"],
        **{f"{kind}_{name}": value for name, value in leaves.items()},
        **attributes,
    )  # fmt: skip


def tensor(values, dtype=np.float32):
    return numpy_helper.from_array(np.array(values, dtype))


TWO_STUMPS = node(
    "TreeEnsemble", n_targets=2, tree_roots=[0, 1], nodes_featureids=[0, 1],
    nodes_modes=tensor([0, 0], np.uint8), nodes_splits=tensor(floats(2)),
    nodes_truenodeids=[0, 2], nodes_trueleafs=[1, 1], nodes_falsenodeids=[1, 3],
    nodes_falseleafs=[1, 1], leaf_targetids=[0, 0, 1, 1], leaf_weights=tensor(floats(4)),
)  # fmt: skip
#: Each node, with its parameters and its MACs for one row of 4.
CASES = [
    (linear(classlabels_ints=[0, 1, 2]), 15, 12),
    (linear(vectors=1, classlabels_ints=[0, 1]), 5, 4),
    (linear(classlabels_strings=["a", "b", "c"]), 15, 12),
    (linear("LinearRegressor", 2, "y", targets=2), 10, 8),
    (svc(2), 16 + 4 + 1, 16 + 4),
    (svc(4), 32 + 24 + 6, 32 + 24),
    (svc(4, prob_a=floats(6), prob_b=floats(6)), 32 + 24 + 18, 32 + 24),
    (node("SVMClassifier", "x", "label y", classlabels_ints=[0, 1, 2], coefficients=floats(12),
          rho=[1.0], kernel_params=floats(3)), 13, 12),
    (node("SVMRegressor", n_supports=3, support_vectors=floats(12), coefficients=floats(3),
          rho=[1.0], kernel_params=floats(3)), 16, 15),
    (tree("TreeEnsembleClassifier", "class", "label y", classlabels_int64s=[0, 1]), 8, 0),
    (tree("TreeEnsembleRegressor", "target", "y", n_targets=1, base_values=[1.0]), 9, 0),
    (tree("TreeEnsembleRegressor", "target", "y", n_targets=1,
          nodes_values_as_tensor=tensor(floats(5))), 8, 0),
    (TWO_STUMPS, 6, 0),
    (node("Scaler", offset=floats(4), scale=floats(4)), 8, 0),
    (node("Imputer", imputed_value_floats=floats(4)), 4, 0),
    (node("Normalizer", norm="L2"), 0, 0),
    (node("Binarizer"), 0, 0),
    (node("OneHotEncoder", cats_int64s=[0, 1, 2]), 0, 0),
    (node("LabelEncoder", keys_floats=floats(3), values_int64s=[1, 2, 3]), 3, 0),
    (node("LabelEncoder", keys_floats=floats(2), values_strings=["a", "b"]), 0, 0),
    (node("FeatureVectorizer", "x x", inputdimensions=[4, 4]), 0, 0),
    (node("ZipMap", classlabels_int64s=range(4)), 0, 0),
]  # fmt: skip


def real_outputs(path, x):
    outputs = onnxruntime.InferenceSession(path).run(None, {"x": x})
    arrays = (
        np.array([list(row.values()) for row in each], np.float32)
        if isinstance(each, list)
        else each
        for each in outputs
    )
    return [(a.shape, "string" if a.dtype == object else a.dtype.name) for a in arrays]


def described(result):
    return [(output.shape, output.dtype) for output in result.model.outputs]


def test_every_operator_has_a_rule():
    defined = {s.name for s in onnx.defs.get_all_schemas() if s.domain == ML}
    assert defined == {op for domain, op in RULES if domain == ML}


@pytest.mark.parametrize(
    ("operator", "parameters", "macs"), CASES, ids=[c[0].op_type for c in CASES]
)
def test_an_operator_has_its_weights_its_macs_and_the_outputs_of_a_run(operator, parameters, macs):
    path = save(operator)
    result = inspected(path)
    assert (result.static.parameters, result.static.macs) == (parameters, 5 * macs)
    assert described(result) == real_outputs(path, np.ones((5, 4), np.float32))


def test_picking_and_mapping_integers_gives_the_outputs_of_a_run():
    mapper = node("CategoryMapper", cats_int64s=[1], cats_strings=["a"])
    picker, picked = (
        node("ArrayFeatureExtractor", "x i"),
        [numpy_helper.from_array(np.array([0, 2]), "i")],
    )
    for operator, shape in ((mapper, (5, 4)), (picker, (5, 4)), (picker, (4,))):
        path = save(operator, shape=shape, dtype=TensorProto.INT64, weights=picked)
        assert described(inspected(path)) == real_outputs(path, np.ones(shape, np.int64))


def test_an_operator_on_a_map_has_the_shape_of_a_run():
    kind = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(1, []))
    for operator in (
        node("DictVectorizer", int64_vocabulary=[1, 2, 3]),
        node("CastMap", map_form="SPARSE", max_map=6),
    ):
        path = save(operator, kind=kind)
        assert inspected(path).model.outputs[0].shape == real_outputs(path, {1: 1.0})[0][0]


def pipeline():
    return save(
        node("Scaler", "x", "z", offset=floats(4), scale=floats(4)),
        linear(inputs="z", outputs="label p", classlabels_ints=[0, 1, 2]),
        node("ZipMap", "p", classlabels_int64s=[0, 1, 2]),
        shape=(1, 4),
    )


@pytest.mark.slow
def test_a_pipeline_is_exact_and_is_timed_at_another_batch():
    (result,) = results("profile", pipeline(), "--batch", 3, "--budget", "macs=36", *QUICK)
    static = result["static"]
    assert (static["parameters"], static["macs"], static["totals"]) == (23, 36, "exact")
    assert result["model"]["rewrite"]["checked_batch"]
    assert result["latency"]["mean_ms"] > 0


def test_a_tree_is_counted_by_its_longest_path():
    uneven = inspected(save(tree("TreeEnsembleRegressor", "target", "y", n_targets=1))).static
    assert (uneven.flops, uneven.totals) == (5 * (2 + 1), "upper_bound")
    even = inspected(save(TWO_STUMPS)).static
    assert (even.flops, even.totals) == (5 * 2 * (1 + 1), "exact")


def test_a_tree_with_a_cycle_has_no_count():
    looped = tree("TreeEnsembleRegressor", "target", "y", (1, 0, 0, 0, 0), n_targets=1)
    static = inspected(save(looped)).static
    assert (static.flops, static.totals) == (None, "partial")


def test_rows_of_another_length_are_rejected():
    path = save(linear(classlabels_ints=[0, 1, 2]), shape=(1, "features"))
    assert "weights are for rows of 4" in refusal("inspect", path, "--dim", "features=7")
    assert inspected(path).static.macs is None


def test_zero_coefficients_leave_fewer_macs_but_zeros_in_a_distance_do_not():
    sparse = node("LinearRegressor", coefficients=[0.0, 0.0, 0.0, 2.0])
    assert inspected(save(sparse), read_weights=True).weights.macs_left == 5
    distance = node(
        "SVMRegressor",
        n_supports=1,
        support_vectors=[0.0] * 4,
        coefficients=[1.0],
        kernel_type="RBF",
    )
    assert inspected(save(distance), read_weights=True).weights.macs_left is None


def test_long_lists_in_attributes_are_read_whole():
    wide = node(
        "LinearRegressor", coefficients=floats(4 * 3000), intercepts=floats(3000), targets=3000
    )
    assert inspected(save(wide)).static.parameters == 15_000


def test_indices_are_not_parameters_and_statistics_are_not_trained():
    picked = [numpy_helper.from_array(np.array([0, 2]), "i")]
    static = inspected(save(node("ArrayFeatureExtractor", "x i"), weights=picked)).static
    assert (static.parameters, static.bytes_read) == (0, 5 * 2 * 4)
    static = inspected(pipeline()).static
    assert (static.parameters, static.trainable_parameters) == (8 + 15, 15)
