"""Classical machine learning, as scikit-learn, XGBoost and LightGBM export it. A row is one item
of the batch."""

import itertools
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from profiler_cli.analysis.cost.rules import Work, rule
from profiler_cli.graph.ir.model import Gap, Node

#: The operations for each score.
_TRANSFORMS = {"SOFTMAX": 5, "SOFTMAX_ZERO": 5, "LOGISTIC": 3, "PROBIT": 1}
#: TreeEnsemble numbers them.
_NUMBERED_TRANSFORMS = {1: "SOFTMAX", 2: "LOGISTIC", 3: "SOFTMAX_ZERO", 4: "PROBIT"}
_UNEVEN_TREES = Gap(
    "the path through each tree depends on data, so the longest is counted",
    bounded=True,
    by_data=True,
)

_Id = TypeVar("_Id", bound=Hashable)


@rule(ml="LinearClassifier LinearRegressor", macs=True)
def linear(node: Node) -> Work:
    """MACs: rows x coefficients. Other: 1 for each intercept and row, and for each score 5 with a
    softmax, 3 with a logistic function or 1 with a probit."""
    return Work(rows(node) * _size(node, 1), rows(node) * _size(node, 2) + _transform(node))


@rule(ml="SVMClassifier SVMRegressor", macs=True)
def support_vector_machine(node: Node) -> Work:
    """MACs: rows x (the elements of the support vectors + coefficients). Other, for each row: 1 a
    bias, 3 a vector for a kernel that is not linear, and for RBF 1 for each element of the
    vectors. Scores are transformed as for LinearClassifier. Probabilities add nothing."""
    kernel, elements = node.text("kernel_type", "LINEAR"), _size(node, 2)
    other = _size(node, 3)
    if kernel != "LINEAR":
        other += 3 * (node.integer("n_supports") or sum(node.integers("vectors_per_class")))
    if kernel == "RBF":
        other += elements
    return Work(rows(node) * (_size(node, 1) + elements), rows(node) * other + _transform(node))


@rule(ml="TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor")
def trees(node: Node) -> Work:
    """For each row and tree, 1 for each comparison on the longest path and 1 for the leaf. That is
    an upper bound where paths differ. Scores are transformed as for LinearClassifier."""
    depths = _indexed_depths(node) if node.op == "TreeEnsemble" else _numbered_depths(node)
    steps = sum(longest + 1 for _, longest in depths)
    is_even = all(shortest == longest for shortest, longest in depths)
    return Work(0, rows(node) * steps + _transform(node), None if is_even else _UNEVEN_TREES)


@rule(ml="Scaler")
def scaler(node: Node) -> Work:
    """2 an output."""
    return Work(0, 2 * node.output().size)


@rule(ml="Normalizer")
def normalizer(node: Node) -> Work:
    """3 an output."""
    return Work(0, 3 * node.output().size)


@rule(ml="Binarizer Imputer")
def comparison(node: Node) -> Work:
    """1 an output."""
    return Work(0, node.output().size)


@rule(
    ml="ArrayFeatureExtractor CastMap CategoryMapper DictVectorizer FeatureVectorizer "
    "LabelEncoder OneHotEncoder ZipMap"
)
def lookup(node: Node) -> Work:
    """None: they look values up, or move them."""
    return Work()


def rows(node: Node) -> int:
    """Return the items that a node takes at once. A vector is one item."""
    dims = node.input(0).dims
    return dims[0] if len(dims) > 1 else 1


def _size(node: Node, position: int) -> int:
    return node.input(position).size if node.has_input(position) else 0


def _transform(node: Node) -> int:
    name = _NUMBERED_TRANSFORMS.get(node.integer("post_transform")) or node.text("post_transform")
    scores = node.outputs[-1]
    return _TRANSFORMS[name] * scores.size if scores and name in _TRANSFORMS else 0


def _numbered_depths(node: Node) -> list[tuple[int, int]]:
    """Walk trees whose nodes have a tree's id and their own. Each tree's root comes first."""
    tree_ids, node_ids, yes, no = (
        node.integers(f"nodes_{name}ids") for name in ("tree", "node", "truenode", "falsenode")
    )
    forks: dict[int, dict[int, tuple[int, int]]] = {}
    roots: dict[int, int] = {}
    for tree, node_id, first, second in zip(tree_ids, node_ids, yes, no, strict=True):
        if tree not in roots:
            roots[tree], forks[tree] = node_id, {}
        if first != second:  # a leaf has one placeholder for both
            forks[tree][node_id] = first, second
    return [_depths(root, forks[tree].get, set()) for tree, root in roots.items()]


def _indexed_depths(node: Node) -> list[tuple[int, int]]:
    """Walk trees that list their forks alone, and flag each branch that ends in a leaf."""

    def children(side: str) -> list[tuple[int, int]]:
        ids, leaves = node.integers(f"nodes_{side}nodeids"), node.integers(f"nodes_{side}leafs")
        return list(zip(ids, leaves, strict=True))

    yes, no = children("true"), children("false")

    def branches(place: tuple[int, int]) -> Iterable[tuple[int, int]] | None:
        position, is_leaf = place
        return None if is_leaf else (yes[position], no[position])

    seen: set[tuple[int, int]] = set()
    return [_depths((root, 0), branches, seen) for root in node.integers("tree_roots")]


def _depths(
    root: _Id, branches: Callable[[_Id], Iterable[_Id] | None], seen: set[_Id]
) -> tuple[int, int]:
    """Return the comparisons on a tree's shortest path and on its longest."""
    level, leaves = {root}, []
    for depth in itertools.count():
        forks = {place: found for place in level if (found := branches(place))}
        if len(forks) < len(level):
            leaves.append(depth)
        if not forks:
            break
        if not seen.isdisjoint(forks):
            raise ValueError("it is no tree")
        seen.update(forks)
        level = {place for found in forks.values() for place in found}
    return leaves[0], leaves[-1]
