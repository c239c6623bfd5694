# One of the card's two GPUs, which is what a program or a worker gets.
name: k80
kind: described
hardware:
  gpu: Tesla K80, one GPU
performance:
  gpu:
    peak:
      float64: 1.455 TFLOP/s
      float32: 4.37 TFLOP/s
    bandwidth: 240 GB/s
    memory: 12 GiB
    launch: {low: 2 us, expected: 8 us, high: 40 us}
    compute_share: {low: 30%, expected: 55%, high: 80%}
    memory_share: {low: 35%, expected: 55%, high: 63%}
    convolutions: [direct, winograd]
    sources:
      peak: >-
        derived: half of the card's 2.91 and 8.74 TFLOP/s with boost, from
        https://www.tweakpc.de/news/33049/nvidia-tesla-k80-mit-zwei-gk210-gpus-und-24-gb-grafikspeicher/
      bandwidth: >-
        derived: half of the card's 480 GB/s, from
        https://www.tweakpc.de/news/33049/nvidia-tesla-k80-mit-zwei-gk210-gpus-und-24-gb-grafikspeicher/
      memory: https://www.tweakpc.de/news/33049/nvidia-tesla-k80-mit-zwei-gk210-gpus-und-24-gb-grafikspeicher/
      launch: >-
        the range is assumed, around 8.20 us in
        https://github.com/krrishnarraj/clpeak/tree/18c668f1c9/results/old/NVIDIA_CUDA
      compute_share: "assumed: usual for cuDNN and cuBLAS on layers that fill the GPU"
      memory_share: >-
        assumed, with the most that a test of bandwidth reaches as the high end: 152 GB/s in
        https://github.com/krrishnarraj/clpeak/tree/18c668f1c9/results/old/NVIDIA_CUDA
      convolutions: "assumed: cuDNN's implicit GEMM and Winograd"
