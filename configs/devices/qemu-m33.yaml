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
      float32: 20 MFLOP/s
      int8: 80 MOP/s
    cores: 1
    bandwidth: 80 MB/s
    launch: 10 us
    compute_share: {low: 30%, expected: 42%, high: 55%}
    memory_share: {low: 15%, expected: 40%, high: 80%}
    convolutions: [direct]
    sources:
      peak: >-
        derived from the clock: SMLAD does two MACs in an instruction, at an assumed one a cycle.
        float32 is assumed to take a cycle an operation
      cores: as under hardware
      bandwidth: "assumed: a load of 4 bytes a cycle"
      launch: "assumed: 200 cycles"
      compute_share: >-
        derived: the four MLPerf Tiny models reach 40 to 49% of it in the instructions that
        docs/mcu.md counts on qemu-m33; the wider range is assumed
      memory_share: assumed
      convolutions: docs/kernels.md
