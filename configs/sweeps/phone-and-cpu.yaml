# yaml-language-server: $schema=../../docs/sweep.schema.json
# Two models on this machine and on a Pixel 6, side by side. scripts/lab can stand in for the phone.
models: [example:mobilenet, example:kws]
devices: [cpu, pixel6]
cores: [default, big, little]
runs: 100
wait: 10m # for a phone that is unplugged or hot
exclude:
  - {devices: cpu, cores: [big, little]}
