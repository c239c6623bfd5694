"""Whether two results did the same work, without which a gate gives no verdict."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from profiler_cli.analysis.caveats import flawed_time, generated_data, guessed_model
from profiler_cli.commands.compare.ab_test import GateOptions
from profiler_cli.commands.compare.baseline import other_settings
from profiler_cli.commands.pipeline.loaded_model import LoadedModel
from profiler_cli.core.errors import InputError, listing
from profiler_cli.core.record import Result
from profiler_cli.core.units import format_shape
from profiler_cli.report.labels import token_counts


@dataclass(frozen=True, slots=True)
class GateChecks:
    """Checks that raise InputError where a gate could give no verdict. With no gate, all pass."""

    gate: GateOptions
    #: The words of `--accept`.
    accepted: Collection[str]

    def work(self, a: Result, b: Result, shapes_may_differ: bool = False) -> list[str]:
        """Check the sides before either is timed, and return how their work differs."""
        for side in (a, b):
            self._reject_guess("defaults", side, guessed_model(side.model), bool(side.latency))
        differences = list(_work_differences(a, b, shapes_may_differ))
        for difference in differences:
            self.reject_mismatch(difference)
        for side in (a, b):
            self.time(side, is_stored=True)  # any other has no time yet
        return differences

    def settings(self, a: Result, b: Result) -> None:
        """Check that two timed sides ran in the same way."""
        if a.latency and b.latency and a.method and b.method:
            for setting in other_settings(a, b, ("input shapes", "conversion")):
                self.reject_mismatch(f"{setting} Time both in the same way.")

    def time(self, side: Result, is_stored: bool = False) -> None:
        """Check a side once it has a time, so that a model which does not run fails as such."""
        if side.latency:
            self._reject_guess("generated", side, generated_data(side), is_stored)
            self._reject_guess("unmeasured", side, flawed_time(side), is_stored)

    def reject_mismatch(self, mismatch: str) -> None:
        """Reject a difference between the sides, unless `--allow-mismatch` is given."""
        if self.gate.max_slowdown is not None and not self.gate.allow_mismatch:
            raise InputError(f"{mismatch} To gate on it anyway, add --allow-mismatch.")

    def _reject_guess(self, word: str, side: Result, caveat: str | None, is_stored: bool) -> None:
        is_waived = self.gate.max_slowdown is None or word in self.accepted
        if is_waived or not caveat or side.status != "ok":
            return
        if is_stored:
            raise InputError(f"Save the record of {side.model.path} again for this gate. {caveat}")
        raise InputError(f"The gate cannot use the time of {side.model.path}. {caveat}")


def has_smaller_input(a: LoadedModel, b: LoadedModel) -> bool:
    """Return whether B's main input is smaller than A's, which could be why B is no slower.

    Inputs of different ranks, such as a waveform and a spectrogram, have no sizes to compare.
    """
    first, second = (
        max(side.model.graph.inputs, key=lambda tensor: tensor.size, default=None)
        for side in (a, b)
    )
    if first is None or second is None or a.request.dims or a.decoder:
        return False
    return len(first.dims) == len(second.dims) and second.size < first.size


def _work_differences(a: Result, b: Result, shapes_may_differ: bool) -> Iterator[str]:
    """Yield each way in which their work differs, with the flag that settles it."""
    if not (a.status == b.status == "ok" and a.method and b.method):
        return
    if a.decoder or b.decoder:
        first, second = (token_counts(r.decoder) if r.decoder else "a single call" for r in (a, b))
        if first != second:
            yield f"A runs {first}, and B {second}. Give both one --prompt and --generate."
        return
    yield from _data_differences(a, b)
    batches = [side.target and side.target.batch for side in (a, b)]
    if None not in batches and batches[0] != batches[1]:
        yield f"A has a batch of {batches[0]} and B of {batches[1]}. Give both one with --batch."
    elif not shapes_may_differ and _sizes(a) and _sizes(b) and _sizes(a) != _sizes(b):
        first, second = (listing(format_shape(t.shape) for t in r.model.inputs) for r in (a, b))
        yield f"A takes {first} and B takes {second}. Give both one size with --dim or --shape."


def _data_differences(a: Result, b: Result) -> Iterator[str]:
    assert a.method
    assert b.method
    first, second = (_data_name(side) for side in (a, b))
    if bool(a.method.input_files) != bool(b.method.input_files):
        files = (*a.method.input_files.values(), *b.method.input_files.values())
        lost = [file for file in files if file and not Path(file).is_file()]
        cause = f", since {lost[0]} is not here" if lost and not (a.latency and b.latency) else ""
        yield f"A ran on {first} and B on {second}{cause}. Give both the same data with --input."
    elif any(method.input_files and not method.input_hashes for method in (a.method, b.method)):
        yield f"The record has no hash of {first}, which may have changed. Save the record again."
    elif sorted(a.method.input_hashes.values()) != sorted(b.method.input_hashes.values()):
        cause = f"A ran on {first} and B on {second}, which differ"
        if first == second:
            cause = f"A and B ran on different data from {first}"
        yield f"{cause}. Give both the same data with --input."


def _data_name(result: Result) -> str:
    files = result.method.input_files.values() if result.method else ()
    return listing(dict.fromkeys(f or "an array" for f in files)) if files else "generated inputs"


def _sizes(result: Result) -> list[list[int]]:
    """Return the input shapes, whatever their order and layout."""
    shapes = (tensor.shape or () for tensor in result.model.inputs)
    return sorted(sorted(size or 0 for size in shape if size != 1) for shape in shapes)
