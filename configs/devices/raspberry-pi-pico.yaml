name: raspberry-pi-pico
kind: mcu
probe_target: rp2040
fpu: none
boot_rom: rp2040
memory_map: {flash: 0x10000000, ram: 0x20000000}
uart: {kind: pl011, address: 0x40034000, clock: 125 MHz}  # UART0, on GP0 and GP1
setup:
  - write 0x4002400C 0x0000011A  # XOSC STARTUP: wait 6 ms
  - write 0x40024000 0x00FABAA0  # XOSC CTRL: start the 12 MHz crystal
  - await 0x40024004 0x80000000
  - clear 0x4000803C 0x00000001  # CLK_SYS_CTRL: leave the PLL, which a probe's reset may not do
  - await 0x40008044 0x00000001
  - write 0x40008030 0x00000002  # CLK_REF_CTRL: the crystal
  - await 0x40008038 0x00000004
  - set   0x4000C000 0x00401120  # RESETS: PLL_SYS, UART0, IO_BANK0 and PADS_BANK0
  - clear 0x4000C000 0x00001000  # release the PLL
  - await 0x4000C008 0x00001000
  - write 0x40028000 0x00000001  # PLL_SYS CS: the crystal, undivided
  - write 0x40028008 0x0000007D  # FBDIV_INT: x 125
  - clear 0x40028004 0x00000021  # PWR: start it
  - await 0x40028000 0x80000000
  - write 0x4002800C 0x00062000  # PRIM: / 6 / 2
  - clear 0x40028004 0x00000008  # PWR: start the dividers
  - write 0x40008040 0x00000100  # CLK_SYS_DIV: 1
  - write 0x4000803C 0x00000000  # CLK_SYS_CTRL: PLL_SYS is the auxiliary source
  - set   0x4000803C 0x00000001  # run from it
  - await 0x40008044 0x00000002
  - write 0x40008048 0x00000800  # CLK_PERI_CTRL: the core's clock
  - clear 0x4000C000 0x00400120  # RESETS: release the others
  - await 0x4000C008 0x00400120
  - write 0x40014004 0x00000002  # GPIO0_CTRL: UART0's TX
  - write 0x4001400C 0x00000002  # GPIO1_CTRL: UART0's RX
  - write 0x4001C004 0x0000005A  # both pads: connected, and pulled up
  - write 0x4001C008 0x0000005A
flash_timing:
  wait_states: 58
  line: 8 B
  cache: {size: 16 KiB, ways: 2}
hardware:
  soc: RP2040
  clusters:
    - {core: Cortex-M0+, count: 2, clock: 125 MHz}
  ram: 256 KiB  # the SDK keeps 8 KiB more for the two cores' stacks
  flash: 2 MiB
  sources:
    soc: https://github.com/raspberrypi/pico-sdk/blob/a1438dff1d/src/boards/include/boards/pico.h
    clusters: https://github.com/raspberrypi/pico-sdk/blob/a1438dff1d/src/rp2040/hardware_regs/include/hardware/platform_defs.h
    ram: https://github.com/raspberrypi/pico-sdk/blob/a1438dff1d/src/rp2_common/pico_crt0/rp2040/memmap_default.ld
    flash: https://github.com/raspberrypi/pico-sdk/blob/a1438dff1d/src/boards/include/boards/pico.h
    memory_map: https://github.com/raspberrypi/pico-sdk/blob/a1438dff1d/src/rp2040/hardware_regs/include/hardware/regs/addressmap.h
    boot_rom: https://github.com/raspberrypi/pico-sdk/blob/a1438dff1d/src/rp2040/boot_stage2/boot2_w25q080.S
    uart: https://github.com/raspberrypi/pico-sdk/blob/a1438dff1d/src/rp2040/hardware_regs/include/hardware/regs/uart.h
    setup: https://github.com/raspberrypi/pico-sdk/blob/a1438dff1d/src/rp2_common/pico_runtime_init/runtime_init_clocks.c
    probe_target: https://github.com/pyocd/pyOCD/blob/d1974ffdd1/pyocd/target/builtin/__init__.py
    flash_timing: >-
      assumed: a cache like the RP2350's, and for a line 28 clocks of a flash at half the core's
      clock, and 2 cycles more
performance:
  cpu:
    peak:
      float32:
        products: 6.76 MFLOP/s
        depthwise: 8.13 MFLOP/s
        recurrent: 4.18 MFLOP/s
        elementwise: 1.45 MFLOP/s
        other: 1.45 MFLOP/s
      int8:
        products: 125 MOP/s
        depthwise: 68.4 MOP/s
        recurrent: 91.3 MOP/s
        elementwise: 12.7 MOP/s
        other: 44.4 MOP/s
      uint8:
        products: 145 MOP/s
        depthwise: 71.7 MOP/s
        recurrent: 91.3 MOP/s
        elementwise: 12.7 MOP/s
        other: 44.4 MOP/s
      int16:
        products: 97.8 MOP/s
        depthwise: 68.8 MOP/s
        recurrent: 91.3 MOP/s
        elementwise: 12.7 MOP/s
        other: 44.4 MOP/s
    cores: 1
    bandwidth: 500 MB/s
    launch: 1.6 us
    compute_share: {low: 8%, expected: 13%, high: 18%}
    memory_share: {low: 3%, expected: 40%, high: 80%}
    convolutions: [direct]
    sources:
      peak: >-
        int8 products are derived from the clock: a MAC is a multiply and an add, at an assumed one
        instruction a cycle. Each other rate is the clock, over the instructions for an operation
        that docs/reference/data-sheets.md counts on qemu-m0, over the 22% that int8 products reach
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
