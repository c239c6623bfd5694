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
