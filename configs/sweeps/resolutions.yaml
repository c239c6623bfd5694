# yaml-language-server: $schema=../../docs/sweep.schema.json
# What a smaller or larger picture costs, back to back and at a camera's pace.
models: [example:mobilenet]
shapes: [1x3x128x128, 1x3x224x224, 1x3x320x320]
interval: [none, 33ms]
threads: 1
runs: 40
exclude:
  - {shapes: 1x3x320x320, interval: 33ms}
