"""No command drops a flag that is given twice."""

from pathlib import Path

import pytest

from tests.support.command import refusal


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("fit example:kws -o out.tflite --device nucleo-f401re --device nrf52840-dk", "--device"),
        ("fit example:kws -o out.tflite --ram=1KiB --ram 1MiB", "--ram"),
        ("fit example:kws -o out.tflite --output other.tflite", "--output"),
        ("export example:kws -o out --device nucleo-f401re --device qemu-m4", "--device"),
        ("memory example:kws --align 64 --align 16", "--align"),
        ("calibrate -o out.yaml --device cpu --device qemu-m4", "device"),
    ],
)
def test_a_flag_that_takes_one_value_is_rejected_when_it_is_repeated(command, flag):
    assert flag in refusal(*command.split())
    assert not list(Path().glob("out*"))
