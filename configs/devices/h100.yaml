# The SXM5 module, without sparsity. Products in float32 use TF32, as cuDNN does by default.
name: h100
kind: described
hardware:
  gpu: H100 80GB
performance:
  gpu:
    peak:
      float64: {products: 66.9 TFLOP/s, other: 33.5 TFLOP/s}
      float32: {products: 494.7 TFLOP/s, other: 66.9 TFLOP/s}
      bfloat16: {products: 989.4 TFLOP/s, other: 133.8 TFLOP/s}
      float16: {products: 989.4 TFLOP/s, other: 133.8 TFLOP/s}
      int8: {products: 1979 TOP/s, other: 33.5 TOP/s}
    bandwidth: 3.35 TB/s
    memory: 80 GiB
    launch: {low: 2 us, expected: 20 us, high: 40 us}
    compute_share: {low: 20%, expected: 55%, high: 85%}
    memory_share: {low: 25%, expected: 70%, high: 90%}
    convolutions: [direct]
    sources:
      peak: >-
        int8 without tensor cores is assumed to be as int32, and the rest is from
        https://glennklockwood.com/garden/processors/h100
      bandwidth: https://glennklockwood.com/garden/processors/h100
      memory: https://glennklockwood.com/garden/processors/h100
      launch: >-
        derived from onnxruntime on an H100 (docs/reference/performance.md), where a fused kernel of a small
        batch took 4 to 8 us in a CUDA graph, and 9 to 37 us without one. The low end is assumed
      compute_share: >-
        assumed: usual for cuDNN and cuBLAS on layers that fill the GPU. The ends allow for
        onnxruntime's times on an H100
      memory_share: "assumed: the low end allows for onnxruntime's times on an H100"
      convolutions: >-
        assumed: cuDNN's implicit GEMM, since its Winograd gains little beside tensor cores
