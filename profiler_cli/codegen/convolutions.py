"""Choose a convolution's kernel, and lay its constants out in the order in which it reads them."""

import numpy as np

from profiler_cli.codegen.calls import Call, Kernel, Place
from profiler_cli.codegen.contents import Contents
from profiler_cli.codegen.filters import read_filters
from profiler_cli.graph.model import Node

_PORTABLE = Kernel("mprof_convolve", "mprof_convolve.h", "mprof_window")


def convolve(node: Node, contents: Contents, kernels: str) -> list[Call]:
    """Lower a convolution, a depthwise one or a dense layer."""
    filters = read_filters(node, contents)
    table = np.column_stack([filters.biases, filters.factors]).astype(np.int32)
    ends = Place(node.output()), Place(node.input(0))
    work = filters.window.pixels * filters.weights.size
    return [Call(_PORTABLE, filters.window.fields, *ends, None, filters.weights, table, work=work)]
