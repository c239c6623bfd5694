name: esp32-s3
kind: mcu
# An ESP32-S3-DevKitC with the N8 module, which has no PSRAM. mprof builds no firmware for it.
hardware:
  soc: ESP32-S3
  clusters:
    - {core: Xtensa LX7, count: 2, clock: 240 MHz}
  ram: 341760 B  # of 512 KiB: what ESP-IDF leaves to static data, beside its caches and bootloader
  flash: 8128 KiB  # 8 MiB, less the bootloader and the partitions before the program
  sources:
    soc: https://github.com/zephyrproject-rtos/zephyr/blob/112ef11125/boards/espressif/esp32s3_devkitc/doc/index.rst
    clusters: https://github.com/zephyrproject-rtos/zephyr/blob/112ef11125/boards/espressif/esp32s3_devkitc/doc/index.rst
    ram: https://github.com/espressif/esp-idf/blob/019a019514/components/esp_system/ld/esp32s3/memory.ld.in
    flash: >-
      https://github.com/zephyrproject-rtos/zephyr/blob/69fbc7a578/dts/xtensa/espressif/esp32s3/esp32s3_wroom_n8.dtsi
      and
      https://github.com/espressif/esp-idf/blob/1ca82de638/components/partition_table/partitions_singleapp.csv
performance:
  cpu:
    peak:
      float32:
        products: 368 MFLOP/s
        depthwise: 247 MFLOP/s
        recurrent: 240 MFLOP/s
        elementwise: 47.2 MFLOP/s
        other: 97.5 MFLOP/s
      int8:
        products: 240 MOP/s
        depthwise: 171 MOP/s
        recurrent: 167 MOP/s
        elementwise: 36.1 MOP/s
        other: 90.4 MOP/s
      uint8:
        products: 224 MOP/s
        depthwise: 171 MOP/s
        recurrent: 167 MOP/s
        elementwise: 36.1 MOP/s
        other: 90.4 MOP/s
      int16:
        products: 151 MOP/s
        depthwise: 176 MOP/s
        recurrent: 167 MOP/s
        elementwise: 36.1 MOP/s
        other: 90.4 MOP/s
    cores: 1
    bandwidth: 960 MB/s
    launch: 0.83 us
    compute_share: {low: 12%, expected: 21%, high: 34%}
    memory_share: {low: 3%, expected: 40%, high: 80%}
    convolutions: [direct]
    sources:
      peak: >-
        int8 products are derived from the clock: a MAC is a multiply and an add, at an assumed one
        instruction a cycle. Each other rate is the clock, over the instructions for an operation
        that docs/reference/data-sheets.md counts on qemu-rv32, over the 32% that int8 products
        reach there, since all have one share. float32 takes the counts of qemu-m4, which has an FPU
        too
      cores: mprof's kernels run on one of the two
      bandwidth: "assumed: a load of 4 bytes a cycle"
      launch: "assumed: 200 cycles"
      compute_share: >-
        derived: int8 products reach about 32% of it in the instructions that
        docs/reference/data-sheets.md counts on qemu-rv32, which runs the same portable kernels. An
        Xtensa is assumed to need as many, of 1.5 cycles each
      memory_share: "assumed: the low end is for weights that stream from the serial flash"
      convolutions: docs/reference/kernels.md
