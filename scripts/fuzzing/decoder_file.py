"""An ONNX decoder, through to the role of each input and the cost of a generation."""

from collections.abc import Iterator
from pathlib import Path

from fuzzing import written
from fuzzing._decoders import GROWING, inspect_and_print, serialized
from fuzzing._protos import mutate_onnx
from profiler_cli.graph.formats.registry import sniff_format

MUTATIONS = 40
mutate = mutate_onnx
_GRAPHS = (
    GROWING,
    """(int64[batch,new] input_ids, int32[batch] seqlens_k, int32 total_sequence_length,
        float[batch,1,past,size] past_key, float[batch,1,past,size] past_value)
        => (float[batch,new,6] logits, float[] present_key, float[] present_value) {
        x = Gather(table, input_ids)
        y, present_key, present_value =
            com.microsoft.GroupQueryAttention <num_heads = 1, kv_num_heads = 1>
            (x, x, x, past_key, past_value, seqlens_k, total_sequence_length)
        logits = MatMul(y, head)
    }""",
    """(int64[1,1] token, int64[1,1,1] pos, int64[1,9] mask, float[1,9,4] cache, float[1,4] state)
        => (float[1,1,6] logits, float[1,9,4] cache_out, float[1,4] state_out) {
        x = Gather(table, token)
        cache_out = ScatterElements <axis = 1> (cache, pos, x)
        state_out = Tanh(state)
        logits = MatMul(x, head)
    }""",
    """(int64[batch,new] input_ids, float[batch,length,4] encoder_hidden_states,
        float[batch,past,4] past_key, bool[1] use_cache_branch)
        => (float[batch,new,6] logits, float[] present_key) {
        x = Gather(table, input_ids)
        present_key = If <then_branch = t () => (float[] p) { p = Concat <axis = 1> (past_key, x) },
                          else_branch = f () => (float[] q) { q = Identity(x) }> (use_cache_branch)
        mean = ReduceMean(encoder_hidden_states, second)
        y = Add(x, mean)
        logits = MatMul(y, head)
    }""",
)
_ENCODER = serialized("""(int64[batch,length] input_ids) => (float[batch,length,4] hidden) {
    hidden = Gather(table, input_ids)
}""")


def seeds() -> Iterator[bytes]:
    """Yield a cache that grows, a shared one, a fixed one, and a decoder after an encoder."""
    return map(serialized, _GRAPHS)


def read(data: bytes, folder: Path) -> None:
    """Inspect it beside an encoder, unless it has become a file that would be converted."""
    written(folder / "encoder_model.onnx", _ENCODER)
    if sniff_format(path := written(folder / "decoder_model.onnx", data)) == "onnx":
        inspect_and_print(path)
