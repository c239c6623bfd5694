devices:
  pi:
    ssh: pi@raspberrypi.local
    like: raspberry-pi-5
  bench-l4:
    like: nucleo-l4r5zi
    flash_timing:
      wait_states: 3
      line: 8 B
      code_cache: {size: 1 KiB, ways: 4}
    hardware:
      ram:
        - {name: SRAM1, address: 0x20000000, size: 192 KiB}
        - {name: SRAM2, address: 0x10000000, size: 64 KiB}
  npu:
    kind: described
    ethos_u:
      accelerator: ethos-u55-64
      system_config: Ethos_U55_High_End_Embedded
      memory_mode: Shared_Sram
