name: arduino-nano-33-ble
kind: mcu
# It has no probe_target, since pyOCD erases a locked chip to get in, and the bootloader with it.
fpu: single
memory_map: {flash: 0x00010000, ram: 0x20000200}
uart: {kind: nrf52, address: 0x40002000, clock: 16 MHz}  # UART0, on the pins TX and RX
setup:
  - write 0xE000E180 0x00020000  # NVIC ICER: the bootloader leaves RTC1's interrupt on
  - write 0x40002004 0x00000001  # UARTE0 TASKS_STOPRX: it leaves this running too
  - await 0x40002144 0x00000001
  - write 0x40002500 0x00000000  # UARTE0 ENABLE: off
  - write 0x40000000 0x00000001  # CLOCK TASKS_HFCLKSTART: the crystal
  - await 0x40000100 0x00000001
  - write 0x4001E540 0x00000001  # NVMC ICACHECNF: the instruction cache
  - write 0x50000808 0x00000008  # P1 OUTSET: P1.03 idles high
  - write 0x50000818 0x00000008  # P1 DIRSET
  - write 0x50000A28 0x00000000  # P1 PIN_CNF[10]: an input
  - write 0x4000250C 0x00000023  # UART0 PSEL.TXD
  - write 0x40002514 0x0000002A  # UART0 PSEL.RXD
flash_timing:
  wait_states: 2
  line: 8 B
  code_cache: {size: 2 KiB, ways: 1, register: 0x4001E540, bit: 0}  # NVMC ICACHECNF
hardware:
  soc: nRF52840
  clusters:
    - {core: Cortex-M4, count: 1, clock: 64 MHz}
  ram: 261632 B  # 256 KiB, less 512 bytes that Arduino's core keeps
  flash: 960 KiB  # 1 MiB, less the bootloader
  sources:
    soc: https://github.com/arduino/ArduinoCore-mbed/blob/b4ad4e7218/boards.txt
    clusters: https://github.com/NordicSemiconductor/nrfx/blob/aa83d4df8d/bsp/stable/mdk/system_nrf52.c
    ram: https://github.com/arduino/ArduinoCore-mbed/blob/b4ad4e7218/variants/ARDUINO_NANO33BLE/linker_script.ld
    flash: https://github.com/arduino/ArduinoCore-mbed/blob/b4ad4e7218/variants/ARDUINO_NANO33BLE/linker_script.ld
    memory_map: https://github.com/arduino/ArduinoCore-mbed/blob/b4ad4e7218/variants/ARDUINO_NANO33BLE/linker_script.ld
    uart: https://github.com/NordicSemiconductor/nrfx/blob/aa83d4df8d/bsp/stable/mdk/nrf52840.h
    setup: https://github.com/arduino/ArduinoCore-mbed/blob/b4ad4e7218/variants/ARDUINO_NANO33BLE/variant.cpp
    flash_timing: assumed
performance:
  cpu:
    peak:
      float32:
        products: 69.7 MFLOP/s
        depthwise: 46.8 MFLOP/s
        recurrent: 45.4 MFLOP/s
        elementwise: 8.94 MFLOP/s
        other: 18.5 MFLOP/s
      int8:
        products: 256 MOP/s
        depthwise: 101 MOP/s
        recurrent: 55.1 MOP/s
        elementwise: 24.4 MOP/s
        other: 78.6 MOP/s
      uint8:
        products: 88.3 MOP/s
        depthwise: 37.2 MOP/s
        recurrent: 55.1 MOP/s
        elementwise: 24.4 MOP/s
        other: 78.6 MOP/s
      int16:
        products: 47.7 MOP/s
        depthwise: 40.3 MOP/s
        recurrent: 55.1 MOP/s
        elementwise: 24.4 MOP/s
        other: 78.6 MOP/s
    cores: 1
    bandwidth: 256 MB/s
    launch: 3.1 us
    compute_share: {low: 17%, expected: 30%, high: 42%}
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
