name: qemu-stm32f4
kind: mcu
qemu: netduinoplus2
qemu_clock: 168 MHz
fpu: single
memory_map: {flash: 0x08000000, ram: 0x20000000}
uart: {kind: stm32f4, address: 0x40004400, clock: 168 MHz}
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
performance:
  cpu:
    peak:
      float32: 168 MFLOP/s
      int8: 672 MOP/s
    cores: 1
    bandwidth: 672 MB/s
    launch: 1.2 us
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
