# Kepler, as in the Titan supercomputer.
name: k20x
kind: described
hardware:
  gpu: Tesla K20X
performance:
  gpu:
    peak:
      float64: 1.31 TFLOP/s
      float32: 3.95 TFLOP/s
    bandwidth: 250 GB/s
    memory: 6 GiB
    launch: {low: 2 us, expected: 8 us, high: 40 us}
    compute_share: {low: 30%, expected: 55%, high: 80%}
    memory_share: {low: 45%, expected: 70%, high: 90%}
    convolutions: [direct, winograd]
    sources:
      peak: https://www.fudzilla.com/home/item/29452-nvidia-officially-launches-tesla-k20-and-k20x-gpus
      bandwidth: http://www.tekspecz.com/tekspecz/2012/11/12/the-telsa-k20x-accelerator-graphic-card-launched-by-nvidia
      memory: https://www.fudzilla.com/home/item/29452-nvidia-officially-launches-tesla-k20-and-k20x-gpus
      launch: "assumed: as on NVIDIA's other GPUs"
      compute_share: "assumed: usual for cuDNN and cuBLAS on layers that fill the GPU"
      memory_share: "assumed: as on NVIDIA's other GPUs"
      convolutions: "assumed: cuDNN's implicit GEMM and Winograd"
