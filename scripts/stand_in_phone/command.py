"""`scripts/lab phone`."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable

import click

from profiler_cli.core.units import parse_bytes, parse_seconds
from stand_in_phone.phone import Phone

_Action = Callable[[Phone], None]
_PLAIN: dict[str, _Action] = {
    "unplug": Phone.unplug,
    "plug": Phone.plug,
    "drop": Phone.drop,
    "refuse": lambda phone: phone.allowed.clear(),
    "allow": lambda phone: phone.allowed.set(),
    "offline": lambda phone: setattr(phone, "offline", True),
    "online": lambda phone: setattr(phone, "offline", False),
}


def _event(text: str) -> tuple[float, _Action]:
    when, _, what = text.rpartition(":")
    name, _, value = what.partition("=")
    at_s = parse_seconds(when or "0", default_unit="s")
    if name == "heat" and value in list("0123456"):
        return at_s, lambda phone: phone.body.set_heat(int(value))
    if name == "disk":
        size_bytes = parse_bytes(value)
        return at_s, lambda phone: phone.body.set_disk(size_bytes)
    if what not in _PLAIN:
        raise ValueError(f'"{what}" is not an event. --help lists them.')
    return at_s, _PLAIN[what]


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="[default: a free one]")
@click.option("--model", default="Pixel 6", show_default=True, help="What it calls itself.")
@click.option("--event", "events", multiple=True, metavar="[TIME:]EVENT", help="Repeatable.")
def phone(port: int, model: str, events: tuple[str, ...]) -> None:
    """Start a stand-in phone on 127.0.0.1, until Ctrl-C.

    It runs what is pushed to it on this machine, as you, for whoever has your ~/.android/adbkey.

    \b
    Events, at once or so long after the start:
      heat=0 ... heat=6    set the thermal status
      disk=10MiB           set the size of the storage
      drop                 drop the connection
      unplug, plug         go away, and come back
      refuse, allow        ask for authorisation, and get it
      offline, online      stop greeting, and start again

    \b
    Example:
      scripts/lab phone --port 5600 --event heat=2 --event 20s:heat=0
    """
    try:
        timeline = sorted(map(_event, events), key=lambda event: event[0])
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--event") from error
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with Phone(port, {"ro.product.model": model}) as it, contextlib.suppress(KeyboardInterrupt):
            _live(it, timeline)
    except OSError as error:
        raise click.ClickException(f"Cannot listen on port {port}: {error.strerror}.") from error


def _live(it: Phone, timeline: list[tuple[float, _Action]]) -> None:
    start = time.monotonic()
    for action in (action for at_s, action in timeline if not at_s):
        action(it)
    click.echo(f"The stand-in phone is ready. Try: mprof profile MODEL --device adb:{it.address}")
    for at_s, action in (event for event in timeline if event[0]):
        time.sleep(max(0, start + at_s - time.monotonic()))
        action(it)
    threading.Event().wait()
