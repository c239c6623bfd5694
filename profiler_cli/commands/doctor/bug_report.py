"""A self-test's result as a file that is safe to publish: no serials, addresses or user names."""

import contextlib
import getpass
import json
import platform
import re
import socket
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from profiler_cli.commands.doctor.self_test import SelfTest, SelfTestStep
from profiler_cli.core.locks import BusyError
from profiler_cli.core.paths import cache_folder, config_folder
from profiler_cli.core.version import __version__
from profiler_cli.devices.driver import DisconnectedError
from profiler_cli.devices.local import machine
from profiler_cli.devices.transport.base import NotReadyError

_HIDDEN = "[private]"
_PUBLIC_FACTS = ("kind", "source", "model", "processor", "os", "os_build", "abi", "cores")
#: What is private by its form, in the words of runtimes, tools and the system.
_PRIVATE_FORMS = (
    r"\w+://\S+",  # a URL, which may hold a password
    r"/dev/\S+|[\w.+-]+@[\w.-]+",
    r"(?:\b[A-Za-z]:|\[private\]|(?<![\w/]))(?:[/\\][^\s/\\]+)+(?=[/\\])",  # a file's folders
    r"(?<![\w.-])\d{1,3}(?:\.\d{1,3}){3}(?![\w-]|\.\d)(?::\d+)?",  # IPv4
    r"(?i:(?<![\w:])(?:[\da-f]{0,4}:){2,}[\da-f]{1,4}(?![\w:]))",  # IPv6, and MAC addresses
    r"\b\d{8,}\b|\b(?!0x)(?=(?:[A-Za-z]*\d){3})[A-Za-z\d]{12,}\b",  # serials of debug probes
    r"\beng\.[\w-]+",  # who built an Android image
)


def bug_report(test: SelfTest) -> str:
    """Return the file's text, which is JSON."""
    names = [*test.private_names, *_own_names()]
    content: dict[str, object] = {
        "mprof": __version__,
        "python": platform.python_version(),
        "host": {"os": machine.os_name(), "processor": machine.cpu_model()},
    }
    if test.info:
        facts = {key: getattr(test.info, key) for key in _PUBLIC_FACTS}
        facts |= {key: hide(text, names) for key, text in facts.items() if isinstance(text, str)}
        content["device"] = facts | {"clusters": [asdict(each) for each in test.info.clusters]}
    content["conditions"] = test.conditions and asdict(test.conditions)
    content["steps"] = [
        {"name": step.check.name, "ok": step.check.ok, "detail": hide(_detail(step), names)}
        for step in test.steps
    ]
    return json.dumps(content, indent=2) + "\n"


def hide(text: str, names: Iterable[str]) -> str:
    """Replace the names, and whatever has the form of a serial, an address or a folder."""
    for name in sorted(filter(None, set(names)), key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", _HIDDEN, text)
    for form in _PRIVATE_FORMS:
        text = re.sub(form, _HIDDEN, text)
    return text


def _detail(step: SelfTestStep) -> str:
    """Give only the kind of an error that may name other devices, hosts or users."""
    errors = [step.error, step.error and step.error.__cause__]
    for error in errors:
        if isinstance(error, NotReadyError):
            return f"The device's state is: {error.state}."
    if any(isinstance(error, DisconnectedError) for error in errors):
        return "The connection broke."
    if isinstance(step.error, BusyError):
        return "Another command is using the device."
    if step.error and step.check.name == "connect":
        return "The device was not found, or cannot be used."
    return " ".join(filter(None, (f"{step.check.detail.rstrip('.')}.", step.check.remedy)))


def _own_names() -> list[str]:
    names = [socket.gethostname(), *map(str, (Path.cwd(), cache_folder(), config_folder()))]
    with contextlib.suppress(OSError, KeyError, RuntimeError):  # a container's user may have none
        names += (str(Path.home()), getpass.getuser())
    return [name for name in names if len(name) > 1]
