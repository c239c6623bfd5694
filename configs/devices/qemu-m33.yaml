name: qemu-m33
kind: mcu
qemu: mps2-an505
qemu_clock: 20 MHz
fpu: single
memory_map: {vectors: 0x10000000, flash: 0x80000000, ram: 0x38000000}
uart: {kind: cmsdk, address: 0x50200000, clock: 20 MHz}
hardware:
  soc: MPS2 AN505
  clusters:
    - {core: Cortex-M33, count: 1, clock: 20 MHz}
  ram: 4 MiB
  flash: 16 MiB
  sources:
    soc: QEMU 7.2's monitor, by "info mtree" and "info qtree"
    clusters: QEMU 7.2's monitor, by "info mtree" and "info qtree"
    ram: QEMU 7.2's monitor, by "info mtree" and "info qtree"
    flash: QEMU 7.2's monitor, by "info mtree" and "info qtree"
    memory_map: QEMU 7.2's monitor, by "info mtree" and "info qtree"
    uart: QEMU 7.2's monitor, by "info mtree" and "info qtree"
performance:
  cpu:
    peak:
      float32:
        products: 21.8 MFLOP/s
        depthwise: 14.6 MFLOP/s
        recurrent: 14.2 MFLOP/s
        elementwise: 2.8 MFLOP/s
        other: 5.78 MFLOP/s
      int8:
        products: 80 MOP/s
        depthwise: 31.5 MOP/s
        recurrent: 17.2 MOP/s
        elementwise: 7.62 MOP/s
        other: 24.6 MOP/s
      uint8:
        products: 27.6 MOP/s
        depthwise: 11.6 MOP/s
        recurrent: 17.2 MOP/s
        elementwise: 7.62 MOP/s
        other: 24.6 MOP/s
      int16:
        products: 14.9 MOP/s
        depthwise: 12.6 MOP/s
        recurrent: 17.2 MOP/s
        elementwise: 7.62 MOP/s
        other: 24.6 MOP/s
    cores: 1
    bandwidth: 80 MB/s
    launch: 10 us
    compute_share: {low: 20%, expected: 40%, high: 45%}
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
