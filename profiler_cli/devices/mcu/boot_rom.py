"""Finish a linked image for a boot ROM that checks it (runners/firmware/boot_rom.c)."""

from pathlib import Path

from elftools.elf.elffile import ELFFile

_RP2040_CODE_BYTES = 252
_POLYNOMIAL = 0x104C11DB7


def add_rp2040_checksum(image: Path) -> None:
    """Write the checksum without which an RP2040 does not run the flash's first 256 bytes."""
    with image.open("r+b") as file:
        section = ELFFile(file).get_section_by_name(".vectors")
        assert section
        checksum = _crc32_mpeg2(section.data()[:_RP2040_CODE_BYTES])
        file.seek(section["sh_offset"] + _RP2040_CODE_BYTES)
        file.write(checksum.to_bytes(4, "little"))


def _crc32_mpeg2(data: bytes) -> int:
    remainder = 0xFFFFFFFF
    for byte in data:
        remainder ^= byte << 24
        for _ in range(8):
            remainder <<= 1
            if remainder >> 32:
                remainder ^= _POLYNOMIAL
    return remainder
