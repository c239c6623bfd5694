name: nucleo-f746zg
kind: mcu
probe_target: stm32f746zgtx
fpu: single
caches: true
memory_map: {flash: 0x08000000, ram: 0x20000000}  # 64 KiB of DTCM, then SRAM1 and SRAM2
uart: {kind: stm32f7, address: 0x40004800, clock: 54 MHz, interrupt: 39}  # USART3
setup:
  - set   0x40023840 0x10040000  # RCC_APB1ENR: PWR and USART3
  - set   0x40023830 0x00000008  # RCC_AHB1ENR: GPIOD
  - set   0x40007000 0x0000C000  # PWR_CR1: voltage scale 1
  - write 0x40023804 0x29006C10  # RCC_PLLCFGR: the internal 16 MHz / 16 x 432 / 2
  - set   0x40023800 0x01000000  # RCC_CR: start the PLL
  - await 0x40023800 0x02000000
  - set   0x40007000 0x00010000  # PWR_CR1: over-drive, for more than 180 MHz
  - await 0x40007004 0x00010000
  - set   0x40007000 0x00020000  # switch to it
  - await 0x40007004 0x00020000
  - write 0x40023C00 0x00000307  # FLASH_ACR: 7 wait states, prefetch and ART
  - await 0x40023C00 0x00000007
  - write 0x40023808 0x00009400  # RCC_CFGR: APB1 at a quarter, APB2 at half speed
  - set   0x40023808 0x00000002  # run from the PLL
  - await 0x40023808 0x00000008
  - set   0x40020C24 0x00000077  # GPIOD_AFRH: function 7 on PD8 and PD9
  - set   0x40020C00 0x000A0000  # GPIOD_MODER: use it
flash_timing:
  wait_states: 11
  line: 32 B
  code_cache: {size: 4 KiB, ways: 2, register: 0xE000ED14, bit: 17}  # the core's CCR
  data_cache: {size: 4 KiB, ways: 4, register: 0xE000ED14, bit: 16}
hardware:
  soc: STM32F746ZG
  clusters:
    - {core: Cortex-M7, count: 1, clock: 216 MHz}
  ram: 320 KiB
  flash: 1 MiB
  sources:
    soc: https://github.com/zephyrproject-rtos/zephyr/blob/8ea453801a/boards/st/nucleo_f746zg/doc/index.rst
    clusters: https://github.com/zephyrproject-rtos/zephyr/blob/8ea453801a/boards/st/nucleo_f746zg/doc/index.rst
    ram: https://github.com/STMicroelectronics/cmsis_device_f7/blob/b01bc43ffe/Include/stm32f746xx.h
    flash: https://github.com/STMicroelectronics/cmsis_device_f7/blob/b01bc43ffe/Include/stm32f746xx.h
    memory_map: https://github.com/STMicroelectronics/cmsis_device_f7/blob/b01bc43ffe/Include/stm32f746xx.h
    uart: https://github.com/STMicroelectronics/cmsis_device_f7/blob/b01bc43ffe/Include/stm32f746xx.h
    setup: https://github.com/STMicroelectronics/STM32CubeF7/blob/3600603267/Projects/STM32F746ZG-Nucleo/Templates/Src/main.c
    probe_target: https://github.com/pyocd/pyOCD/blob/d1974ffdd1/pyocd/board/board_ids.py
    flash_timing: >-
      setup has 7 wait states, and a line's other four transfers are assumed to add 4. The caches
      are assumed. docs/explanation/emulation.md compares the result with measured times
performance:
  cpu:
    peak:
      float32:
        products: 235 MFLOP/s
        depthwise: 158 MFLOP/s
        recurrent: 153 MFLOP/s
        elementwise: 30.2 MFLOP/s
        other: 62.4 MFLOP/s
      int8:
        products: 864 MOP/s
        depthwise: 340 MOP/s
        recurrent: 186 MOP/s
        elementwise: 82.3 MOP/s
        other: 265 MOP/s
      uint8:
        products: 298 MOP/s
        depthwise: 126 MOP/s
        recurrent: 186 MOP/s
        elementwise: 82.3 MOP/s
        other: 265 MOP/s
      int16:
        products: 161 MOP/s
        depthwise: 136 MOP/s
        recurrent: 186 MOP/s
        elementwise: 82.3 MOP/s
        other: 265 MOP/s
    cores: 1
    bandwidth: 864 MB/s
    launch: 0.93 us
    compute_share: {low: 22%, expected: 49%, high: 70%}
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
