"""A saved log of a maker's benchmark program."""

from collections.abc import Iterator
from pathlib import Path

from fuzzing._runs import check_record, mutate_text
from profiler_cli.measure.vendor_logs import read_log

MUTATIONS = 120
mutate = mutate_text
_PHASES = """count=40 first=300 curr=120 min=110 max=300 avg=125.5 std=29
count=5 first=100 curr=110 min=90 max=120 avg=104 std=10 p5=90 median=103 p95=120
"""
_LOGS = (
    f"""INFO: STARTING!
Num threads: [2]
Graph: [net.tflite]
Use gpu: [1]
Replacing 20 out of 31 node(s) with delegate (TfLiteGpuDelegateV2) node, for subgraph 0.
Explicitly applied GPU delegate, and the model graph will be partially executed by the delegate
Initialized session in 41.5ms.
{_PHASES}Inference timings in us: Init: 41500, First inference: 300, Inference (avg): 104
Memory footprint delta from the start of the tool (MB): init=4.5 overall=12.25
Overall peak memory footprint (MB) via periodic monitoring: 20.5
Operator-wise Profiling Info for Regular Benchmark Runs:
===== Run Order =====
\t[node type]\t[first]\t[avg ms]\t[%]\t[cdf%]\t[mem KB]\t[times called]\t[Name]
\tCONV_2D\t0.070\t0.060\t60.0%\t60.0%\t0.000\t1\t[a]:0
\tFully Connected (NC, F32)\t0.020\t0.020\t40.0%\t100.0%\t0.000\t2\tDelegate/b:1
""",
    f"""INFO: [benchmark_litert_model.cc:200] Loading model from: net.tflite
GPU delegate: 7 operations will run on the GPU, and the remaining 2 operations
{_PHASES}== BENCHMARK RESULTS ==
Inference (avg):      0.10 ms (5 runs)
Init footprint:       4.50 MB
Peak memory:          20.50 MB
""",
    "count=9 curr=3(all same)\nInference timings in us: Init: 4, Inference (avg): 3\n",
    "STARTING!\nERROR: Failed to load model x\nERROR: Benchmarking failed.\n",
    "INFO: Loaded model net.tflite\nINFO: resolved reporter\nINFO: average time: 27.25 ms\n",
    """Setting intra_op_num_threads to 2
NnapiExecutionProvider nodes in the graph: 9 number of nodes supported by NNAPI: 4
Session creation time cost: 0.125 s
First inference time cost: 31 ms
Total inference time cost: 0.1 s
Total inference requests: 5
Peak working set size: 52428800 bytes
Min Latency: 0.018 s
Max Latency: 0.023 s
P50 Latency: 0.0195 s
""",
)


def seeds() -> Iterator[bytes]:
    """Yield each program's log."""
    return map(str.encode, _LOGS)


def read(data: bytes, folder: Path) -> None:
    """Read it."""
    if record := read_log(folder / "run.log", data):
        check_record(record)
