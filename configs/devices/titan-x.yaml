# The Maxwell card of 2015, and not the Pascal one.
name: titan-x
kind: described
hardware:
  gpu: GTX Titan X
performance:
  gpu:
    peak:
      float32: 6.6 TFLOP/s
    bandwidth: 336.5 GB/s
    memory: 12 GiB
    launch: {low: 2 us, expected: 8 us, high: 40 us}
    compute_share: {low: 30%, expected: 55%, high: 80%}
    memory_share: {low: 45%, expected: 70%, high: 90%}
    convolutions: [direct, winograd]
    sources:
      peak: >-
        derived: 3072 cores x 2 x 1075 MHz with boost, from
        https://hothardware.com/reviews/nvidia-geforce-gtx-titan-x-review-efficient-powerful
      bandwidth: https://hothardware.com/reviews/nvidia-geforce-gtx-titan-x-review-efficient-powerful
      memory: https://hothardware.com/reviews/nvidia-geforce-gtx-titan-x-review-efficient-powerful
      launch: "assumed: as on NVIDIA's other GPUs"
      compute_share: "assumed: usual for cuDNN and cuBLAS on layers that fill the GPU"
      memory_share: "assumed: as on NVIDIA's other GPUs"
      convolutions: "assumed: cuDNN's implicit GEMM and Winograd"
