"""The clocks and the baud rate that a chip's registers select, by its vendor's description.

Renode runs a core at a fixed rate whatever the firmware sets up, so the tests work the rates out.
Each function takes `bits(address, lowest, count)`, and fails unless the core runs from its PLL.
"""

from typing import NamedTuple


class Rates(NamedTuple):
    core_hz: float
    uart_hz: float
    baud: float


def _ahb_divider(code):
    return (2, 4, 8, 16, 64, 128, 256, 512)[code - 8] if code >= 8 else 1


def _apb_divider(code):
    return 2 ** (code - 3) if code >= 4 else 1


def _stm32_f(bits, usart_enable_bit, brr):
    pllcfgr, cfgr, apb1enr = 0x40023804, 0x40023808, 0x40023840
    assert (bits(cfgr, 2, 2), bits(pllcfgr, 22, 1)) == (2, 0), "the PLL, from the internal 16 MHz"
    assert bits(apb1enr, usart_enable_bit, 1)
    pll_hz = 16e6 / bits(pllcfgr, 0, 6) * bits(pllcfgr, 6, 9) / (2 * bits(pllcfgr, 16, 2) + 2)
    core_hz = pll_hz / _ahb_divider(bits(cfgr, 4, 4))
    uart_hz = core_hz / _apb_divider(bits(cfgr, 10, 3))
    return Rates(core_hz, uart_hz, uart_hz / bits(brr, 0, 16))


def _stm32g0b1(bits):
    cfgr, pllcfgr, apbenr1 = 0x40021008, 0x4002100C, 0x4002103C
    assert (bits(cfgr, 3, 3), bits(pllcfgr, 0, 2)) == (2, 2), "the PLL, from the internal 16 MHz"
    assert (bits(pllcfgr, 28, 1), bits(apbenr1, 17, 1)) == (1, 1)
    vco_hz = 16e6 / (bits(pllcfgr, 4, 3) + 1) * bits(pllcfgr, 8, 7)
    core_hz = vco_hz / (bits(pllcfgr, 29, 3) + 1) / _ahb_divider(bits(cfgr, 8, 4))
    uart_hz = core_hz / _apb_divider(bits(cfgr, 12, 3))
    return Rates(core_hz, uart_hz, uart_hz / bits(0x4000440C, 0, 16))


def _stm32h743(bits):
    cfgr, d1cfgr, d2cfgr, pllckselr, pll1divr, apb1lenr = (
        0x58024400 + offset for offset in (0x10, 0x18, 0x1C, 0x28, 0x30, 0xE8)
    )
    assert (bits(cfgr, 3, 3), bits(pllckselr, 0, 2)) == (3, 0), "the PLL, from the internal 64 MHz"
    assert bits(apb1lenr, 18, 1)
    pll_hz = 64e6 / bits(pllckselr, 4, 6) * (bits(pll1divr, 0, 9) + 1) / (bits(pll1divr, 9, 7) + 1)
    core_hz = pll_hz / _ahb_divider(bits(d1cfgr, 8, 4))
    uart_hz = core_hz / _ahb_divider(bits(d1cfgr, 0, 4)) / _apb_divider(bits(d2cfgr, 4, 3))
    return Rates(core_hz, uart_hz, uart_hz / bits(0x4000480C, 0, 16))


def _stm32l4r5(bits):
    cfgr, pllcfgr, apb1enr2 = 0x40021008, 0x4002100C, 0x4002105C
    assert (bits(cfgr, 2, 2), bits(pllcfgr, 0, 2)) == (3, 1), "the PLL, from the internal 4 MHz"
    assert (bits(pllcfgr, 24, 1), bits(apb1enr2, 0, 1)) == (1, 1)
    vco_hz = 4e6 / (bits(pllcfgr, 4, 4) + 1) * bits(pllcfgr, 8, 7)
    core_hz = vco_hz / (2 * bits(pllcfgr, 25, 2) + 2) / _ahb_divider(bits(cfgr, 4, 4))
    uart_hz = core_hz / _apb_divider(bits(cfgr, 8, 3))
    return Rates(core_hz, uart_hz, 256 * uart_hz / bits(0x4000800C, 0, 20))


def _stm32u575(bits):
    cfgr1, cfgr2, pll1cfgr, pll1divr, apb2enr = (
        0x46020C00 + offset for offset in (0x1C, 0x20, 0x28, 0x34, 0xA4)
    )
    assert (bits(cfgr1, 2, 2), bits(pll1cfgr, 0, 2)) == (3, 1), "the PLL, from the internal 4 MHz"
    assert (bits(pll1cfgr, 18, 1), bits(apb2enr, 14, 1)) == (1, 1)
    vco_hz = 4e6 / (bits(pll1cfgr, 8, 4) + 1) * (bits(pll1divr, 0, 9) + 1)
    core_hz = vco_hz / (bits(pll1divr, 24, 7) + 1) / _ahb_divider(bits(cfgr2, 0, 4))
    uart_hz = core_hz / _apb_divider(bits(cfgr2, 8, 3))
    return Rates(core_hz, uart_hz, uart_hz / bits(0x4001380C, 0, 16))


def _nrf52840(bits):
    assert bits(0x40000100, 0, 1), "the crystal has started"
    return Rates(64e6, 16e6, 16e6 * bits(0x40002524, 0, 32) / 2**32)


def _raspberry_pi(bits, clocks, pll, uart, fraction_bits):
    sys_ctrl, sys_div, peri_ctrl = clocks + 0x3C, clocks + 0x40, clocks + 0x48
    assert bits(sys_ctrl, 0, 8) == 1, "the auxiliary source, which is the PLL"
    assert bits(peri_ctrl, 5, 7) == 0x40, "the peripherals' clock is on, and is the core's"
    vco_hz = 12e6 / bits(pll, 0, 6) * bits(pll + 0x08, 0, 12)
    pll_hz = vco_hz / bits(pll + 0x0C, 16, 3) / bits(pll + 0x0C, 12, 3)
    core_hz = pll_hz * 2**fraction_bits / bits(sys_div, 0, 32)
    divider = bits(uart + 0x24, 0, 16) + bits(uart + 0x28, 0, 6) / 64
    return Rates(core_hz, core_hz, core_hz / 16 / divider)


#: By the `soc` of a device file.
CLOCK_TREES = {
    "STM32F401RE": lambda bits: _stm32_f(bits, usart_enable_bit=17, brr=0x40004408),
    "STM32F746ZG": lambda bits: _stm32_f(bits, usart_enable_bit=18, brr=0x4000480C),
    "STM32G0B1RE": _stm32g0b1,
    "STM32H743ZI": _stm32h743,
    "STM32L4R5ZI": _stm32l4r5,
    "STM32U575ZI": _stm32u575,
    "nRF52840": _nrf52840,
    "RP2040": lambda bits: _raspberry_pi(bits, 0x40008000, 0x40028000, 0x40034000, 8),
    "RP2350": lambda bits: _raspberry_pi(bits, 0x40010000, 0x40050000, 0x40070000, 16),
}
