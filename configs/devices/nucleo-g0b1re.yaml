name: nucleo-g0b1re
kind: mcu
probe_target: stm32g0b1retx
fpu: none
memory_map: {flash: 0x08000000, ram: 0x20000000}
uart: {kind: stm32f7, address: 0x40004400, clock: 64 MHz, interrupt: 28}  # USART2
setup:
  - set   0x40022000 0x00000302  # FLASH_ACR: 2 wait states, prefetch and the cache
  - await 0x40022000 0x00000002
  - write 0x4002100C 0x30000802  # RCC_PLLCFGR: the internal 16 MHz x 8 / 2
  - set   0x40021000 0x01000000  # RCC_CR: start the PLL
  - await 0x40021000 0x02000000
  - set   0x40021008 0x00000002  # RCC_CFGR: run from the PLL
  - await 0x40021008 0x00000010
  - set   0x40021034 0x00000001  # RCC_IOPENR: GPIOA
  - set   0x4002103C 0x00020000  # RCC_APBENR1: USART2
  - set   0x50000020 0x00001100  # GPIOA_AFRL: function 1 on PA2 and PA3
  - clear 0x50000000 0x00000050  # GPIOA_MODER: use it
flash_timing:
  wait_states: 2
  line: 8 B
  prefetch: {register: 0x40022000, bit: 8}  # FLASH_ACR
  code_cache: {size: 16 B, ways: 2, register: 0x40022000, bit: 9, on_at_reset: true}
hardware:
  soc: STM32G0B1RE
  clusters:
    - {core: Cortex-M0+, count: 1, clock: 64 MHz}
  ram: 144 KiB
  flash: 512 KiB
  sources:
    soc: https://github.com/zephyrproject-rtos/zephyr/blob/400b5e50a4/boards/st/nucleo_g0b1re/nucleo_g0b1re.dts
    clusters: https://github.com/zephyrproject-rtos/zephyr/blob/400b5e50a4/boards/st/nucleo_g0b1re/nucleo_g0b1re.dts
    ram: https://github.com/STMicroelectronics/cmsis-device-g0/blob/f576c24e12/Source/Templates/iar/linker/stm32g0b1xx_flash.icf
    flash: https://github.com/STMicroelectronics/cmsis-device-g0/blob/f576c24e12/Source/Templates/iar/linker/stm32g0b1xx_flash.icf
    memory_map: https://github.com/STMicroelectronics/cmsis-device-g0/blob/f576c24e12/Include/stm32g0b1xx.h
    uart: https://github.com/zephyrproject-rtos/zephyr/blob/400b5e50a4/boards/st/nucleo_g0b1re/nucleo_g0b1re.dts
    setup: https://github.com/STMicroelectronics/cmsis-device-g0/blob/f576c24e12/Include/stm32g0b1xx.h
    probe_target: "derived: the chip's name, as ST's other CMSIS packs write it"
    flash_timing: ST's RM0444, section 3.3
performance:
  cpu:
    peak:
      float32:
        products: 3.46 MFLOP/s
        depthwise: 4.16 MFLOP/s
        recurrent: 2.14 MFLOP/s
        elementwise: 0.744 MFLOP/s
        other: 0.744 MFLOP/s
      int8:
        products: 64 MOP/s
        depthwise: 35 MOP/s
        recurrent: 46.8 MOP/s
        elementwise: 6.48 MOP/s
        other: 22.7 MOP/s
      uint8:
        products: 74.4 MOP/s
        depthwise: 36.7 MOP/s
        recurrent: 46.8 MOP/s
        elementwise: 6.48 MOP/s
        other: 22.7 MOP/s
      int16:
        products: 50 MOP/s
        depthwise: 35.2 MOP/s
        recurrent: 46.8 MOP/s
        elementwise: 6.48 MOP/s
        other: 22.7 MOP/s
    cores: 1
    bandwidth: 256 MB/s
    launch: 3.1 us
    compute_share: {low: 7%, expected: 12%, high: 18%}
    memory_share: {low: 15%, expected: 40%, high: 80%}
    convolutions: [direct]
    sources:
      peak: >-
        int8 products are derived from the clock: a MAC is a multiply and an add, at an assumed one
        instruction a cycle. Each other rate is the clock, over the instructions for an operation
        that docs/reference/data-sheets.md counts on qemu-m0, over the 22% that int8 products reach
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
