# The system configuration and the memory mode are Vela's defaults for an Ethos-U65.
name: ethos-u65-256
kind: described
ethos_u:
  accelerator: ethos-u65-256
  system_config: Ethos_U65_Client_Server
  memory_mode: Dedicated_Sram_384KB
