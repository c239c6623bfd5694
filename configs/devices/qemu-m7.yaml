name: qemu-m7
kind: mcu
qemu: mps2-an500
qemu_clock: 25 MHz
fpu: double
memory_map: {flash: 0x00000000, ram: 0x20000000}
uart: {kind: cmsdk, address: 0x40004000, clock: 25 MHz}
hardware:
  soc: MPS2 AN500
  clusters:
    - {core: Cortex-M7, count: 1, clock: 25 MHz}
  ram: 4 MiB
  flash: 4 MiB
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
        products: 27.2 MFLOP/s
        depthwise: 18.3 MFLOP/s
        recurrent: 17.7 MFLOP/s
        elementwise: 3.49 MFLOP/s
        other: 7.22 MFLOP/s
      int8:
        products: 100 MOP/s
        depthwise: 39.4 MOP/s
        recurrent: 21.5 MOP/s
        elementwise: 9.53 MOP/s
        other: 30.7 MOP/s
      uint8:
        products: 34.5 MOP/s
        depthwise: 14.5 MOP/s
        recurrent: 21.5 MOP/s
        elementwise: 9.53 MOP/s
        other: 30.7 MOP/s
      int16:
        products: 18.6 MOP/s
        depthwise: 15.7 MOP/s
        recurrent: 21.5 MOP/s
        elementwise: 9.53 MOP/s
        other: 30.7 MOP/s
    cores: 1
    bandwidth: 100 MB/s
    launch: 8 us
    compute_share: {low: 25%, expected: 52%, high: 70%}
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
