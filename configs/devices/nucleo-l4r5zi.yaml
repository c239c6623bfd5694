name: nucleo-l4r5zi
kind: mcu
probe_target: stm32l4r5zitx
fpu: single
memory_map: {flash: 0x08000000, ram: 0x20000000}
uart: {kind: stm32lp, address: 0x40008000, clock: 120 MHz, interrupt: 70}  # LPUART1
setup:
  - set   0x40021058 0x10000000  # RCC_APB1ENR1: PWR
  - clear 0x40007080 0x00000100  # PWR_CR5: boost mode, for more than 80 MHz
  - write 0x40022000 0x00000605  # FLASH_ACR: 5 wait states, both caches, and no prefetch
  - await 0x40022000 0x00000005
  - write 0x4002100C 0x01003C01  # RCC_PLLCFGR: the internal 4 MHz x 60 / 2
  - set   0x40021000 0x01000000  # RCC_CR: start the PLL
  - await 0x40021000 0x02000000
  - write 0x40021008 0x00000080  # RCC_CFGR: half speed at first, so that the supply does not dip
  - set   0x40021008 0x00000003  # run from the PLL
  - await 0x40021008 0x0000000C
  - set   0x40007004 0x00000200  # PWR_CR2: port G has its supply
  - set   0x4002104C 0x00000040  # RCC_AHB2ENR: GPIOG
  - set   0x4002105C 0x00000001  # RCC_APB1ENR2: LPUART1
  - set   0x48001820 0x80000000  # GPIOG_AFRL: function 8 on PG7
  - set   0x48001824 0x00000008  # GPIOG_AFRH: and on PG8
  - set   0x48001800 0x00028000  # GPIOG_MODER: use it
  - clear 0x48001800 0x00014000
  - clear 0x40021008 0x00000080  # RCC_CFGR: full speed
flash_timing:
  wait_states: 5
  line: 8 B
  prefetch: {register: 0x40022000, bit: 8}  # FLASH_ACR
  code_cache: {size: 1 KiB, line: 32 B, ways: 32, register: 0x40022000, bit: 9, on_at_reset: true}
  data_cache: {size: 256 B, line: 32 B, ways: 8, register: 0x40022000, bit: 10, on_at_reset: true}
hardware:
  soc: STM32L4R5ZI
  clusters:
    - {core: Cortex-M4, count: 1, clock: 120 MHz}
  ram:
    - {name: SRAM1, address: 0x20000000, size: 192 KiB}
    - {name: SRAM2, address: 0x20030000, size: 64 KiB}
    - {name: SRAM3, address: 0x20040000, size: 384 KiB}
  flash: 2 MiB
  sources:
    soc: https://github.com/zephyrproject-rtos/zephyr/blob/ade5110a6a/boards/st/nucleo_l4r5zi/nucleo_l4r5zi.dts
    clusters: https://github.com/STMicroelectronics/STM32CubeL4/blob/8f38c030e0/Projects/NUCLEO-L4R5ZI/Templates/Src/main.c
    ram: https://github.com/STMicroelectronics/cmsis_device_l4/blob/a2530753e8/Source/Templates/iar/linker/stm32l4r5xx_flash.icf
    flash: https://github.com/STMicroelectronics/cmsis_device_l4/blob/a2530753e8/Include/stm32l4r5xx.h
    memory_map: https://github.com/STMicroelectronics/cmsis_device_l4/blob/a2530753e8/Include/stm32l4r5xx.h
    uart: https://github.com/STMicroelectronics/cmsis_device_l4/blob/a2530753e8/Include/stm32l4r5xx.h
    setup: https://github.com/STMicroelectronics/STM32CubeL4/blob/8f38c030e0/Projects/NUCLEO-L4R5ZI/Templates/Src/main.c
    probe_target: https://github.com/pyocd/pyOCD/blob/d1974ffdd1/pyocd/board/board_ids.py
    flash_timing: >-
      the wait states are those of setup, in dual-bank mode. The caches are taken to be the
      STM32G4's, in ST's RM0440. docs/explanation/emulation.md compares the result with measured
      times
performance:
  cpu:
    peak:
      float32:
        products: 131 MFLOP/s
        depthwise: 87.7 MFLOP/s
        recurrent: 85.2 MFLOP/s
        elementwise: 16.8 MFLOP/s
        other: 34.7 MFLOP/s
      int8:
        products: 480 MOP/s
        depthwise: 189 MOP/s
        recurrent: 103 MOP/s
        elementwise: 45.7 MOP/s
        other: 147 MOP/s
      uint8:
        products: 166 MOP/s
        depthwise: 69.8 MOP/s
        recurrent: 103 MOP/s
        elementwise: 45.7 MOP/s
        other: 147 MOP/s
      int16:
        products: 89.5 MOP/s
        depthwise: 75.5 MOP/s
        recurrent: 103 MOP/s
        elementwise: 45.7 MOP/s
        other: 147 MOP/s
    cores: 1
    bandwidth: 480 MB/s
    launch: 1.7 us
    compute_share: {low: 15%, expected: 26%, high: 36%}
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
