# The system configuration and the memory mode are Vela's defaults for an Ethos-U85.
name: ethos-u85-128
kind: described
ethos_u:
  accelerator: ethos-u85-128
  system_config: Ethos_U85_SYS_DRAM_Mid
  memory_mode: Dedicated_Sram_384KB
