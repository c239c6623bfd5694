"""Find the executor for each named device, on this machine or in a lab."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

from profiler_cli.core.errors import InputError
from profiler_cli.core.units import split_lab_name
from profiler_cli.devices.driver import ConnectionOptions
from profiler_cli.devices.registry import find_device
from profiler_cli.measure.timing.executor import DeviceExecutor

Finder = Callable[[str], DeviceExecutor]


@contextlib.contextmanager
def open_finder(connection: ConnectionOptions) -> Iterator[Finder]:
    """Yield a function from a device's name to its executor, valid until the block ends."""
    with contextlib.ExitStack() as stack:
        if connection.scheduler:
            from profiler_cli.measure.lab.client import open_lab
            from profiler_cli.measure.lab.executor import LabExecutor

            lab = stack.enter_context(open_lab(connection.scheduler))
            yield lambda name: LabExecutor(lab, name, connection)
            return

        def find(name: str) -> DeviceExecutor:
            if _is_in_a_lab(name):
                raise InputError(
                    f"{name} is a device of a lab. Add --scheduler, or for a Linux machine, write "
                    f"ssh:{name}."
                )
            device = find_device(name, connection)
            return DeviceExecutor(stack.enter_context(contextlib.closing(device)), connection)

        yield find


@contextlib.contextmanager
def open_executors(
    names: Iterable[str], connection: ConnectionOptions
) -> Iterator[list[DeviceExecutor]]:
    """Yield one executor for each device, even if several of the names mean it."""
    with open_finder(connection) as find:
        found: dict[str, DeviceExecutor] = {}
        for executor in map(find, names):
            found.setdefault(executor.device.info.identity, executor)
        has_board = any(each.device.info.capabilities.is_bare_metal for each in found.values())
        if connection.emulate and not has_board:
            raise InputError(
                "--emulate is for microcontroller boards. Add --device boards, or name one, such "
                "as nucleo-l4r5zi."
            )
        yield list(found.values())


def _is_in_a_lab(name: str) -> bool:
    if not split_lab_name(name)[1]:
        return False
    # Imported here, so that plain `cpu` does not load YAML.
    from profiler_cli.analysis.hardware.device_files import is_file_name

    return not is_file_name(name)
