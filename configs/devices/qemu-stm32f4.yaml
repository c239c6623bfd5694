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
