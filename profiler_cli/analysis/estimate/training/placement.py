"""Which device each layer is on, what goes between the devices, and the memory that each needs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from profiler_cli.analysis.cost.weights import data_inputs
from profiler_cli.analysis.estimate.training.layers import Precision, TrainedLayer, is_float
from profiler_cli.analysis.estimate.training.options import Optimizer
from profiler_cli.analysis.hardware.datasheet import DataSheet
from profiler_cli.analysis.hardware.device_files import (
    DeviceFile,
    device_files,
    find_device_file,
    name_key,
)
from profiler_cli.core.errors import InputError, nearest, suggestion
from profiler_cli.core.record.estimates import TrainingMemory, TrainingTransfer
from profiler_cli.graph.ir.model import Role, Tensor, is_complete


@dataclass(frozen=True, slots=True, eq=False)
class LayerHost:
    """A processor that runs layers."""

    name: str
    sheet: DataSheet
    threads: int | None
    capacity_bytes: int | None

    @classmethod
    def of(
        cls, name: str, device: DeviceFile, sheet: DataSheet, threads: int | None
    ) -> "LayerHost":
        """Make a host. Its capacity is the processor's own memory, or else the device's RAM."""
        ram_bytes = device.hardware.ram_bytes if device.hardware else None
        return cls(name, sheet, threads, sheet.memory_bytes or ram_bytes)


def assign_layers(
    layers: Sequence[TrainedLayer], home: LayerHost, assignments: Sequence[tuple[str, str]]
) -> list[LayerHost]:
    """Return each layer's host. A layer without weights follows its input, unless it is named."""
    known = {name_key(home.name): home}
    named: dict[int, LayerHost] = {}
    for pattern, device in assignments:
        host = _parse_device(device, home.threads)
        host = known.setdefault(name_key(host.name), host)
        named |= dict.fromkeys(_matches(pattern, [layer.name for layer in layers]), host)
    hosts, made_on = [], dict[Tensor, LayerHost]()
    for index, layer in enumerate(layers):
        before = [made_on[tensor] for tensor in layer.inputs if tensor in made_on]
        usual = before[0] if before and not layer.has_weights else home
        hosts.append(named.get(index, usual))
        made_on |= dict.fromkeys(layer.outputs, hosts[-1])
    return hosts


def transfers(
    layers: Sequence[TrainedLayer],
    hosts: Sequence[LayerHost],
    precision: Precision,
    factor: float,
    bytes_per_s: float,
) -> Iterator[TrainingTransfer]:
    """Yield a transfer of each tensor to each other device that reads it, and of its gradient."""
    made_on: dict[Tensor, LayerHost] = {}
    sent: set[tuple[Tensor, LayerHost]] = set()
    for layer, host in zip(layers, hosts, strict=True):
        for tensor in layer.inputs:
            if made_on.get(tensor, host) is not host and (tensor, host) not in sent:
                sent.add((tensor, host))
                directions = 2 if tensor in layer.grad_inputs else 1
                moved = directions * round(factor * bytes_in(tensor, precision))
                names = tensor.name, made_on[tensor].name, host.name
                yield TrainingTransfer(*names, moved, 1000 * moved / bytes_per_s)
        made_on |= dict.fromkeys(layer.outputs, host)


def shared_weights(layers: Sequence[TrainedLayer], hosts: Sequence[LayerHost]) -> list[str]:
    """Name the weights that layers on different devices read."""
    readers: dict[Tensor, set[LayerHost]] = {}
    for layer, host in zip(layers, hosts, strict=True):
        for _, tensor in data_inputs(layer.kernel.lead.node):
            if tensor.role is Role.CONSTANT and len(tensor.shape or ()) > 1:
                readers.setdefault(tensor, set()).add(host)
    return [tensor.name for tensor, reading_hosts in readers.items() if len(reading_hosts) > 1]


