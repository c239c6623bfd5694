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
      float32: 25 MFLOP/s
      int8: 100 MOP/s
    cores: 1
    bandwidth: 100 MB/s
    launch: 8 us
    compute_share: {low: 30%, expected: 42%, high: 55%}
    memory_share: {low: 15%, expected: 40%, high: 80%}
    convolutions: [direct]
    sources:
      peak: >-
        derived from the clock: SMLAD does two MACs in an instruction, and mprof counts one a cycle
        in QEMU. float32 is assumed to take a cycle an operation
      cores: as under hardware
      bandwidth: "assumed: a load of 4 bytes a cycle"
      launch: "assumed: 200 cycles"
      compute_share: >-
        derived: the four MLPerf Tiny models reach 39 to 49% of it in the instructions that
        docs/performance.md counts on qemu-m4; the wider range is assumed
      memory_share: assumed
      convolutions: docs/kernels.md
