import socket
import struct
import threading
from pathlib import Path

import pytest

from profiler_cli import DeviceError
from tests.support.command import QUICK, mprof, refusal, start_mprof
from tests.support.devices import device_named
from tests.support.onnx_models import tiny


def attach(**phones):
    lines = (f"  {name}: {{address: {phone.address}}}\n" for name, phone in phones.items())
    Path("mprof.yaml").write_text("devices:\n" + "".join(lines))


@pytest.mark.slow
def test_every_name_of_a_phone_finds_it_and_not_its_sibling(transport, start_phone):
    six, six_a = start_phone(), start_phone(ro_product_model="Pixel 6a")
    attach(left=six, right=six_a)
    Path("mine.yaml").write_text(f"serial: STANDIN{six.port}")
    names = ["pixel6", "Pixel 6", "PIXEL_6", "google pixel-6", "Left", "mine.yaml"]
    for name in [*names, f"standin{six.port}", six.address, f"adb:{six.address}"]:
        assert device_named(name).info.serial == f"STANDIN{six.port}", name
    assert device_named("pixel6a").info.serial == f"STANDIN{six_a.port}"


@pytest.mark.slow
def test_no_match_and_two_matches_exit_3_and_list_what_is_attached(start_phone):
    one, two = (start_phone(ro_product_model="Pixel 6a") for _ in range(2))
    attach(one=one, two=two)
    both = f"Pixel 6a ({one.address}), Pixel 6a ({two.address})."
    message = refusal("profile", tiny(), "--device", "pixel6", code=3)
    assert f'No attached device matches "pixel6". Attached: {both}' in message
    for name in ("pixel6a", "android"):
        message = refusal("profile", tiny(), "--device", name, code=3)
        assert f'2 phones match "{name}": {both}' in message


@pytest.mark.slow
def test_android_is_the_only_phone_or_the_one_that_adb_would_choose(start_phone, monkeypatch):
    one, two = start_phone(), start_phone(ro_product_model="SM-S911B")
    attach(one=one, two=two)
    assert device_named("Galaxy S23").info.model == "SM-S911B"
    monkeypatch.setenv("ANDROID_SERIAL", two.address)
    assert device_named("android").info.model == "SM-S911B"
    monkeypatch.delenv("ANDROID_SERIAL")
    two.unplug()
    assert device_named("android").info.model == "Pixel 6"


def test_an_address_with_another_phone_than_the_file_says_is_no_match(start_phone):
    attach(pixel8=start_phone())
    with pytest.raises(
        DeviceError, match=r"Attached: Pixel 6 .* asks for the model Pixel 8 and the address"
    ):
        device_named("pixel8")
    with pytest.raises(DeviceError, match='Did you mean "pixel8"'):
        device_named("pixle8")
    with pytest.raises(DeviceError, match="repeat --device"):
        device_named("cpu,pixel8")


def test_one_phone_under_two_addresses_is_one_device(phone):
    Path("mprof.yaml").write_text(f"devices: {{again: {{address: 'localhost:{phone.port}'}}}}")
    assert device_named("again").info.identity == device_named("pixel6").info.identity


@pytest.mark.slow
def test_an_unauthorised_phone_says_so(transport, phone):
    phone.allowed.clear()
    errors = mprof("profile", tiny(), "--device", "pixel6", "--wait", "0.5", code=3).stderr
    assert f'{phone.address} is unauthorised. When it asks "Allow USB debugging?"' in errors
    assert "(unauthorised)" in mprof("devices").stdout


@pytest.mark.slow
def test_mprof_waits_while_the_user_accepts_the_prompt(transport, phone):
    phone.allowed.clear()
    process = start_mprof("profile", tiny(), "--device", "android", *QUICK)
    assert process.stderr.readline().startswith('Accept "Allow USB debugging?"')
    threading.Timer(1, phone.allowed.set).start()
    assert "emulated" in process.communicate(timeout=60)[0]


@pytest.mark.slow
def test_one_prompt_is_enough_even_without_always_allow(phone):
    prompts = []
    phone.allowed.clear()
    phone.on_prompt = lambda: (prompts.append(1), phone.allowed.set())
    phone.on_request = lambda request: phone.allowed.clear()
    mprof("devices")
    mprof("profile", tiny(), "--device", "pixel6", "--threads", "1,2", *QUICK)
    assert prompts == [1]


def test_wireless_debugging_needs_adb(home):
    def ask_for_tls():
        with listener.accept()[0] as wire:
            wire.recv(4096)
            wire.sendall(
                struct.pack("<4s5I", b"STLS", 0x01000000, 0, 0, 0, 0x534C5453 ^ 0xFFFFFFFF)
            )
            while wire.recv(4096):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=ask_for_tls).start()
        with pytest.raises(DeviceError, match="adb pair"):
            device_named(f"adb:127.0.0.1:{listener.getsockname()[1]}")


@pytest.mark.slow
def test_an_offline_phone_says_so(transport, phone):
    phone.offline = True
    message = refusal("profile", tiny(), "--device", f"adb:{phone.address}", code=3)
    assert f"{phone.address} is offline. It does not answer." in message


def test_an_address_with_no_phone_says_so(transport, phone):
    phone.unplug()
    message = refusal("profile", tiny(), "--device", f"adb:{phone.address}", code=3)
    assert f"{phone.address} cannot be reached" in message


@pytest.mark.parametrize("name", ["adb:", "adb:host:99999", "adb:a b:1", ""])
def test_a_malformed_name_is_bad_usage(name):
    assert "name is empty" in (message := refusal("profile", tiny(), "--device", name)) or (
        "Write HOST:PORT" in message
    )
