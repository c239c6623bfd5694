"""One tiny language model, exported in each of the usual styles, and its answers in NumPy."""

import json
import os
import shutil
from pathlib import Path

import gguf
import numpy as np
import onnx
import pytest
import tokenizers

from benchmarks.gguf_files import finish
from bootstrap import LLAMA_CPP
from tests.support.onnx_models import parse

VOCABULARY, WIDTH, POSITIONS = 50, 16, 96
#: A key and a value of 16 floats.
BYTES_PER_TOKEN = 2 * WIDTH * 4
_SHAPES = {"E": (VOCABULARY, WIDTH), "P": (POSITIONS, WIDTH), "head": (WIDTH, VOCABULARY)}
_SHAPES |= dict.fromkeys(("Wq", "Wk", "Wv", "Wc"), (WIDTH, WIDTH))
_NUMBERS = {"zero": 0, "one": 1, "two": 2, "first": [0], "second": [1], "third": [2]}


def weights(noise=0.0):
    rng, other = np.random.default_rng(7), np.random.default_rng(8)
    found = {name: rng.normal(0, 0.6, shape) for name, shape in _SHAPES.items()}
    found["head"] += other.normal(0, noise, _SHAPES["head"])
    return {name: array.astype(np.float32) for name, array in found.items()}


def logits_of(tokens, encoded=None, noise=0.0):
    """Run the whole sequence with no cache."""
    w = {name: array.astype(float) for name, array in weights(noise).items()}
    x = w["E"][tokens] + w["P"][: len(tokens)]
    scores = (x @ w["Wq"]) @ (x @ w["Wk"]).T / 4
    scores = np.exp(np.where(np.tri(len(tokens)), scores - scores.max(), -np.inf))
    y = x + scores / scores.sum(1, keepdims=True) @ (x @ w["Wv"])
    if encoded is not None:
        y = y + (np.tanh(w["E"][encoded]) @ w["Wc"]).mean(0)
    return y @ w["head"]


def greedy(prompt, count, encoded=None):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(logits_of(tokens, encoded)[-1].argmax()))
    return tuple(tokens[len(prompt) :])


_EMBED = """
    embedded = Gather(E, {ids})
    placed = Gather(P, {positions})
    x = Add(embedded, placed)
    q = MatMul(x, Wq)
    k = MatMul(x, Wk)
    v = MatMul(x, Wv)
    k4 = Unsqueeze(k, second)
    v4 = Unsqueeze(v, second)
"""
#: Each token sees the keys up to its own position.
_ATTEND = """
    keys = Squeeze({keys}, second)
    values = Squeeze({values}, second)
    turned = Transpose <perm = [0, 2, 1]> (keys)
    raw = MatMul(q, turned)
    scores = Mul(raw, quarter)
    key_shape = Shape(keys)
    key_count = Gather(key_shape, one)
    places = Range(zero, key_count, one)
    column = Unsqueeze({positions}, third)
    visible = LessOrEqual(places, column)
    {visibility}
    masked = Where(allowed, scores, low)
    shares = Softmax(masked)
    attended = MatMul(shares, values)
    y = Add(x, attended)
"""
_MASKED = "given = Cast <to = 9> (attention_mask)  allowed = And(visible, given)"
_UNMASKED = "allowed = Identity(visible)"
_FROM_CACHE = """
    past_shape = Shape({past})
    start = Gather(past_shape, two)
    id_shape = Shape({ids})
    new = Gather(id_shape, one)
    end = Add(start, new)
    row = Range(start, end, one)
    counted = Unsqueeze(row, first)
"""
_IDS = "int64[batch_size,sequence_length] input_ids"
_MASK = "int64[batch_size,total_sequence_length] attention_mask"
_POSITIONS = "int64[batch_size,sequence_length] position_ids"
_CACHE = "float[batch_size,1,past_sequence_length,16]"
_PAST = f"{_CACHE} past_key_values_0_key, {_CACHE} past_key_values_0_value"
_OUT = "(float[] logits, float[] present_0_key, float[] present_0_value)"


def _body(ids, positions, past, present, visibility=_MASKED, logits="logits = MatMul(y, head)"):
    joined = "".join(
        f"{out} = Concat <axis = 2> ({old}, {new})\n" if old else f"{out} = Identity({new})\n"
        for out, old, new in zip(present, past, ("k4", "v4"), strict=True)
    )
    names = {"positions": positions, "keys": present[0], "values": present[1]}
    attend = _ATTEND.format(**names, visibility=visibility)
    return _EMBED.format(ids=ids, positions=positions) + joined + attend + logits


_PAST_NAMES = "past_key_values_0_key", "past_key_values_0_value"
_PRESENT_NAMES = "present_0_key", "present_0_value"
_COUNTED = _FROM_CACHE.format(past=_PAST_NAMES[0], ids="input_ids")
_BRANCH = "(float[] scored, float[] all_k, float[] all_v)"


def _branch(past):
    names = "all_k", "all_v"
    return _body("input_ids", "position_ids", past, names, logits="scored = MatMul(y, head)")


