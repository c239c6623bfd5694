name: nucleo-f401re
kind: mcu
hardware:
  soc: STM32F401RE
  clusters:
    - {core: Cortex-M4, count: 1, clock: 84 MHz}
  ram: 96 KiB
  flash: 512 KiB
  sources:
    soc: https://github.com/zephyrproject-rtos/zephyr/blob/69fbc7a578/boards/st/nucleo_f401re/doc/index.rst
    clusters: https://github.com/zephyrproject-rtos/zephyr/blob/69fbc7a578/boards/st/nucleo_f401re/doc/index.rst
    ram: https://github.com/STMicroelectronics/cmsis_device_f4/blob/cdbad76185/Include/stm32f401xe.h
    flash: https://github.com/STMicroelectronics/cmsis_device_f4/blob/cdbad76185/Include/stm32f401xe.h
