name: qemu-rv32
kind: mcu
qemu: virt
qemu_clock: 1 GHz  # mcycle counts QEMU's nanoseconds
fpu: none
memory_map: {flash: 0x80000000, ram: 0x90000000}
uart: {kind: ns16550, address: 0x10000000, clock: 3.6864 MHz}
hardware:
  soc: QEMU virt
  clusters:
    - {core: RV32IMC, count: 1, clock: 100 MHz}
  ram: 256 MiB
  flash: 256 MiB
  sources:
    soc: QEMU 7.2's monitor, by "info mtree" and "info qtree"
    clusters: "chosen: a common set of extensions, and a round clock"
    ram: "chosen: mprof tells QEMU this size"
    flash: "chosen: the first half of the machine's memory holds the image"
    memory_map: QEMU 7.2's monitor, by "info mtree" and "info qtree"
    uart: QEMU 7.2's monitor, by "info mtree" and "info qtree"
performance:
  cpu:
    peak:
      float32:
        products: 5.99 MFLOP/s
        depthwise: 6.98 MFLOP/s
        recurrent: 3.75 MFLOP/s
        elementwise: 1.38 MFLOP/s
        other: 1.38 MFLOP/s
      int8:
        products: 100 MOP/s
        depthwise: 71.2 MOP/s
        recurrent: 69.4 MOP/s
        elementwise: 15 MOP/s
        other: 37.7 MOP/s
      uint8:
        products: 93.3 MOP/s
        depthwise: 71.2 MOP/s
        recurrent: 69.4 MOP/s
        elementwise: 15 MOP/s
        other: 37.7 MOP/s
      int16:
        products: 63 MOP/s
        depthwise: 73.4 MOP/s
        recurrent: 69.4 MOP/s
        elementwise: 15 MOP/s
        other: 37.7 MOP/s
    cores: 1
    bandwidth: 400 MB/s
    launch: 2 us
    compute_share: {low: 14%, expected: 24%, high: 32%}
    memory_share: {low: 15%, expected: 40%, high: 80%}
    convolutions: [direct]
    sources:
      peak: >-
        int8 products are derived from the clock: a MAC is a multiply and an add, at an assumed one
        instruction a cycle. Each other rate is the clock, over the instructions for an operation
        that docs/reference/data-sheets.md counts on qemu-rv32, over the 32% that int8 products
        reach there, since all have one share
      cores: as under hardware
      bandwidth: "assumed: a load of 4 bytes a cycle"
      launch: "assumed: 200 cycles"
      compute_share: >-
        derived: the expected share gives the median of the times that
        docs/explanation/emulation.md's model has for public models on this board. The ends are
        assumed
      memory_share: assumed
      convolutions: docs/reference/kernels.md
