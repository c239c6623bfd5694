# yaml-language-server: $schema=../../docs/sweep.schema.json
# The most items a second at which one inference still takes under 20 ms.
models: [example:mobilenet]
batch: [1, 2, 4, 8]
threads: [1, 2]
runs: 60
budgets:
  latency: 20ms
goal: throughput
must_pass: one # the larger batches are expected to break the budget