STYLES = {
    "optimum": f"""g ({_IDS}, {_MASK}, {_POSITIONS}, {_PAST}) => {_OUT} {{
        {_body("input_ids", "position_ids", _PAST_NAMES, _PRESENT_NAMES)} }}""",
    "no_positions": f"""g ({_IDS}, {_PAST}, {_MASK}) => {_OUT} {{
        {_COUNTED} {_body("input_ids", "counted", _PAST_NAMES, _PRESENT_NAMES)} }}""",
    "merged": f"""g ({_IDS}, {_MASK}, {_POSITIONS}, {_PAST}, bool[1] use_cache_branch) => {_OUT} {{
        logits, present_0_key, present_0_value = If(use_cache_branch) <
            then_branch = later () => {_BRANCH} {{ {_branch(_PAST_NAMES)} }},
            else_branch = start () => {_BRANCH} {{ {_branch((None, None))} }} > }}""",
    # As onnxruntime-genai's builder writes it, with a head size that is left symbolic.
    "shared": f"""g ({_IDS}, {_MASK}, {_POSITIONS}, {_PAST.replace("16", "kv_cache_dim")})
        => {_OUT} {{
        {_EMBED.format(ids="input_ids", positions="position_ids")}
        count = ReduceSum <keepdims = 0> (attention_mask, second)
        last = Sub(count, one)
        last_keys = Cast <to = 6> (last)
        mask_shape = Shape(attention_mask)
        length = Gather(mask_shape, one)
        total = Cast <to = 6> (length)
        attended, present_0_key, present_0_value =
            com.microsoft.GroupQueryAttention <num_heads = 1, kv_num_heads = 1>
            (q, k, v, past_key_values_0_key, past_key_values_0_value, last_keys, total)
        y = Add(x, attended)
        logits = MatMul(y, head) }}""",
    # No name says what is what, and the outputs come in another order than the inputs.
    "unnamed": f"""g (int32[1,n] words, float[1,1,t,16] a, float[1,1,t,16] b)
        => (float[] d, float[] c, float[] out) {{
        {_FROM_CACHE.format(past="a", ids="words")}
        {_body("words", "counted", "ab", "cd", _UNMASKED, "out = MatMul(y, head)")} }}""",
    # It takes one token, and drops the oldest of 39 slots, so the tokens lie at the end.
    "shifted": f"""g (int64[1,1] token, int64[1,1] pos, int64[1,40] attention_mask,
        float[1,1,39,16] k_cache, float[1,1,39,16] v_cache)
        => (float[] logits, float[] k_cache_out, float[] v_cache_out) {{
        {_EMBED.format(ids="token", positions="pos")}
        all_k = Concat <axis = 2> (k_cache, k4)
        all_v = Concat <axis = 2> (v_cache, v4)
        end = Constant <value = int64[1] {{40}}> ()
        k_cache_out = Slice(all_k, second, end, third)
        v_cache_out = Slice(all_v, second, end, third)
        {_ATTEND.format(keys="all_k", values="all_v", positions="pos",
                        visibility="allowed = Cast <to = 9> (attention_mask)")}
        logits = MatMul(y, head) }}""",
    # It takes one token, and writes it into a buffer of 40.
    "fixed": f"""g (int64[1,1] token, int64[1,1] pos, int64[1,40] attention_mask,
        float[1,1,40,16] k_cache, float[1,1,40,16] v_cache)
        => (float[] logits, float[] k_cache_out, float[] v_cache_out) {{
        {_EMBED.format(ids="token", positions="pos")}
        cell = Constant <value = int64[4] {{1, 1, 1, 16}}> ()
        where = Expand(pos, cell)
        k_cache_out = ScatterElements <axis = 2> (k_cache, where, k4)
        v_cache_out = ScatterElements <axis = 2> (v_cache, where, v4)
        {_ATTEND.format(keys="k_cache_out", values="v_cache_out", positions="pos",
                        visibility="allowed = Cast <to = 9> (attention_mask)")}
        logits = MatMul(y, head) }}""",
}  # fmt: skip


def _save(text, path, noise=0.0):
    constants = weights(noise) | {name: np.array(n, np.int64) for name, n in _NUMBERS.items()}
    constants |= {"quarter": np.float32(0.25), "low": np.float32(-1e9)}
    used = {name: np.asarray(a) for name, a in constants.items() if name in _words(text)}
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save(parse(text, **used), path)
    return str(path)


def _words(text):
    return "".join(c if c.isalnum() or c == "_" else " " for c in text).split()


def decoder(style="optimum", path="model.onnx", noise=0.0, edit=lambda text: text):
    return _save(edit(STYLES[style]), path, noise)


