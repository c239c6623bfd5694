"""Find devices among mprof's own drivers and those that other packages add."""

from collections.abc import Iterator, Sequence
from importlib.metadata import entry_points

from profiler_cli.core.errors import DeviceError, InputError, listing
from profiler_cli.devices.driver import ConnectionOptions, Device, DeviceInfo, Driver, HealthCheck
from profiler_cli.devices.local.driver import LocalDriver

ENTRY_POINT_GROUP = "mprof.drivers"


def discover_devices(busy: Sequence[DeviceInfo] = ()) -> list[DeviceInfo]:
    """List every available device, with the emulated NPUs and boards last."""
    infos = (info for driver in _drivers([]) for info in driver.discover_besides(busy))
    return sorted(infos, key=lambda info: (not info.capabilities.is_timed, info.kind == "mcu"))


def diagnose() -> list[HealthCheck]:
    """Run every driver's checks."""
    broken: list[HealthCheck] = []
    return [check for driver in _drivers(broken) for check in driver.diagnose()] + broken


def find_device(name: str, connection: ConnectionOptions) -> Device:
    """Return the device that `--device` names."""
    if not name.strip():
        raise InputError('A device\'s name is empty. Run "mprof devices" to list the devices.')
    broken: list[HealthCheck] = []
    for driver in _drivers(broken):
        device = driver.find(name, connection)
        if device is not None:
            return device
    available = listing(info.name for info in discover_devices())
    advice = ' A driver failed to load: see "mprof doctor".' if broken else ""
    raise DeviceError(f'No device matches "{name}". Available: {available}.{advice}')


def _drivers(broken: list[HealthCheck]) -> Iterator[Driver]:
    """Yield the drivers, importing each on demand. Add plug-ins that fail to load to `broken`."""
    yield LocalDriver()
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            driver = entry.load()()
        except Exception as error:  # one broken plug-in must not hide the other devices
            remedy = f"Reinstall or remove the package that provides {entry.value}."
            broken.append(HealthCheck(f"driver {entry.name}", False, str(error), remedy))
        else:
            yield driver
    from profiler_cli.devices.linux.driver import LinuxDriver

    yield LinuxDriver()
    from profiler_cli.devices.hexagon.driver import HexagonDriver

    yield HexagonDriver()
    from profiler_cli.devices.spec_only import SpecOnlyDriver

    yield SpecOnlyDriver()
    from profiler_cli.devices.mcu.driver import McuDriver

    yield McuDriver()
    # Any name may be a phone's serial or model, so this driver is asked last.
    from profiler_cli.devices.android.driver import AndroidDriver

    yield AndroidDriver()
