name: qemu-m55
kind: mcu
qemu: mps3-an547
qemu_clock: 32 MHz
fpu: double
memory_map: {vectors: 0x00000000, flash: 0x28000000, ram: 0x21000000}
uart: {kind: cmsdk, address: 0x49303000, clock: 32 MHz}
hardware:
  soc: MPS3 AN547
  clusters:
    - {core: Cortex-M55, count: 1, clock: 32 MHz}
  ram: 4 MiB
  flash: 8 MiB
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
        products: 190 MFLOP/s
        depthwise: 96.3 MFLOP/s
        recurrent: 79.1 MFLOP/s
        elementwise: 11.5 MFLOP/s
        other: 32.2 MFLOP/s
      int8:
        products: 1.024 GOP/s
        depthwise: 232 MOP/s
        recurrent: 83.1 MOP/s
        elementwise: 24.6 MOP/s
        other: 36.2 MOP/s
      uint8:
        products: 222 MOP/s
        depthwise: 64.1 MOP/s
        recurrent: 83.1 MOP/s
        elementwise: 24.6 MOP/s
        other: 36.2 MOP/s
      int16:
        products: 97 MOP/s
        depthwise: 73.5 MOP/s
        recurrent: 83.1 MOP/s
        elementwise: 24.6 MOP/s
        other: 36.2 MOP/s
    cores: 1
    bandwidth: 512 MB/s
    launch: 6.2 us
    compute_share: {low: 6%, expected: 16%, high: 22%}
    memory_share: {low: 15%, expected: 40%, high: 80%}
    convolutions: [direct]
    sources:
      peak: >-
        int8 products are derived from the clock: Helium's VMLADAV does 16 MACs in an instruction,
        at an assumed one a cycle. Each other rate is the clock, over the instructions for an
        operation that docs/reference/data-sheets.md counts on qemu-m55, over the 22% that int8
        products reach there, since all have one share
      cores: as under hardware
      bandwidth: "assumed: a load of 16 bytes a cycle"
      launch: "assumed: 200 cycles"
      compute_share: >-
        derived: the expected share gives the median of the times that
        docs/explanation/emulation.md's model has for public models on this board. The ends are
        assumed
      memory_share: assumed
      convolutions: docs/reference/kernels.md
