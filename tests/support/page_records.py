"""A record of each kind, with markup for names. Times are made up, so none needs a clock."""

from dataclasses import replace
from pathlib import Path

import onnx

import profiler_cli
from profiler_cli.core.record import (
    Calibrated,
    Comparison,
    Conversion,
    Evaluation,
    Gate,
    Latency,
    LatencyRatio,
    LayerTime,
    Method,
    Metric,
    Original,
    OutputDifference,
    Proof,
    Record,
    SweepSummary,
    Target,
)
from tests.support.onnx_models import parse

SCRIPT = "<script>alert(1)</script>"
#: The tags that plotly obeys in a label, an entity, and what would end or hide a script.
TAGS = '<a href="//x.invalid">a</a><b>&amp;'
MODEL = "<img src=x onerror=alert(2)><!--.onnx"


def network(path="model.onnx", last_op="Relu"):
    """Layers of 8 x 300, 300 x 40 and 40 x 2 MACs an item, and one of none."""
    text = f"""g (float[N,8] x) => (float[N,2] y) {{
        a = MatMul(x, u)
        b = MatMul(a, v)
        c = MatMul(b, w)
        y = {last_op}(c)
    }}"""
    model = parse(text, u=(8, 300), v=(300, 40), w=(40, 2))
    for node, name in zip(model.graph.node, ("first", SCRIPT, TAGS, "last"), strict=True):
        node.name = name
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = TAGS
    onnx.save(model, path)
    return Path(path)


def named(record, path=MODEL):
    """Rename the model here, since not every system allows such a file."""
    results = (replace(r, model=replace(r.model, path=path)) for r in record.results)
    return replace(record, results=tuple(results))


def inspected(path=MODEL, last_op="Relu"):
    return named(profiler_cli.inspect(network(last_op=last_op), batch=1), path).results[0]


def timed(result, ms, batch=1, threads=1, source="measured", device="cpu", **latency):
    """Two processes around a mean of `ms`, with an interval from 10% under to 20% over."""
    samples = ((0.8 * ms, ms, 1.1 * ms), (0.9 * ms, ms, 1.2 * ms))
    found = Latency(source, ms, 0.1 * ms, ms, 1.2 * ms, (0.9 * ms, 1.2 * ms), 1.0, 2.0, samples)
    return replace(
        result,
        target=Target(device, "onnxruntime", "cpu", threads, batch),
        method=Method(2),
        latency=replace(found, throughput_per_s=1000 * batch / ms, **latency),
    )


def timed_by_layer(result):
    """The layers take 0.01, 0.02, 0.03 and 0.04 ms."""
    layers = enumerate(result.static.layers, 1)
    return timed(result, 0.1, layers=tuple(LayerTime(x.name, x.op, n / 100) for n, x in layers))


def scored(result, score, better="higher", fingerprint="f"):
    metrics = (Metric("top1", better, "fraction", (score - 0.02, score + 0.01)),)
    found = Evaluation(TAGS, 100, 100, metrics, fingerprint=fingerprint)
    target = result.target or Target("cpu", "onnxruntime", "cpu", 1, 1)
    return replace(result, target=target, quality={"top1": score}, evaluation=found)


def failed(result):
    return replace(timed(result, 1), status="failed", error=SCRIPT, latency=None)


def record_of(*results, **sections):
    return Record(results=results, **sections)


def swept():
    """An inference takes 4 + 6 x batch / threads ms."""
    model = inspected()
    grid = [timed(model, 4 + 6 * b / t, b, t) for b in (1, 2, 4) for t in (1, 2)]
    summary = SweepSummary("s.yaml", 6, 6, 0, "measured", 1, 5, (1, 3, 5))
    return record_of(*grid, sweep=summary)


def compared(verdict="fail"):
    ratio = LatencyRatio(10, 12, 1.2, (1.1, 1.3), 0.95, "paired", "median")
    found = Comparison(0, 1, {"macs": 1.0}, ratio, gate=Gate(0.05, verdict))
    sides = timed(inspected(), 10), timed(inspected("b.onnx"), 12)
    return record_of(*sides, comparisons=(found,))


def converted(passed=True):
    proof = Proof(4, "generated", (OutputDifference(TAGS, 0.1, 30, 1),), 0.01, 0.02, passed)
    source = Original(SCRIPT, "keras", "0" * 64, 9000)
    made = Conversion(source, "onnx", None, {"tf2onnx": "1"}, False, proof)
    return record_of(replace(inspected(), conversion=made))


def calibrated():
    setting = "onnxruntime", "onnx", "float32", "cpu", 1
    done = (Calibrated(SCRIPT, TAGS, *setting, "measured", 90, e, 0.3) for e in (0.2, 0.1))
    return record_of(calibrations=tuple(done))


def estimated(last_op="Relu", **options):
    model = network(last_op=last_op)
    return named(profiler_cli.estimate(model, device="v100", **{"batch": 1, **options}))


def planned():
    return named(profiler_cli.plan_memory(network(), batch=1))


def with_quality():
    """The third model is slower than the second and worse."""
    points = zip((MODEL, "b.onnx", "c.onnx", "d.onnx"), (1, 2, 3, 4), (6, 8, 7, 9), strict=True)
    return record_of(*(scored(timed(inspected(name), ms), n / 10) for name, ms, n in points))


KINDS = {
    "inspect": lambda: record_of(inspected()),
    "profile": lambda: record_of(timed_by_layer(inspected())),
    "sweep": swept,
    "compare": compared,
    "convert": converted,
    "memory": planned,
    "fit": lambda: named(profiler_cli.fit(network(), "small.onnx", ram_bytes=4096, batch=1)),
    "estimate": estimated,
    "training": lambda: estimated(training=True, batch=64, workers=[1, 2, 4], network="nvlink"),
    "calibrate": calibrated,
    "evaluate": lambda: record_of(scored(inspected(), 0.7), scored(inspected("b.onnx"), 0.8)),
    "report": lambda: record_of(
        *with_quality().results,
        timed(inspected("e.onnx"), 5, source="emulated", device=TAGS),
        failed(inspected("f.onnx", "custom.Unknown")),
    ),
}
