# The SXM2 module.
name: v100
kind: described
hardware:
  gpu: Tesla V100 16GB
performance:
  gpu:
    peak:
      float64: 7.8 TFLOP/s
      float32: 15.7 TFLOP/s
      float16: {products: 125 TFLOP/s, other: 31.3 TFLOP/s}
    bandwidth: 900 GB/s
    memory: 16 GiB
    launch: {low: 2 us, expected: 8 us, high: 40 us}
    compute_share: {low: 30%, expected: 55%, high: 80%}
    memory_share: {low: 45%, expected: 70%, high: 90%}
    convolutions: [direct, winograd]
    sources:
      peak: https://github.com/winston-zhang-orz/gpu-specs/blob/097f0fb34b/specs.md
      bandwidth: https://github.com/winston-zhang-orz/gpu-specs/blob/097f0fb34b/specs.md
      memory: https://github.com/winston-zhang-orz/gpu-specs/blob/097f0fb34b/specs.md
      launch: >-
        the range is assumed, around 7.88 us on the PCIe card in
        https://github.com/krrishnarraj/clpeak/tree/18c668f1c9/results/old/NVIDIA_CUDA
      compute_share: "assumed: usual for cuDNN and cuBLAS on layers that fill the GPU"
      memory_share: >-
        assumed, with the most that a test of bandwidth reaches as the high end: 810 GB/s in
        https://github.com/krrishnarraj/clpeak/tree/18c668f1c9/results/old/NVIDIA_CUDA
      convolutions: "assumed: cuDNN's implicit GEMM and Winograd"
