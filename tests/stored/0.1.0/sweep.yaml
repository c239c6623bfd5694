models: [model.onnx]
batch: [1, 2]
threads: 1
runs: 4
processes: 2
warmup: 0
budgets: {latency: 20ms}
goal: throughput