def encoder_decoder(folder, is_merged):
    """Write a model that adds the mean of an encoder's values to each token, in Optimum's files."""
    _save(
        """g (int64[batch_size,encoder_length] input_ids) => (float[] last_hidden_state) {
            rows = Gather(E, input_ids)  last_hidden_state = Tanh(rows) }""",
        f"{folder}/encoder_model.onnx",
    )
    states = "float[batch_size,encoder_length,16] encoder_hidden_states"
    cross = "float[batch_size,1,encoder_length,16] past_key_values_0_encoder_value"
    project = "flat = MatMul(encoder_hidden_states, Wc)  crossed = Unsqueeze(flat, second)"

    def body(past, values):
        mean = f"mean = ReduceMean <keepdims = 0> ({values}, third)  z = Add(y, mean)"
        count = (
            _COUNTED
            if past[0]
            else _COUNTED.replace("start = Gather(past_shape, two)", "start = Identity(zero)")
        )
        count = count if past[0] else count.replace(f"past_shape = Shape({_PAST_NAMES[0]})", "")
        tail = f"{mean}  scored = MatMul(z, head)"
        return count + _body("input_ids", "counted", past, ("all_k", "all_v"), _UNMASKED, tail)

    first, later = project + body((None, None), "crossed"), body(_PAST_NAMES, cross.split()[1])
    names = """logits = Identity(scored)
        present_0_key = Identity(all_k)  present_0_value = Identity(all_v)"""
    outputs = _OUT.replace(")", ", float[] present_0_encoder_value)")
    if is_merged:
        branch = _BRANCH.replace(")", ", float[] crossed)")
        empty = "crossed = Constant <value = float[0,1,1,16] {}> ()"
        _save(
            f"""g ({_IDS}, {states}, {_PAST}, {cross}, bool[1] use_cache_branch) => {outputs} {{
            logits, present_0_key, present_0_value, present_0_encoder_value = If(use_cache_branch) <
                then_branch = later () => {branch} {{ {later} {empty} }},
                else_branch = start () => {branch} {{ {first} }} > }}""",
            f"{folder}/decoder_model_merged.onnx",
        )
    else:
        kept = "present_0_encoder_value = Identity(crossed)"
        _save(
            f"g ({_IDS}, {states}) => {outputs} {{ {first} {names} {kept} }}",
            f"{folder}/decoder_model.onnx",
        )
        _save(
            f"g ({_IDS}, {_PAST}, {cross}) => {_OUT} {{ {later} {names} }}",
            f"{folder}/decoder_with_past_model.onnx",
        )
    config = {"vocab_size": VOCABULARY, "decoder_start_token_id": 3}
    Path(folder, "config.json").write_text(json.dumps(config))
    return folder


def text_with_tokenizer(count, folder=".", path="text.txt"):
    """Write a text of so many words, each of which is a token, and return their ids."""
    ids = np.random.default_rng(1).integers(0, VOCABULARY, count)
    model = {
        "type": "WordLevel",
        "vocab": {f"w{n}": n for n in range(VOCABULARY)},
        "unk_token": "w0",
    }
    settings = {"version": "1.0", "pre_tokenizer": {"type": "WhitespaceSplit"}, "model": model}
    tokenizers.Tokenizer.from_str(json.dumps(settings)).save(f"{folder}/tokenizer.json")
    Path(path).write_text(" ".join(f"w{n}" for n in ids))
    return ids


def gguf_model(
    path="model.gguf", architecture="llama", layers=2, experts=0, seed=0, edit=None, **split
):
    """Write a model that llama.cpp runs: width 64, 4 heads, 2 for keys, and a token a byte."""
    writer, rng = gguf.GGUFWriter(path, architecture, **split), np.random.default_rng(seed)
    writer.add_block_count(layers)
    writer.add_context_length(4096)
    writer.add_embedding_length(64)
    writer.add_feed_forward_length(96)
    writer.add_head_count(4)
    writer.add_head_count_kv(2)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(["<unk>", "<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256))])
    writer.add_token_types([2, 3, 3, *[6] * 256])
    block = {"attn_norm": (64,), "attn_q": (64, 64), "attn_k": (32, 64), "attn_v": (32, 64)}
    block |= {"attn_output": (64, 64), "ffn_norm": (64,)}
    dense = {"ffn_gate": (96, 64), "ffn_up": (96, 64), "ffn_down": (64, 96)}
    if experts:
        writer.add_expert_count(experts)
        writer.add_expert_used_count(2)
        dense = {f"{name}_exps": (experts, *shape) for name, shape in dense.items()}
        dense["ffn_gate_inp"] = experts, 64
    shapes = {f"blk.{n}.{k}": shape for n in range(layers) for k, shape in (block | dense).items()}
    for name, shape in {"token_embd": (259, 64), **shapes, "output_norm": (64,)}.items():
        array = rng.normal(0, 0.1, shape) if shape[1:] else np.ones(shape)
        writer.add_tensor(f"{name}.weight", array.astype(np.float32))
    if edit:
        edit(writer)
    finish(writer)
    return path


@pytest.fixture
def llama_cpp(monkeypatch):
    """Put llama.cpp's programs on PATH, and return their folder."""
    path = os.pathsep.join([os.environ["PATH"], str(LLAMA_CPP / "bin")])
    if not (program := shutil.which("llama-bench", path=path)):
        pytest.skip("this needs llama.cpp")
    monkeypatch.setenv("PATH", path)
    return Path(program).parent
