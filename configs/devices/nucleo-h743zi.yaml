name: nucleo-h743zi
kind: mcu
probe_target: stm32h743zitx
fpu: double
caches: true
memory_map: {flash: 0x08000000, ram: 0x24000000}
uart: {kind: stm32f7, address: 0x40004800, clock: 100 MHz, interrupt: 39}  # USART3
setup:
  - write 0x5802480C 0x00000002  # PWR_CR3: the core's supply is the LDO
  - await 0x58024804 0x00002000
  - set   0x58024818 0x0000C000  # PWR_D3CR: voltage scale 1
  - await 0x58024818 0x00002000
  - write 0x51008108 0x00000001  # one read at a time from the AXI SRAM, which revision Y needs
  - write 0x58024428 0x00000200  # RCC_PLLCKSELR: the internal 64 MHz / 32
  - write 0x5802442C 0x00010004  # RCC_PLLCFGR: an input of 2 to 4 MHz, and the P output
  - write 0x58024430 0x0103038F  # RCC_PLL1DIVR: x 400 / 2
  - set   0x58024400 0x01000000  # RCC_CR: start the PLL
  - await 0x58024400 0x02000000
  - write 0x52002000 0x00000034  # FLASH_ACR: 4 wait states
  - write 0x58024418 0x00000048  # RCC_D1CFGR: AXI and AHB at half speed, and APB3 at half of that
  - write 0x5802441C 0x00000440  # RCC_D2CFGR: APB1 and APB2 too
  - write 0x58024420 0x00000040  # RCC_D3CFGR: and APB4
  - set   0x58024410 0x00000003  # RCC_CFGR: run from the PLL
  - await 0x58024410 0x00000018
  - set   0x580244E0 0x00000008  # RCC_AHB4ENR: GPIOD
  - set   0x580244E8 0x00040000  # RCC_APB1LENR: USART3
  - set   0x58020C24 0x00000077  # GPIOD_AFRH: function 7 on PD8 and PD9
  - set   0x58020C00 0x000A0000  # GPIOD_MODER: use it
  - clear 0x58020C00 0x00050000
flash_timing:
  wait_states: 18
  line: 32 B
  code_cache: {size: 16 KiB, ways: 2, register: 0xE000ED14, bit: 17}  # the core's CCR
  data_cache: {size: 16 KiB, ways: 4, register: 0xE000ED14, bit: 16}
hardware:
  soc: STM32H743ZI
  clusters:
    - {core: Cortex-M7, count: 1, clock: 400 MHz}  # as in ST's template. Zephyr sets 480 MHz
  ram:
    - {name: DTCM, address: 0x20000000, size: 128 KiB}
    - {name: AXI SRAM, address: 0x24000000, size: 512 KiB}
    - {name: SRAM1, address: 0x30000000, size: 128 KiB}
    - {name: SRAM2, address: 0x30020000, size: 128 KiB}
    - {name: SRAM3, address: 0x30040000, size: 32 KiB}
    - {name: SRAM4, address: 0x38000000, size: 64 KiB}
  flash: 2 MiB
  sources:
    soc: https://github.com/zephyrproject-rtos/zephyr/blob/19d4d34d4e/boards/st/nucleo_h743zi/nucleo_h743zi.dts
    clusters: https://github.com/STMicroelectronics/STM32CubeH7/blob/430c9b3b36/Projects/NUCLEO-H743ZI/Templates/Src/main.c
    ram: >-
      https://github.com/STMicroelectronics/cmsis_device_h7/blob/13ba9da797/Include/stm32h743xx.h
      and https://github.com/zephyrproject-rtos/zephyr/blob/0109ce069a/dts/arm/st/h7/stm32h743.dtsi
    flash: https://github.com/STMicroelectronics/cmsis_device_h7/blob/13ba9da797/Include/stm32h743xx.h
    memory_map: https://github.com/STMicroelectronics/cmsis_device_h7/blob/13ba9da797/Include/stm32h743xx.h
    uart: https://github.com/STMicroelectronics/cmsis_device_h7/blob/13ba9da797/Include/stm32h743xx.h
    setup: https://github.com/STMicroelectronics/STM32CubeH7/blob/430c9b3b36/Projects/NUCLEO-H743ZI/Templates/Src/main.c
    probe_target: https://github.com/pyocd/pyOCD/blob/d1974ffdd1/pyocd/board/board_ids.py
    flash_timing: >-
      setup has 4 wait states of a bus at half the core's clock, and a line's transfers are assumed
      to add 5 more of those. The caches are assumed
performance:
  cpu:
    peak:
      float32:
        products: 436 MFLOP/s
        depthwise: 292 MFLOP/s
        recurrent: 284 MFLOP/s
        elementwise: 55.9 MFLOP/s
        other: 116 MFLOP/s
      int8:
        products: 1.6 GOP/s
        depthwise: 630 MOP/s
        recurrent: 345 MOP/s
        elementwise: 152 MOP/s
        other: 491 MOP/s
      uint8:
        products: 552 MOP/s
        depthwise: 233 MOP/s
        recurrent: 345 MOP/s
        elementwise: 152 MOP/s
        other: 491 MOP/s
      int16:
        products: 298 MOP/s
        depthwise: 252 MOP/s
        recurrent: 345 MOP/s
        elementwise: 152 MOP/s
        other: 491 MOP/s
    cores: 1
    bandwidth: 1.6 GB/s
    launch: 0.5 us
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
