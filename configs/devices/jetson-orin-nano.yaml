# The Jetson Orin Nano Super at 25 W. Its GPU shares the RAM.
name: jetson-orin-nano
kind: described
hardware:
  gpu: Orin Nano 8GB
  ram: 8 GiB
  sources:
    ram: https://www.brojogopalsapui.com/ai-foundations/sub_contents/AI_hardware/jetson_orin_nano_light.html
performance:
  gpu:
    peak:
      float32: {products: 8.4 TFLOP/s, other: 2.09 TFLOP/s}
      bfloat16: {products: 16.7 TFLOP/s, other: 4.18 TFLOP/s}
      float16: {products: 16.7 TFLOP/s, other: 4.18 TFLOP/s}
      int8: {products: 33.5 TOP/s, other: 2.09 TOP/s}
    bandwidth: 102 GB/s
    launch: {low: 2 us, expected: 8 us, high: 40 us}
    compute_share: {low: 30%, expected: 55%, high: 80%}
    memory_share: {low: 45%, expected: 70%, high: 90%}
    convolutions: [direct]
    sources:
      peak: >-
        derived: 1024 cores x 2 x 1.02 GHz and 67 sparse TOP/s, of which half is dense. That is
        assumed to be twice float16 and four times TF32. The terms are from
        https://www.brojogopalsapui.com/ai-foundations/sub_contents/AI_hardware/jetson_orin_nano_light.html
      bandwidth: https://www.brojogopalsapui.com/ai-foundations/sub_contents/AI_hardware/jetson_orin_nano_light.html
      launch: "assumed: as on NVIDIA's other GPUs"
      compute_share: "assumed: usual for cuDNN and cuBLAS on layers that fill the GPU"
      memory_share: "assumed: as on NVIDIA's other GPUs"
      convolutions: >-
        assumed: cuDNN's implicit GEMM, since its Winograd gains little beside tensor cores
