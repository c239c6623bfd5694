"""What one trip of each of the kernels' loops costs, in instructions, cycles or flash waits.

tests/devices/mcu/codegen/fit_costs.py fits the costs to random layers in the simulator and QEMU.
"""

import json
from functools import cache
from pathlib import Path

from profiler_cli.devices.mcu.codegen.trips import CallWork

#: The costs by table, such as "M4 cycles", and then by the name of some code.
COSTS_FILE = Path(__file__).with_name("costs.json")
#: The name of what `mprof_run_loops` adds to each call, in a program that has loops.
LOOPED = "run_loops"
#: For a kernel with no costs of its own: a call, and each unit of its rough work.
_USUAL_COSTS = (40.0, 1.3)


def cost_of(work: CallWork, table: str) -> float:
    """Return about what a call costs by one of the tables."""
    total = 0.0
    for key, trips in work.parts:
        if costs := _nearest(table, key):
            total += sum(a * b for a, b in zip(costs, trips, strict=True))
        elif "waits" not in table:
            total += _USUAL_COSTS[0] + _USUAL_COSTS[1] * work.rough_instructions
    return total


@cache
def _nearest(table: str, key: str) -> list[float] | None:
    """Return the costs of some code, or of the same kernel with the most similar arguments."""
    words, costs = key.split(), _tables()[table]

    def likeness(other: str) -> list[bool]:
        # Floats and integers differ more than any two operations do. Then early words count most.
        is_alike = (a == b for a, b in zip(words, other.split(), strict=False))
        return [("float32" in key) == ("float32" in other), *is_alike]

    relatives = (other for other in costs if other.split()[0] == words[0])
    return costs.get(max(relatives, key=likeness, default=key))


@cache
def _tables() -> dict[str, dict[str, list[float]]]:
    tables: dict[str, dict[str, list[float]]] = json.loads(COSTS_FILE.read_text("utf-8"))
    return tables
