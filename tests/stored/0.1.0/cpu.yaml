# Made by mprof 0.1.0 on 2026-12-29, for mprof estimate.
format_version: 1
name: cpu
hardware: {ram: 24681188 KiB}
performance:
  cpu:
    peak: {float32: 92.7 GFLOP/s}
    bandwidth: 31.2 GB/s
    launch: 1.66 us
    compute_share: {low: 35%, expected: 70%, high: 100%}
    memory_share: {low: 35%, expected: 70%, high: 100%}
    cores: 1
    sources: {peak: measured by mprof calibrate, bandwidth: measured by mprof calibrate, launch: measured by mprof calibrate,
      compute_share: assumed, memory_share: assumed}
calibration:
- device: cpu
  runtime: onnxruntime
  version: 1.32.0
  processor: AMD EPYC
  format: onnx
  type: float32
  accelerator: cpu
  threads: 1
  source: measured
  networks: 98
  held_out_error: {median: 17.7%, p90: 71.3%}
  caches: {weights: 16384 KiB, activations: 2048 KiB}
  ns: {inference: 10680.0, cold_weight: 0.5265, spilled: 0.01139, repacked: 0.06221}
  kinds:
    pointwise:
      ns: {call: 122.0, mac: 0.01787, wide_mac: 0.004207, tap: 0.0, output: 0.2347, weight: 0.0}
      work: [61440, 154925056]
      error: 47.2%
    convolution:
      ns: {call: 0.0, mac: 0.02353, wide_mac: 0.004699, tap: 0.0, output: 0.0, weight: 0.0}
      work: [115200, 495616000]
      error: 41.2%
    matrix:
      ns: {call: 9321.0, mac: 0.01916, wide_mac: 0.0007095, tap: 0.0, output: 0.2597, weight: 0.008695}
      work: [2909312, 65049088]
      error: 22.7%
    irregular:
      ns: {call: 1304.0, mac: 0.0202, wide_mac: 0.003926, tap: 0.3095, output: 0.0}
      work: [1931850, 13989888]
      error: 42.4%
    stem:
      ns: {mac: 0.02203, wide_mac: 0.00416, deep_mac: 0.0001821, tap: 0.06266, output: 0.0}
      work: [279936, 331822656]
      error: 29.2%
    depthwise:
      ns: {call: 1086.0, mac: 0.04571, output: 0.0, row: 0.181}
      work: [6400, 19220000]
      error: 78.5%
    vector:
      ns: {call: 0.0, mac: 0.09109, output: 0.9426, cold_weight: 0.04411}
      work: [7040, 26732544]
      error: 55.6%
    batched:
      ns: {call: 582.8, mac: 0.01787}
      work: [221184, 2071552]
      error: 71.3%
    max_pool:
      ns: {call: 0.0, tap: 0.0823, output: 0.05704}
      work: [3584, 30056000]
      error: 45.4%
    average_pool:
      ns: {call: 1396.0, tap: 0.04147, output: 0.0}
      work: [10800, 2437632]
      error: 104.9%
    reduction:
      ns: {call: 957.5, tap: 0.2322}
      work: [103968, 551936]
      error: 89.4%
    softmax:
      ns: {call: 0.0, output: 0.4122, row: 55.39}
      work: [4608, 1258312]
      error: 85.8%
    layer_norm:
      ns: {call: 3306.0, output: 0.4753, row: 25.0}
      work: [18080, 123648]
      error: 71.3%
    shuffle:
      ns: {call: 1490.0, output: 0.1101, row: 8.713}
      work: [14784, 15288]
      error: 71.3%
    elementwise:
      ns: {call: 54.83, output: 0.172}
      work: [2744, 1049536]
      error: 71.3%
    scaling:
      ns: {call: 1303.0, output: 0.09624}
      work: [2744, 1045440]
      error: 119.0%
    curve:
      ns: {call: 0.0, output: 0.9583}
      work: [512, 61992]
      error: 1488.6%
    transpose:
      ns: {call: 0.0, output: 0.2556}
      work: [49796, 451720]
      error: 71.3%
    copy:
      ns: {call: 662.2, output: 0.1132}
      work: [7168, 1881792]
      error: 71.3%
    local_response:
      ns: {output: 69.2}
      work: [176400, 360000]
      error: 71.3%
    pad:
      ns: {output: 0.0}
      work: [445904, 1971920]
      error: 71.3%
    resize:
      ns: {output: 1.636}
      work: [73984, 519168]
      error: 71.3%
