name: qemu-m0
kind: mcu
qemu: microbit
qemu_clock: 16 MHz
fpu: none
memory_map: {flash: 0x00000000, ram: 0x20000000}
uart: {kind: nrf52, address: 0x40002000, clock: 16 MHz}
hardware:
  soc: nRF51822
  clusters:
    - {core: Cortex-M0, count: 1, clock: 16 MHz}  # it has the Cortex-M0+'s instructions
  ram: 256 MiB
  flash: 256 MiB
  sources:
    soc: QEMU 7.2's monitor, by "info mtree" and "info qtree"
    clusters: QEMU 7.2's monitor, by "info mtree" and "info qtree"
    ram: "chosen: mprof tells QEMU this size, in place of the chip's"
    flash: "chosen: all the addresses below the chip's FICR, in place of the chip's size"
    memory_map: QEMU 7.2's monitor, by "info mtree" and "info qtree"
    uart: QEMU 7.2's monitor, by "info mtree" and "info qtree"
performance:
  cpu:
    peak:
      float32:
        products: 0.865 MFLOP/s
        depthwise: 1.04 MFLOP/s
        recurrent: 0.535 MFLOP/s
        elementwise: 0.186 MFLOP/s
        other: 0.186 MFLOP/s
      int8:
        products: 16 MOP/s
        depthwise: 8.75 MOP/s
        recurrent: 11.7 MOP/s
        elementwise: 1.62 MOP/s
        other: 5.68 MOP/s
      uint8:
        products: 18.6 MOP/s
        depthwise: 9.18 MOP/s
        recurrent: 11.7 MOP/s
        elementwise: 1.62 MOP/s
        other: 5.68 MOP/s
      int16:
        products: 12.5 MOP/s
        depthwise: 8.8 MOP/s
        recurrent: 11.7 MOP/s
        elementwise: 1.62 MOP/s
        other: 5.68 MOP/s
    cores: 1
    bandwidth: 64 MB/s
    launch: 12 us
    compute_share: {low: 9%, expected: 15%, high: 19%}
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
