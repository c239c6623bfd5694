import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest

from profiler_cli.core.errors import DeviceError
from profiler_cli.core.progress import ignore
from profiler_cli.devices.driver import Capabilities, ConnectionOptions, DeviceInfo
from profiler_cli.measure.lab.client import JobLostError, Unit
from profiler_cli.measure.lab.discovery import DeviceDiscovery
from profiler_cli.measure.lab.messages import Inventory
from profiler_cli.measure.timing import lock

PHONE = DeviceInfo(
    "wifi:5555",
    "android",
    "android-1",
    model="P",
    serial="S",
    aliases=("phone",),
    capabilities=Capabilities(is_standalone=True),
)


def unit(host):
    return Unit(f"tcp://{host}", Inventory(host, host, "1", "first", (PHONE,)), PHONE)


def roster(name, units):
    fleet = SimpleNamespace(units=lambda: units, opened_s=0, version_mismatches=[])
    return DeviceDiscovery(fleet, name, ConnectionOptions(wait_s=0))


def test_a_phone_that_two_workers_see_is_reached_through_the_first_alone():
    units = [unit("a"), unit("b")]
    assert roster("phone", units).present() == units[:1]
    with pytest.raises(DeviceError, match=r"Offered: S@a \(P\)\."):
        roster("phone@b", units).present()


def test_a_unit_that_is_lost_is_tried_again_only_once_it_is_offered_anew():
    units = [unit("a")]
    own = roster("phone", units)
    own.note_failure(
        own.present()[0], JobLostError("The worker a does not answer.", is_permanent=True)
    )
    with pytest.raises(DeviceError, match="The worker a does not answer"):
        own.present()
    units[0] = replace(units[0], inventory=replace(units[0].inventory, edition="second"))
    assert own.present() == units


def test_a_job_that_holds_a_labs_device_does_not_wait_for_ever_for_one_here(monkeypatch):
    monkeypatch.setattr(lock, "YIELD_AFTER_S", (0, 0))
    outcomes = []

    def job():
        with pytest.raises(lock.YieldError), lock.yielding(), lock.device_lock(PHONE, ignore):
            pass
        outcomes.append("gave way")

    with lock.device_lock(PHONE, ignore):
        thread = threading.Thread(target=job)
        thread.start()
        thread.join(60)
    assert outcomes == ["gave way"]
