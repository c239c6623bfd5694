"""The constants of an ONNX graph: initializers and Constant nodes."""

from onnx.onnx_ml_pb2 import AttributeProto, NodeProto, SparseTensorProto, TensorProto

from profiler_cli.core.errors import InputError
from profiler_cli.graph.formats.onnx.types import DTYPES, as_text, domain_of
from profiler_cli.graph.formats.onnx.values import Value
from profiler_cli.graph.ir.model import Role, Tensor


def dense_constant(name: str, proto: TensorProto) -> Value:
    """Describe a stored tensor."""
    if any(size < 0 for size in proto.dims) or proto.data_type not in DTYPES:
        raise InputError(f'its tensor "{name}" has no valid shape and type. Export it again.')
    dtype = DTYPES[proto.data_type]
    stored_bytes = sum(map(len, proto.string_data)) if dtype == "string" else None
    shape = tuple(proto.dims)
    return Value(
        Tensor(as_text(name), dtype, shape, Role.CONSTANT, stored_bytes, None, proto), proto
    )


def sparse_constant(name: str, proto: SparseTensorProto) -> Value:
    """Describe a sparse tensor: its whole shape, and the bytes of its values and indices."""
    values, indices = (dense_constant(name, part).tensor for part in (proto.values, proto.indices))
    stored_bytes = (values.nbytes or 0) + (indices.nbytes or 0)
    shape = tuple(proto.dims)
    return Value(
        Tensor(name, values.dtype, shape, Role.CONSTANT, stored_bytes, None, proto, values.size)
    )


def is_constant(node: NodeProto) -> bool:
    """Tell a Constant node, which is a stored tensor and no step."""
    return node.op_type == "Constant" and not domain_of(node.domain)


def node_constant(node: NodeProto) -> Value:
    """Describe the output of a Constant node, whose one attribute holds it in one of many ways."""
    name, attribute = node.output[0], node.attribute[0]
    match attribute.type:
        case AttributeProto.SPARSE_TENSOR:
            return sparse_constant(name, attribute.sparse_tensor)
        case AttributeProto.INT | AttributeProto.INTS:
            proto = TensorProto(data_type=TensorProto.INT64, int64_data=attribute.ints)
            proto.int64_data.extend([attribute.i] * attribute.HasField("i"))
        case AttributeProto.FLOAT | AttributeProto.FLOATS:
            proto = TensorProto(data_type=TensorProto.FLOAT, float_data=attribute.floats)
            proto.float_data.extend([attribute.f] * attribute.HasField("f"))
        case AttributeProto.STRING | AttributeProto.STRINGS:
            proto = TensorProto(data_type=TensorProto.STRING, string_data=attribute.strings)
            proto.string_data.extend([attribute.s] * attribute.HasField("s"))
        case _:
            return dense_constant(name, attribute.t)
    if attribute.name.endswith("s"):  # value_ints, value_floats, value_strings
        proto.dims.append(len(attribute.ints) + len(attribute.floats) + len(attribute.strings))
    return dense_constant(name, proto)
