# The Jetson AGX Orin at full power, without its two DLAs. Its GPU shares the RAM.
name: jetson-orin
kind: described
hardware:
  gpu: AGX Orin 64GB
  ram: 64 GiB
  sources:
    ram: https://github.com/hamza37yavuz/jetson-docs/blob/32daaa42e0/comparative_analysis.md
performance:
  gpu:
    peak:
      float32: {products: 21.2 TFLOP/s, other: 5.3 TFLOP/s}
      bfloat16: {products: 42.5 TFLOP/s, other: 10.6 TFLOP/s}
      float16: {products: 42.5 TFLOP/s, other: 10.6 TFLOP/s}
      int8: {products: 85 TOP/s, other: 5.3 TOP/s}
    bandwidth: 204.8 GB/s
    launch: {low: 2 us, expected: 8 us, high: 40 us}
    compute_share: {low: 30%, expected: 55%, high: 80%}
    memory_share: {low: 45%, expected: 70%, high: 90%}
    convolutions: [direct]
    sources:
      peak: >-
        derived: 5.3 TFLOP/s and 170 sparse TOP/s, from NVIDIA's technical brief as
        http://mzph.cn/web/30785.shtml reports it. Dense int8 is half the sparse rate, and is
        assumed to be twice float16 and four times TF32
      bandwidth: "assumed: LPDDR5 at 6400 MT/s on a bus of 256 bits"
      launch: "assumed: as on NVIDIA's other GPUs"
      compute_share: "assumed: usual for cuDNN and cuBLAS on layers that fill the GPU"
      memory_share: "assumed: as on NVIDIA's other GPUs"
      convolutions: >-
        assumed: cuDNN's implicit GEMM, since its Winograd gains little beside tensor cores
