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
