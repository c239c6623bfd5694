# At its boost clock, which its 70 W do not sustain under full load.
name: t4
kind: described
hardware:
  gpu: Tesla T4
performance:
  gpu:
    peak:
      float64: 250 GFLOP/s
      float32: 8.14 TFLOP/s
      float16: {products: 65.1 TFLOP/s, other: 16.3 TFLOP/s}
      int8: {products: 130 TOP/s, other: 8.14 TOP/s}
    bandwidth: 300 GB/s
    memory: 16 GiB
    launch: {low: 2 us, expected: 6 us, high: 40 us}
    compute_share: {low: 30%, expected: 55%, high: 80%}
    memory_share: {low: 45%, expected: 70%, high: 88%}
    convolutions: [direct, winograd]
    sources:
      peak: >-
        int8 without tensor cores is assumed to be as float32, and the rest is from
        https://hmc-tech.com/gpu/nvidia-a16-vs-nvidia-t4
      bandwidth: https://github.com/winston-zhang-orz/gpu-specs/blob/097f0fb34b/specs.md
      memory: https://github.com/winston-zhang-orz/gpu-specs/blob/097f0fb34b/specs.md
      launch: >-
        the range is assumed, around 5.82 us in
        https://github.com/krrishnarraj/clpeak/tree/18c668f1c9/results/old/NVIDIA_CUDA
      compute_share: "assumed: usual for cuDNN and cuBLAS on layers that fill the GPU"
      memory_share: >-
        assumed, with the most that a test of bandwidth reaches as the high end: 263 GB/s in
        https://github.com/krrishnarraj/clpeak/tree/18c668f1c9/results/old/NVIDIA_CUDA
      convolutions: "assumed: cuDNN's implicit GEMM and Winograd"
