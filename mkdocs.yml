site_name: mprof
site_description: What a neural network costs, and how fast it runs on the device that you ship to
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false # it would load from another host
  navigation_depth: 3
  titles_only: true
extra_css: [site.css]
markdown_extensions:
  - toc:
      permalink: true
nav:
  - Home: README.md
  - Tutorials:
      - tutorials/first-profile.md
      - tutorials/pull-request.md
      - tutorials/microcontroller.md
      - tutorials/chat-model.md
      - tutorials/latency-budget.md
  - Guides:
      - Getting started:
          - guides/install.md
          - guides/reports.md
          - guides/troubleshooting.md
      - Models:
          - guides/shapes.md
          - guides/hub.md
          - guides/convert.md
          - guides/language-models.md
          - guides/streaming.md
      - Measuring:
          - guides/per-op.md
          - guides/evaluate.md
          - guides/energy.md
          - guides/sweeps.md
          - guides/other-tools.md
      - Catching regressions:
          - guides/ci.md
          - guides/comparing.md
          - guides/history.md
      - Making it faster or smaller:
          - guides/optimize.md
          - guides/quantizing.md
          - guides/memory.md
          - guides/fit.md
      - Devices:
          - guides/gpus.md
          - guides/android.md
          - guides/ssh.md
          - guides/lab.md
      - Microcontrollers:
          - guides/mcu.md
          - guides/export.md
          - guides/firmware.md
      - Without the device:
          - guides/estimate.md
          - guides/calibrate.md
          - guides/training.md
          - guides/hexagon.md
          - guides/ethos-u.md
      - Working on mprof:
          - guides/extending.md
          - guides/releasing.md
  - Reference:
      - Using it:
          - reference/commands.md
          - reference/flags.md
          - reference/python-api.md
          - reference/environment.md
          - reference/glossary.md
      - What is counted:
          - reference/metrics.md
          - reference/operators.md
          - reference/kernels.md
      - File formats:
          - reference/record.md
          - reference/sweep-config.md
          - reference/preprocessing.md
          - reference/device-files.md
          - reference/data-sheets.md
          - reference/runner-protocol.md
      - Evidence:
          - reference/performance.md
          - reference/hardware.md
  - Explanation:
      - explanation/measuring.md
      - explanation/verification.md
      - explanation/shape-resolution.md
      - explanation/quantization.md
      - explanation/memory-planning.md
      - explanation/estimates.md
      - explanation/emulation.md
      - explanation/architecture.md
