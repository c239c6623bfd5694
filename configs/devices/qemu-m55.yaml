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
      float32: 32 MFLOP/s
      int8: 1.024 GOP/s
    cores: 1
    bandwidth: 512 MB/s
    launch: 6.2 us
    compute_share: {low: 12%, expected: 22%, high: 40%}
    memory_share: {low: 15%, expected: 40%, high: 80%}
    convolutions: [direct]
    sources:
      peak: >-
        derived from the clock: Helium's VMLADAV does 16 MACs in an instruction, and mprof counts
        one a cycle in QEMU. float32 is assumed to take a cycle an operation
      cores: as under hardware
      bandwidth: "assumed: a load of 16 bytes a cycle"
      launch: "assumed: 200 cycles"
      compute_share: >-
        derived: the four MLPerf Tiny models reach 16 to 32% of it in the instructions that
        docs/performance.md counts on qemu-m55; the wider range is assumed
      memory_share: assumed
      convolutions: docs/kernels.md
