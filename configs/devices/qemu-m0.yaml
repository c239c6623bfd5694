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
      float32: 0.727 MFLOP/s
      int8: 16 MOP/s
    cores: 1
    bandwidth: 64 MB/s
    launch: 12 us
    compute_share: {low: 16%, expected: 22%, high: 28%}
    memory_share: {low: 15%, expected: 40%, high: 80%}
    convolutions: [direct]
    sources:
      peak: >-
        derived from the clock: a MAC is a multiply and an add, at an assumed one instruction a
        cycle. float32 is in software, where a multiply or an add took 100 instructions on qemu-m0.
        Its peak is that rate over the 22% that int8 reaches there, since the two have one share
      cores: as under hardware
      bandwidth: "assumed: a load of 4 bytes a cycle"
      launch: "assumed: 200 cycles"
      compute_share: >-
        derived: the four MLPerf Tiny models reach 21 to 25% of it in the instructions that
        docs/mcu.md counts on qemu-m0; the wider range is assumed
      memory_share: assumed
      convolutions: docs/kernels.md
