# The SXM4 module, without sparsity. Products in float32 use TF32, as cuDNN does by default.
name: a100
kind: described
hardware:
  gpu: A100 40GB
performance:
  gpu:
    peak:
      float64: {products: 19.5 TFLOP/s, other: 9.75 TFLOP/s}
      float32: {products: 156 TFLOP/s, other: 19.5 TFLOP/s}
      bfloat16: {products: 312 TFLOP/s, other: 39 TFLOP/s}
      float16: {products: 312 TFLOP/s, other: 78 TFLOP/s}
      int8: {products: 624 TOP/s, other: 19.5 TOP/s}
    bandwidth: 1555 GB/s
    memory: 40 GiB
    launch: {low: 2 us, expected: 6 us, high: 40 us}
    compute_share: {low: 30%, expected: 55%, high: 80%}
    memory_share: {low: 45%, expected: 70%, high: 94%}
    convolutions: [direct]
    sources:
      peak: >-
        int8 without tensor cores is assumed to be as int32, and the rest is from
        https://hmc-tech.com/gpu/nvidia-h100-vs-nvidia-a100-sxm-40gb
      bandwidth: https://glennklockwood.com/garden/processors/A100
      memory: https://glennklockwood.com/garden/processors/A100
      launch: >-
        the range is assumed, around 5.76 us in
        https://github.com/krrishnarraj/clpeak/tree/18c668f1c9/results/old/NVIDIA_CUDA
      compute_share: "assumed: usual for cuDNN and cuBLAS on layers that fill the GPU"
      memory_share: >-
        assumed, with the most that a test of bandwidth reaches as the high end: 1464 GB/s in
        https://github.com/krrishnarraj/clpeak/tree/18c668f1c9/results/old/NVIDIA_CUDA
      convolutions: >-
        assumed: cuDNN's implicit GEMM, since its Winograd gains little beside tensor cores
