name: raspberry-pi-pico-2
kind: mcu
probe_target: rp2350
fpu: single
boot_rom: rp2350
memory_map: {flash: 0x10000000, ram: 0x20000000}
uart: {kind: pl011, address: 0x40070000, clock: 150 MHz}  # UART0, on GP0 and GP1
setup:
  - write 0x4004800C 0x0000011A  # XOSC STARTUP: wait 6 ms
  - write 0x40048000 0x00FABAA0  # XOSC CTRL: start the 12 MHz crystal
  - await 0x40048004 0x80000000
  - clear 0x4001003C 0x00000001  # CLK_SYS_CTRL: leave the PLL, which a probe's reset may not do
  - await 0x40010044 0x00000001
  - write 0x40010030 0x00000002  # CLK_REF_CTRL: the crystal
  - await 0x40010038 0x00000004
  - set   0x40020000 0x04004240  # RESETS: PLL_SYS, UART0, IO_BANK0 and PADS_BANK0
  - clear 0x40020000 0x00004000  # release the PLL
  - await 0x40020008 0x00004000
  - write 0x40050000 0x00000001  # PLL_SYS CS: the crystal, undivided
  - write 0x40050008 0x0000007D  # FBDIV_INT: x 125
  - clear 0x40050004 0x00000021  # PWR: start it
  - await 0x40050000 0x80000000
  - write 0x4005000C 0x00052000  # PRIM: / 5 / 2
  - clear 0x40050004 0x00000008  # PWR: start the dividers
  - write 0x40010040 0x00010000  # CLK_SYS_DIV: 1
  - write 0x4001003C 0x00000000  # CLK_SYS_CTRL: PLL_SYS is the auxiliary source
  - set   0x4001003C 0x00000001  # run from it
  - await 0x40010044 0x00000002
  - write 0x40010048 0x00000800  # CLK_PERI_CTRL: the core's clock
  - clear 0x40020000 0x04000240  # RESETS: release the others
  - await 0x40020008 0x04000240
  - write 0x40028004 0x00000002  # GPIO0_CTRL: UART0's TX
  - write 0x4002800C 0x00000002  # GPIO1_CTRL: UART0's RX
  - write 0x40038004 0x0000005A  # both pads: connected, and pulled up
  - write 0x40038008 0x0000005A
flash_timing:
  wait_states: 110
  sequential_wait_states: 48
  line: 8 B
  cache: {size: 16 KiB, ways: 2}
hardware:
  soc: RP2350
  clusters:
    - {core: Cortex-M33, count: 2, clock: 150 MHz}
  ram: 512 KiB  # the SDK keeps 8 KiB more for the two cores' stacks
  flash: 4 MiB
  sources:
    soc: https://github.com/raspberrypi/pico-sdk/blob/a1438dff1d/src/boards/include/boards/pico2.h
    clusters: https://github.com/raspberrypi/pico-sdk/blob/a1438dff1d/src/rp2350/hardware_regs/include/hardware/platform_defs.h
    ram: https://github.com/raspberrypi/pico-sdk/blob/a1438dff1d/src/rp2_common/pico_crt0/rp2350/memmap_default.ld
    flash: https://github.com/raspberrypi/pico-sdk/blob/a1438dff1d/src/boards/include/boards/pico2.h
    memory_map: https://github.com/raspberrypi/pico-sdk/blob/a1438dff1d/src/rp2350/hardware_regs/include/hardware/regs/addressmap.h
    boot_rom: https://github.com/raspberrypi/pico-sdk/blob/a1438dff1d/src/rp2_common/pico_crt0/embedded_start_block.inc.S
    uart: https://github.com/raspberrypi/pico-sdk/blob/a1438dff1d/src/rp2350/hardware_regs/include/hardware/regs/uart.h
    setup: https://github.com/raspberrypi/pico-sdk/blob/a1438dff1d/src/rp2_common/pico_runtime_init/runtime_init_clocks.c
    probe_target: https://github.com/pyocd/pyOCD/blob/d1974ffdd1/pyocd/target/builtin/__init__.py
    flash_timing: >-
      the RP2350 Datasheet, section 4.4, gives the cache. A line takes 36 clocks of a flash at a
      third of the core's clock, or 16 if it follows the last, and 2 cycles more are assumed
performance:
  cpu:
    peak:
      float32:
        products: 163 MFLOP/s
        depthwise: 110 MFLOP/s
        recurrent: 106 MFLOP/s
        elementwise: 21 MFLOP/s
        other: 43.3 MFLOP/s
      int8:
        products: 600 MOP/s
        depthwise: 236 MOP/s
        recurrent: 129 MOP/s
        elementwise: 57.2 MOP/s
        other: 184 MOP/s
      uint8:
        products: 207 MOP/s
        depthwise: 87.3 MOP/s
        recurrent: 129 MOP/s
        elementwise: 57.2 MOP/s
        other: 184 MOP/s
      int16:
        products: 112 MOP/s
        depthwise: 94.4 MOP/s
        recurrent: 129 MOP/s
        elementwise: 57.2 MOP/s
        other: 184 MOP/s
    cores: 1
    bandwidth: 600 MB/s
    launch: 1.3 us
    compute_share: {low: 12%, expected: 22%, high: 42%}
    memory_share: {low: 3%, expected: 40%, high: 80%}
    convolutions: [direct]
    sources:
      peak: >-
        int8 products are derived from the clock: SMLAD does two MACs in an instruction, at an
        assumed one a cycle. Each other rate is the clock, over the instructions for an operation
        that docs/reference/data-sheets.md counts on qemu-m4, over the 45% that int8 products reach
        there, since all have one share
      cores: mprof's kernels run on one of the two
      bandwidth: "assumed: a load of 4 bytes a cycle"
      launch: "assumed: 200 cycles"
      compute_share: >-
        derived: the expected share gives the median of the times that
        docs/explanation/emulation.md's model has for public models on this board. The ends are
        assumed
      memory_share: "assumed: the low end is for weights that stream from the serial flash"
      convolutions: docs/reference/kernels.md
