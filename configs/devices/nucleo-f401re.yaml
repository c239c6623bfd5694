name: nucleo-f401re
kind: mcu
probe_target: stm32f401retx
fpu: single
memory_map: {flash: 0x08000000, ram: 0x20000000}
uart: {kind: stm32f4, address: 0x40004400, clock: 42 MHz, interrupt: 38}  # USART2
setup:
  - write 0x40023C00 0x00000602  # FLASH_ACR: 2 wait states, both caches, and no prefetch
  - await 0x40023C00 0x00000002
  - set   0x40023840 0x10020000  # RCC_APB1ENR: PWR and USART2
  - write 0x40007000 0x00008000  # PWR_CR: voltage scale 2
  - write 0x40023804 0x27015410  # RCC_PLLCFGR: the internal 16 MHz / 16 x 336 / 4
  - set   0x40023800 0x01000000  # RCC_CR: start the PLL
  - await 0x40023800 0x02000000
  - write 0x40023808 0x00001000  # RCC_CFGR: APB1 at half speed
  - set   0x40023808 0x00000002  # run from the PLL
  - await 0x40023808 0x00000008
  - set   0x40023830 0x00000001  # RCC_AHB1ENR: GPIOA
  - set   0x40020020 0x00007700  # GPIOA_AFRL: function 7 on PA2 and PA3
  - set   0x40020000 0x000000A0  # GPIOA_MODER: use it
flash_timing:
  wait_states: 2
  line: 16 B
  prefetch: {register: 0x40023C00, bit: 8}  # FLASH_ACR
  code_cache: {size: 1 KiB, ways: 64, register: 0x40023C00, bit: 9}
  data_cache: {size: 128 B, ways: 8, register: 0x40023C00, bit: 10}
hardware:
  soc: STM32F401RE
  clusters:
    - {core: Cortex-M4, count: 1, clock: 84 MHz}
  ram: 96 KiB
  flash: 512 KiB
  sources:
    soc: https://github.com/zephyrproject-rtos/zephyr/blob/69fbc7a578/boards/st/nucleo_f401re/doc/index.rst
    clusters: https://github.com/zephyrproject-rtos/zephyr/blob/69fbc7a578/boards/st/nucleo_f401re/doc/index.rst
    ram: https://github.com/STMicroelectronics/cmsis_device_f4/blob/cdbad76185/Include/stm32f401xe.h
    flash: https://github.com/STMicroelectronics/cmsis_device_f4/blob/cdbad76185/Include/stm32f401xe.h
    memory_map: https://github.com/STMicroelectronics/cmsis_device_f4/blob/cdbad76185/Include/stm32f401xe.h
    uart: https://github.com/STMicroelectronics/cmsis_device_f4/blob/cdbad76185/Include/stm32f401xe.h
    setup: https://github.com/STMicroelectronics/STM32CubeF4/blob/3d6be4bd40/Projects/STM32F401RE-Nucleo/Templates/Src/main.c
    probe_target: https://github.com/pyocd/pyOCD/blob/d1974ffdd1/pyocd/board/board_ids.py
    flash_timing: >-
      the wait states are those of setup. The caches are taken to be the STM32F405's, in ST's RM0090
performance:
  cpu:
    peak:
      float32:
        products: 91.5 MFLOP/s
        depthwise: 61.4 MFLOP/s
        recurrent: 59.6 MFLOP/s
        elementwise: 11.7 MFLOP/s
        other: 24.3 MFLOP/s
      int8:
        products: 336 MOP/s
        depthwise: 132 MOP/s
        recurrent: 72.4 MOP/s
        elementwise: 32 MOP/s
        other: 103 MOP/s
      uint8:
        products: 116 MOP/s
        depthwise: 48.9 MOP/s
        recurrent: 72.4 MOP/s
        elementwise: 32 MOP/s
        other: 103 MOP/s
      int16:
        products: 62.6 MOP/s
        depthwise: 52.9 MOP/s
        recurrent: 72.4 MOP/s
        elementwise: 32 MOP/s
        other: 103 MOP/s
    cores: 1
    bandwidth: 336 MB/s
    launch: 2.4 us
    compute_share: {low: 18%, expected: 33%, high: 45%}
    memory_share: {low: 15%, expected: 40%, high: 80%}
    convolutions: [direct]
    sources:
      peak: >-
        int8 products are derived from the clock: SMLAD does two MACs in an instruction, at an
        assumed one a cycle. Each other rate is the clock, over the instructions for an operation
        that docs/reference/data-sheets.md counts on qemu-m4, over the 45% that int8 products reach
        there, since all have one share
      cores: as under hardware
      bandwidth: "assumed: a load of 4 bytes a cycle"
      launch: "assumed: 200 cycles"
      compute_share: >-
        derived: the expected share gives the median of the times that
        docs/explanation/emulation.md's model has for public models on this board. The ends are
        assumed
      memory_share: assumed
      convolutions: docs/reference/kernels.md
