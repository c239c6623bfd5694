"""The serial line, with no board on it."""

from unittest import mock

import pytest

from profiler_cli.devices.mcu.runner_session import RunnerProtocol, _checksum
from profiler_cli.devices.mcu.serial_port import BoardError, LocalSerialPort


@pytest.mark.parametrize("words", [b"ticks 0x01", b"fact layers 0x01"])
def test_an_answer_that_never_ends_is_given_up(words):
    class Looping:
        write = staticmethod(len)

        def read(self):
            return b"@mprof %s*%s\n" % (words, _checksum(b"@mprof " + words))

    with pytest.raises(BoardError, match="does not end"):
        RunnerProtocol(Looping()).time(3, 60)


def test_no_write_is_longer_than_a_j_link_takes():
    with mock.patch("serial.Serial") as port:
        LocalSerialPort("COM9", 115_200).write(bytes(range(150)))
    pieces = [call.args[0] for call in port().write.call_args_list]
    assert (b"".join(pieces), max(map(len, pieces))) == (bytes(range(150)), 64)
