# The system configuration and the memory mode are Vela's defaults for an Ethos-U55.
name: ethos-u55-64
kind: described
ethos_u:
  accelerator: ethos-u55-64
  system_config: Ethos_U55_High_End_Embedded
  memory_mode: Shared_Sram
