name: nucleo-f746zg
kind: mcu
hardware:
  soc: STM32F746ZG
  clusters:
    - {core: Cortex-M7, count: 1, clock: 216 MHz}
  ram: 320 KiB
  flash: 1 MiB
  sources:
    soc: https://github.com/zephyrproject-rtos/zephyr/blob/8ea453801a/boards/st/nucleo_f746zg/doc/index.rst
    clusters: https://github.com/zephyrproject-rtos/zephyr/blob/8ea453801a/boards/st/nucleo_f746zg/doc/index.rst
    ram: https://github.com/STMicroelectronics/cmsis_device_f7/blob/b01bc43ffe/Include/stm32f746xx.h
    flash: https://github.com/STMicroelectronics/cmsis_device_f7/blob/b01bc43ffe/Include/stm32f746xx.h
