name: nrf52840-dk
kind: mcu
probe_target: nrf52840
fpu: single
memory_map: {flash: 0x00000000, ram: 0x20000000}
uart: {kind: nrf52, address: 0x40002000, clock: 16 MHz}  # UART0
setup:
  - if_at_least 0x10000134 5     # FICR: from this revision on, a reset locks the debug port
  - copy  0x40000558 0x10001208  # APPROTECT DISABLE from UICR APPROTECT, which pyOCD sets to open
  - write 0x40000000 0x00000001  # CLOCK TASKS_HFCLKSTART: the crystal
  - await 0x40000100 0x00000001
  - write 0x4001E540 0x00000001  # NVMC ICACHECNF: the instruction cache
  - write 0x50000508 0x00000040  # P0 OUTSET: P0.06 idles high
  - write 0x5000050C 0x00000020  # P0 OUTCLR: P0.05 is RTS, which the J-Link samples, so hold it low
  - write 0x50000518 0x00000060  # P0 DIRSET
  - write 0x50000720 0x00000000  # P0 PIN_CNF[8]: an input
  - write 0x4000250C 0x00000006  # UART0 PSEL.TXD
  - write 0x40002514 0x00000008  # UART0 PSEL.RXD
flash_timing:
  wait_states: 2
  line: 8 B
  code_cache: {size: 2 KiB, ways: 1, register: 0x4001E540, bit: 0}  # NVMC ICACHECNF
hardware:
  soc: nRF52840
  clusters:
    - {core: Cortex-M4, count: 1, clock: 64 MHz}
  ram: 256 KiB
  flash: 1 MiB
  sources:
    soc: https://github.com/zephyrproject-rtos/zephyr/blob/dbf0c6e017/boards/nordic/nrf52840dk/doc/index.rst
    clusters: https://github.com/NordicSemiconductor/nrfx/blob/aa83d4df8d/bsp/stable/mdk/system_nrf52.c
    ram: https://github.com/NordicSemiconductor/nrfx/blob/aa83d4df8d/bsp/stable/mdk/nrf52840_xxaa.ld
    flash: https://github.com/NordicSemiconductor/nrfx/blob/aa83d4df8d/bsp/stable/mdk/nrf52840_xxaa.ld
    memory_map: https://github.com/NordicSemiconductor/nrfx/blob/aa83d4df8d/bsp/stable/mdk/nrf52840_xxaa.ld
    uart: https://github.com/NordicSemiconductor/nrfx/blob/aa83d4df8d/bsp/stable/mdk/nrf52840.h
    setup: >-
      https://github.com/NordicSemiconductor/nrfx/blob/aa83d4df8d/bsp/stable/mdk/nrf52840.h, and
      system_nrf52_approtect.h and nrf52_erratas.h beside it
    probe_target: https://github.com/pyocd/pyOCD/blob/d1974ffdd1/pyocd/board/board_ids.py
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
