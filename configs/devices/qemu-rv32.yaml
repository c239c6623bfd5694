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
      float32: 4.96 MFLOP/s
      int8: 100 MOP/s
    cores: 1
    bandwidth: 400 MB/s
    launch: 2 us
    compute_share: {low: 23%, expected: 32%, high: 40%}
    memory_share: {low: 15%, expected: 40%, high: 80%}
    convolutions: [direct]
    sources:
      peak: >-
        derived from the clock: a MAC is a multiply and an add, at an assumed one instruction a
        cycle. float32 is in software, where a multiply or an add took 63 instructions on qemu-rv32.
        Its peak is that rate over the 32% that int8 reaches there, since the two have one share
      cores: as under hardware
      bandwidth: "assumed: a load of 4 bytes a cycle"
      launch: "assumed: 200 cycles"
      compute_share: >-
        derived: the four MLPerf Tiny models reach 30 to 34% of it in the instructions that
        docs/mcu.md counts on qemu-rv32; the wider range is assumed
      memory_share: assumed
      convolutions: docs/kernels.md