def _parse_device(text: str, threads: int | None) -> LayerHost:
    """Read `v100`, or `v100:1` for a second one of that kind."""
    numbered = re.fullmatch(r"(.+):(\d{1,6})", text)
    name, number = (numbered[1], int(numbered[2])) if numbered else (text, 0)
    device = find_device_file(name)
    if device is None or not device.sheets:
        described = [each.name for each in device_files() if each.sheets]
        raise InputError(f'--assign: "{name}" has no data sheet. {suggestion(name, described)}')
    label = f"{device.name}:{number}" if number else device.name
    sheet = device.sheets[0]
    return LayerHost.of(label, device, sheet, threads if sheet.cores else None)


def _matches(pattern: str, names: Sequence[str]) -> Sequence[int]:
    """Find the layers of a name, a pattern, or a run `FIRST..LAST` that may lack either end."""
    found = [index for index, name in enumerate(names) if name == pattern]
    found = found or [index for index, name in enumerate(names) if fnmatchcase(name, pattern)]
    if found:
        return found
    first, dots, last = pattern.partition("..")
    if not dots:
        meant = nearest(pattern, names)
        advice = f'Did you mean "{meant}"?' if meant else "To list the layers, add --layers."
        raise InputError(f'--assign: no layer matches "{pattern}". {advice}')
    start = _matches(first, names)[0] if first else 0
    end = _matches(last, names)[-1] if last else len(names) - 1
    if end < start:
        raise InputError(f'--assign: "{last}" runs before "{first}". Swap them.')
    return range(start, end + 1)


def bytes_in(tensor: Tensor, precision: Precision) -> int:
    """Return a tensor's size in the step's type, or 0 if it depends on data."""
    if is_float(tensor) and is_complete(tensor.shape):
        return tensor.size * precision.size
    return tensor.nbytes or 0


def kept_bytes(
    layers: Sequence[TrainedLayer], hosts: Sequence[LayerHost], precision: Precision
) -> list[int]:
    """Return what each layer keeps. A device holds a tensor once, under all its shapes."""
    originals: dict[Tensor, Tensor] = {}
    held: set[tuple[Tensor, LayerHost]] = set()
    sizes = []
    for layer, host in zip(layers, hosts, strict=True):
        if layer.kernel.family == "view" and layer.inputs and not layer.kernel.lead.node.bodies:
            source = originals.get(layer.inputs[0], layer.inputs[0])
            originals |= dict.fromkeys(layer.outputs[:1], source)
        new = {(originals.get(tensor, tensor), host) for tensor in layer.kept} - held
        held |= new
        sizes.append(layer.kernel.repeats * sum(bytes_in(tensor, precision) for tensor, _ in new))
    return sizes


def device_memory(
    host: LayerHost,
    layers: Sequence[TrainedLayer],
    activation_bytes: int,
    batch: int,
    optimizer: Optimizer,
    precision: Precision,
) -> TrainingMemory:
    """Add up the layers of one device. Activations grow in step with the batch."""
    parameters = sum(layer.parameters for layer in layers)
    weight_bytes = parameters * precision.weight_size + sum(x.untrained_bytes for x in layers)
    gradient_bytes = parameters * precision.size
    optimizer_bytes = parameters * optimizer.states * precision.state_size
    working_bytes = max(_working_bytes(layer, precision) for layer in layers)
    fixed = weight_bytes + gradient_bytes + optimizer_bytes
    growing = activation_bytes + working_bytes
    largest_batch = None
    if host.capacity_bytes and growing and all(layer.kernel.is_known for layer in layers):
        largest_batch = max(0, (host.capacity_bytes - fixed) * batch // growing)
    return TrainingMemory(
        device=host.name,
        weight_bytes=weight_bytes,
        gradient_bytes=gradient_bytes,
        optimizer_bytes=optimizer_bytes,
        activation_bytes=activation_bytes,
        working_bytes=working_bytes,
        total_bytes=fixed + growing,
        capacity_bytes=host.capacity_bytes,
        largest_batch=largest_batch,
    )


def _working_bytes(layer: TrainedLayer, precision: Precision) -> int:
    if layer.kernel.family == "view":
        return 0
    return sum(bytes_in(tensor, precision) for tensor in layer.outputs + layer.grad_inputs)
