"""A packing problem, through to its plan."""

from collections.abc import Iterator
from pathlib import Path

from fuzzing import written
from profiler_cli.analysis.memory.planner import PlanOptions
from profiler_cli.commands.memory import plan_problem


def seeds() -> Iterator[bytes]:
    """Yield both kinds of header, as programs and as spreadsheets write them."""
    yield b"id,lower,upper,size\na,0,3,64\nb,1,4,1e3\nc,3,5,0\nd,2,9,48\n"
    yield 'sep=;\n# note\nname;first;last;bytes\r\n"a;b";0;0;1 024\r\nc;0;7;16,0\r\n'.encode(
        "utf-16"
    )


def read(data: bytes, folder: Path) -> None:
    """Read and plan it."""
    plan_problem(str(written(folder / "problem.csv", data)), PlanOptions(time_limit_s=0.01))
