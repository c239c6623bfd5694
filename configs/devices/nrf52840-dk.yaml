name: nrf52840-dk
kind: mcu
hardware:
  soc: nRF52840
  clusters:
    - {core: Cortex-M4, count: 1, clock: 64 MHz}
  ram: 256 KiB
  flash: 1 MiB
  sources:
    soc: https://github.com/zephyrproject-rtos/zephyr/blob/dbf0c6e017/boards/nordic/nrf52840dk/doc/index.rst
    clusters: https://github.com/NordicSemiconductor/nrfx/blob/aa83d4df8d/bsp/stable/mdk/system_nrf52.c
    ram: https://github.com/NordicSemiconductor/nrfx/blob/aa83d4df8d/bsp/stable/mdk/nrf52840_xxaa.ld
    flash: https://github.com/NordicSemiconductor/nrfx/blob/aa83d4df8d/bsp/stable/mdk/nrf52840_xxaa.ld
