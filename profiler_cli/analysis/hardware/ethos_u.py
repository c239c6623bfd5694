"""The key `ethos_u` of a device file: the system that Arm's Vela compiler is to assume."""

from dataclasses import dataclass, replace
from typing import Any

from profiler_cli.analysis.hardware.datasheet import CLOCK, MEMORY
from profiler_cli.core.errors import suggestion
from profiler_cli.core.file_guard import note_inputs
from profiler_cli.core.yaml_reader import YamlNode

_MACS = {"u55": (32, 64, 128, 256), "u65": (256, 512), "u85": (128, 256, 512, 1024, 2048)}
ETHOS_U_NAMES = tuple(f"ethos-{npu}-{macs}" for npu, sizes in _MACS.items() for macs in sizes)
_CHOICES = {"accelerator": ETHOS_U_NAMES, "optimise": ("performance", "size")}
_REQUIRED = ("accelerator", "system_config", "memory_mode")
_CLOCKS = ("clock", "cpu_clock")
_MAX_CONFIG_BYTES = 1 << 20


@dataclass(frozen=True, slots=True)
class EthosUSystem:
    """An NPU, its memories, and the CPU beside it."""

    #: These four are the values of Vela's flags of those names.
    accelerator: str
    system_config: str
    memory_mode: str
    optimise: str = "performance"
    #: An .ini file with more system configurations and memory modes.
    config: str | None = None
    #: The SRAM that Vela aims for. None stands for all of the device's.
    arena_cache_bytes: int | None = None
    #: None stands for the clock of the system configuration.
    clock_hz: int | None = None
    #: None stands for the NPU's clock.
    cpu_clock_hz: int | None = None


def read_ethos_u(value: YamlNode, inherited: EthosUSystem | None) -> EthosUSystem:
    """Read the key, over the values of a built-in device."""
    keys = *_REQUIRED, "optimise", "config", "arena_cache_size", *_CLOCKS
    fields = value.fields(keys, {"optimize": "optimise"})
    given: dict[str, Any] = {}
    for key, field in fields.items():
        if key in _CLOCKS:
            given[f"{key}_hz"] = CLOCK.read(key, field)
        elif key == "arena_cache_size":
            given["arena_cache_bytes"] = MEMORY.read(key, field)
        elif key in _CHOICES:
            given[key] = word = field.text().lower()
            if word not in _CHOICES[key]:
                field.reject(f'{key}: Vela has no "{word}". {suggestion(word, _CHOICES[key])}')
        else:
            given[key] = _config_path(field) if key == "config" else field.text()
    if inherited:
        return replace(inherited, **given)
    if missing := [key for key in _REQUIRED if key not in given]:
        value.reject(f'"{missing[0]}" is missing. Give it, or add a line "like: ethos-u55-128".')
    return EthosUSystem(**given)


def _config_path(field: YamlNode) -> str:
    path = field.file()
    if not path.is_file():
        field.reject(f"config: there is no file {path}.")
    if path.stat().st_size > _MAX_CONFIG_BYTES:
        field.reject(f"config: {path} is over 1 MiB, the limit. Name one of Vela's .ini files.")
    note_inputs([path])
    return str(path.absolute())
