name: nucleo-u575zi
kind: mcu
probe_target: stm32u575zitx
fpu: single
memory_map: {flash: 0x08000000, ram: 0x20000000}  # with TrustZone off
uart: {kind: stm32f7, address: 0x40013800, clock: 160 MHz, interrupt: 61}  # USART1
setup:
  - set   0x40030400 0x00000001  # ICACHE_CR: the flash's cache
  - set   0x46020C94 0x00000004  # RCC_AHB3ENR: PWR
  - set   0x4602080C 0x00030000  # PWR_VOSR: voltage range 1
  - await 0x4602080C 0x00008000
  - write 0x40022000 0x00000104  # FLASH_ACR: 4 wait states, and prefetch
  - await 0x40022000 0x00000004
  - write 0x46020C28 0x00040001  # RCC_PLL1CFGR: the internal 4 MHz, and the R output
  - set   0x4602080C 0x00040000  # PWR_VOSR: the booster, which the full speed needs
  - await 0x4602080C 0x00004000
  - write 0x46020C34 0x0101024F  # RCC_PLL1DIVR: x 80 / 2
  - set   0x46020C00 0x01000000  # RCC_CR: start the PLL
  - await 0x46020C00 0x02000000
  - set   0x46020C1C 0x00000003  # RCC_CFGR1: run from the PLL
  - await 0x46020C1C 0x0000000C
  - set   0x46020C8C 0x00000001  # RCC_AHB2ENR1: GPIOA
  - set   0x46020CA4 0x00004000  # RCC_APB2ENR: USART1
  - set   0x42020024 0x00000770  # GPIOA_AFRH: function 7 on PA9 and PA10
  - set   0x42020000 0x00280000  # GPIOA_MODER: use it
  - clear 0x42020000 0x00140000
registers:
  - 0x4602083C 0x00038000  # PWR_SVMSR: the supply is in range 1, which ST's HAL checks
flash_timing:
  wait_states: 4
  line: 16 B
  prefetch: {register: 0x40022000, bit: 8}  # FLASH_ACR
  cache: {size: 8 KiB, ways: 2, register: 0x40030400, bit: 0}  # ICACHE_CR
hardware:
  soc: STM32U575ZI
  clusters:
    - {core: Cortex-M33, count: 1, clock: 160 MHz}
  ram:
    - {name: SRAM1, address: 0x20000000, size: 192 KiB}
    - {name: SRAM2, address: 0x20030000, size: 64 KiB}
    - {name: SRAM3, address: 0x20040000, size: 512 KiB}
    - {name: SRAM4, address: 0x28000000, size: 16 KiB}
  flash: 2 MiB
  sources:
    soc: https://github.com/zephyrproject-rtos/zephyr/blob/0a04bc0d3d/boards/st/nucleo_u575zi_q/nucleo_u575zi_q.dts
    clusters: https://github.com/STMicroelectronics/STM32CubeU5/blob/d755f61889/Projects/NUCLEO-U575ZI-Q/Templates_LL/TrustZoneDisabled/Src/main.c
    ram: https://github.com/STMicroelectronics/cmsis_device_u5/blob/48a64b6a00/Include/stm32u575xx.h
    flash: https://github.com/STMicroelectronics/cmsis_device_u5/blob/48a64b6a00/Include/stm32u575xx.h
    memory_map: https://github.com/STMicroelectronics/cmsis_device_u5/blob/48a64b6a00/Include/stm32u575xx.h
    uart: https://github.com/STMicroelectronics/cmsis_device_u5/blob/48a64b6a00/Include/stm32u575xx.h
    setup: https://github.com/STMicroelectronics/STM32CubeU5/blob/d755f61889/Projects/NUCLEO-U575ZI-Q/Templates_LL/TrustZoneDisabled/Src/main.c
    probe_target: https://github.com/pyocd/pyOCD/blob/d1974ffdd1/pyocd/board/board_ids.py
    registers: https://github.com/STMicroelectronics/cmsis_device_u5/blob/48a64b6a00/Include/stm32u575xx.h
    flash_timing: >-
      the wait states are those of setup, and the cache is assumed. docs/explanation/emulation.md
      compares the result with measured times
performance:
  cpu:
    peak:
      float32:
        products: 174 MFLOP/s
        depthwise: 117 MFLOP/s
        recurrent: 114 MFLOP/s
        elementwise: 22.4 MFLOP/s
        other: 46.2 MFLOP/s
      int8:
        products: 640 MOP/s
        depthwise: 252 MOP/s
        recurrent: 138 MOP/s
        elementwise: 61 MOP/s
        other: 196 MOP/s
      uint8:
        products: 221 MOP/s
        depthwise: 93.1 MOP/s
        recurrent: 138 MOP/s
        elementwise: 61 MOP/s
        other: 196 MOP/s
      int16:
        products: 119 MOP/s
        depthwise: 101 MOP/s
        recurrent: 138 MOP/s
        elementwise: 61 MOP/s
        other: 196 MOP/s
    cores: 1
    bandwidth: 640 MB/s
    launch: 1.2 us
    compute_share: {low: 20%, expected: 38%, high: 45%}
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
