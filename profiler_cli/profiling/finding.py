"""From the names of devices to their operators, on this machine or in a lab."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

from profiler_cli.devices.driver import Access
from profiler_cli.devices.registry import find_devices
from profiler_cli.errors import InputError
from profiler_cli.measure.processes import Operator

Finder = Callable[[str], Operator]


@contextlib.contextmanager
def open_finder(access: Access) -> Iterator[Finder]:
    """Yield a function whose devices can be used until the block ends."""
    with contextlib.ExitStack() as stack:
        if access.scheduler:
            from profiler_cli.fleet.client import open_fleet
            from profiler_cli.fleet.pool import Pool

            fleet = stack.enter_context(open_fleet(access.scheduler))
            yield lambda name: Pool(fleet, name, access)
            return

        def find(name: str) -> Operator:
            if _is_in_a_lab(name):
                raise InputError(f"{name} is a device of a lab. Add --scheduler, or name another.")
            (device,) = find_devices([name], access)
            return Operator(stack.enter_context(contextlib.closing(device)), access)

        yield find


@contextlib.contextmanager
def open_operators(names: Iterable[str], access: Access) -> Iterator[list[Operator]]:
    """Yield one for each device, however many names that has."""
    with open_finder(access) as find:
        found: dict[str, Operator] = {}
        for operator in map(find, names):
            found.setdefault(operator.device.info.identity, operator)
        yield list(found.values())


def _is_in_a_lab(name: str) -> bool:
    if "@" not in name:
        return False
    from profiler_cli.devices.files import is_file_name  # plain `cpu` does without YAML

    return not is_file_name(name)
