name: qemu-stm32f4
kind: mcu
qemu: netduinoplus2
qemu_clock: 168 MHz
fpu: single
memory_map: {flash: 0x08000000, ram: 0x20000000}
uart: {kind: stm32f4, address: 0x40004400, clock: 168 MHz}
flash_timing:  # QEMU has no register for the caches, so they are taken to be on
  wait_states: 5
  line: 16 B
  code_cache: {size: 1 KiB, ways: 64}
  data_cache: {size: 128 B, ways: 8}
hardware:
  soc: STM32F405
  clusters:
    - {core: Cortex-M4, count: 1, clock: 168 MHz}
  ram: 128 KiB  # as on the chip; QEMU 7.2 maps 192
  flash: 1 MiB
  sources:
    soc: QEMU 7.2's monitor, by "info mtree" and "info qtree"
    clusters: QEMU 7.2's monitor, by "info mtree" and "info qtree"
    ram: QEMU 7.2's monitor, by "info mtree" and "info qtree"
    flash: QEMU 7.2's monitor, by "info mtree" and "info qtree"
    memory_map: QEMU 7.2's monitor, by "info mtree" and "info qtree"
    uart: QEMU 7.2's monitor, by "info mtree" and "info qtree"
    flash_timing: >-
      ST's RM0090, section 3.5
performance:
  cpu:
    peak:
      float32:
        products: 183 MFLOP/s
        depthwise: 123 MFLOP/s
        recurrent: 119 MFLOP/s
        elementwise: 23.5 MFLOP/s
        other: 48.5 MFLOP/s
      int8:
        products: 672 MOP/s
        depthwise: 265 MOP/s
        recurrent: 145 MOP/s
        elementwise: 64 MOP/s
        other: 206 MOP/s
      uint8:
        products: 232 MOP/s
        depthwise: 97.7 MOP/s
        recurrent: 145 MOP/s
        elementwise: 64 MOP/s
        other: 206 MOP/s
      int16:
        products: 125 MOP/s
        depthwise: 106 MOP/s
        recurrent: 145 MOP/s
        elementwise: 64 MOP/s
        other: 206 MOP/s
    cores: 1
    bandwidth: 672 MB/s
    launch: 1.2 us
    compute_share: {low: 15%, expected: 30%, high: 42%}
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
