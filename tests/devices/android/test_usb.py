"""The USB wire, with libusb's device replaced by a cable to the stand-in."""

import select
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import usb1

import profiler_cli
from profiler_cli.devices.registry import diagnose, discover_devices
from profiler_cli.devices.transport.adb import usb
from tests.support.onnx_models import tiny

PACKET_BYTES = 512


def having(**answers):
    return SimpleNamespace(**{name: (lambda a=answer: a) for name, answer in answers.items()})


class Cable:
    """Keeps USB's rules: a transfer ends with a short packet, and a packet is never split."""

    def __init__(self, port):
        self.wire, self.unended, self.empty_packets = (
            socket.create_connection(("127.0.0.1", port)),
            b"",
            0,
        )

    def claimInterface(self, number):  # noqa: N802
        assert number == 1

    def bulkWrite(self, endpoint, data, timeout):  # noqa: N802
        assert endpoint == 0x01
        self.unended += data
        self.empty_packets += not data
        if len(data) % PACKET_BYTES or not data:
            self.wire.sendall(self.unended)
            self.unended = b""
        return len(data)

    def bulkRead(self, endpoint, size, timeout):  # noqa: N802
        assert (endpoint, size % PACKET_BYTES) == (0x81, 0)
        if not select.select([self.wire], [], [], timeout / 1000)[0]:
            raise usb1.USBErrorTimeout
        if data := self.wire.recv(size):
            return bytearray(data)
        raise usb1.USBErrorNoDevice

    def close(self):
        self.wire.close()


@pytest.fixture
def plugged(start_phone, monkeypatch):
    ends = [having(getAddress=a, getMaxPacketSize=PACKET_BYTES) for a in (0x01, 0x81)]
    photos = having(getClass=6, getSubClass=1, getProtocol=1)
    adb = having(getClass=0xFF, getSubClass=0x42, getProtocol=1, getNumber=1, iterEndpoints=ends)
    device = having(
        iterSettings=[photos, adb], getBusNumber=99, getPortNumberList=[1], getSerialNumber="38AB1"
    )
    phone = start_phone()
    device.open = lambda: Cable(phone.port)
    monkeypatch.setattr(
        usb, "_context", lambda: SimpleNamespace(getDeviceIterator=lambda **_: [device])
    )
    return device


@pytest.mark.slow
def test_a_phone_on_usb_is_found_and_profiled(plugged):
    (result,) = profiler_cli.profile(tiny(), device="pixel6", runs=1, warmup=0).results
    assert result.status == "ok"
    assert [info.name for info in discover_devices() if info.kind != "mcu"] == ["cpu", "38AB1"]


def test_a_transfer_that_fills_its_last_packet_is_ended(plugged):
    cable = plugged.open()
    plugged.open = lambda: cable
    wire = usb.UsbSocket("38AB1")
    wire.open()
    wire.write(bytes(2 * PACKET_BYTES))
    assert (cable.unended, cable.empty_packets) == (b"", 1)
    wire.close()


@pytest.mark.parametrize(
    ("error", "remedy"), [(usb1.USBErrorAccess, "udev rules"), (usb1.USBErrorBusy, "adb on PATH")]
)
def test_a_phone_that_cannot_be_opened_gets_the_fix(error, remedy, plugged):
    def refuse():
        raise error

    plugged.open = refuse
    with pytest.raises(profiler_cli.DeviceError, match=remedy):
        profiler_cli.profile(tiny(), device="pixel6", wait_s=0)


@pytest.mark.slow
def test_missing_libusb_gets_the_fix(monkeypatch):
    def missing():
        raise FileNotFoundError(2, "cannot open shared object file", str(Path("libusb-1.0.so")))

    monkeypatch.setattr(usb, "_context", missing)
    with pytest.raises(profiler_cli.DeviceError, match=r"apt install libusb-1\.0-0"):
        profiler_cli.profile(tiny(), device="pixel6")
    assert "libusb" in next(check.remedy for check in diagnose() if check.name == "ADB")


def test_a_libusb_that_cannot_start_leaves_tcp_and_gets_the_fix():
    code = """
import usb1
def refuse(context):
    raise usb1.USBErrorOther
usb1.USBContext.open = refuse
from profiler_cli.devices.transport.adb.direct import DirectBackend
print(DirectBackend().check())
"""
    check = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "over TCP only" in check
    assert "/dev/bus/usb" in check
