# yaml-language-server: $schema=../../docs/sweep.schema.json
# How batch size and thread count trade latency for throughput.
models: [example:mobilenet]
devices: [cpu]
batch: [1, 2, 4]
threads: [1, 2]
runs: 100
