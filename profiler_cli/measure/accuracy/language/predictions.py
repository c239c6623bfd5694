"""What a language model predicts for the tokens of a text, from onnxruntime or from llama.cpp."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from profiler_cli.core.errors import DeviceError, InputError
from profiler_cli.core.runtimes import LLAMA_CPP
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.devices.protocol import InputFile, RunReport
from profiler_cli.devices.scenarios import DatasetScenario, TextScenario
from profiler_cli.measure.accuracy.outputs import RunError
from profiler_cli.measure.accuracy.stream import InferenceStream
from profiler_cli.measure.inputs.random import Array
from profiler_cli.measure.timing.executor import Deployment, DeviceExecutor

OnFraction = Callable[[float], None]
#: One window's logits take about 100 MB, and each process loads the model again.
_MAX_BYTES = 1 << 29
_LLAMA_MAGIC = b"_logits_"


@dataclass(frozen=True, slots=True)
class Windows:
    """How a text is cut up, and which of its tokens are scored."""

    #: `all`, or `llama.cpp`: the second half of each whole window.
    rule: str
    size: int
    #: How many windows are scored. None is all.
    limit: int | None

    @property
    def first(self) -> int:
        """The first position in a window whose prediction of the next token is scored."""
        return self.size // 2 if self.rule == LLAMA_CPP else 0

    def too_short(self, tokens: int) -> InputError:
        """Return the error for a text with too few tokens."""
        if self.rule != LLAMA_CPP:
            return InputError(
                "its tokenizer makes fewer than 2 tokens of the text. Give more text."
            )
        return InputError(
            f"the text has {tokens:,} tokens, and llama.cpp's rule needs two windows of "
            f"{self.size:,}. Give more text, or a smaller --context."
        )


class WindowPrediction(NamedTuple):
    """The scored tokens of one window."""

    tokens: Array
    #: For each, the log-probability that the model gave every token of its vocabulary.
    log_probabilities: Array


class Predictor(ABC):
    """A model on a device, and a text."""

    #: The report of its last process.
    report = RunReport()
    #: The tokens that the whole text would give to score.
    available: int | None = None

    @abstractmethod
    def predictions(self, on_progress: OnFraction) -> Generator[WindowPrediction, None, None]:
        """Yield each window's predictions, or raise DeviceError."""


class OnnxPredictor(Predictor):
    """Runs each window through a decoder with an empty cache, and reads all its logits."""

    def __init__(
        self,
        executor: DeviceExecutor,
        deployment: Deployment,
        scenario: Callable[..., DatasetScenario],
        rows: list[Array],
        windows: Windows,
        vocabulary: int,
    ) -> None:
        """`rows` has each window's tokens. The workload's first input file is its prompt."""
        self._rows, self._first = rows[: windows.limit], windows.first
        self.available = sum(len(row) - 1 - windows.first for row in rows)
        workload, self._length = deployment.workload, len(rows[0])
        assert workload.decoder is not None
        prompt, *self._others = workload.input_files
        workload = replace(
            workload,
            input_files=(replace(prompt, shape=(self._length,)), *self._others),
            decoder=replace(workload.decoder, prompt=self._length, depth=0),
        )
        deployment, size = replace(deployment, workload=workload), 4 * self._length * vocabulary
        self._stream = InferenceStream(executor, deployment, scenario, size, _MAX_BYTES)

    def predictions(self, on_progress: OnFraction) -> Generator[WindowPrediction, None, None]:
        """A last window that is short is padded, which no earlier token can see."""
        kept = [np.full(file.shape, self._length) for file in self._others]  # logits to keep
        sets = ([np.resize(row, self._length), *kept] for row in self._rows)
        outputs = self._stream.outputs(sets, lambda done: on_progress(done / len(self._rows)))
        try:
            for row, (logits,) in zip(self._rows, outputs, strict=False):
                scored = logits[self._first : len(row) - 1].astype(np.float32)
                scored -= scored.max(axis=1, keepdims=True)
                scored -= np.log(np.exp(scored).sum(axis=1, keepdims=True))
                yield WindowPrediction(row[self._first + 1 :], scored)
        finally:
            outputs.close()
            self.report = self._stream.report


@dataclass
class LlamaPredictor(Predictor):
    """Runs llama-perplexity, which has the tokenizer and computes the perplexity itself."""

    executor: DeviceExecutor
    deployment: Deployment
    scenario: Callable[..., TextScenario]
    text: str
    windows: Windows

    def run(self, folder: Path, keeps_logits: bool) -> None:
        """Score the text, and leave the facts in `report`."""
        path, workload = folder / "input_0.bin", self.deployment.workload
        path.write_bytes(self.text.encode())
        assert workload.decoder is not None
        workload = replace(
            workload,
            input_files=(InputFile("text", "uint8", (path.stat().st_size,), path),),
            decoder=replace(workload.decoder, prompt=self.windows.size),
        )
        scenario = self.scenario(
            folder=folder, windows=self.windows.limit, keeps_logits=keeps_logits
        )
        self.report = self.executor.run(replace(self.deployment, workload=workload), scenario)
        if self.report.status != "ok":
            raise RunError(self.report)
        if "tokens" in self.report.facts:
            raise self.windows.too_short(int(self.report.facts["tokens"]))

    def predictions(self, on_progress: OnFraction) -> Generator[WindowPrediction, None, None]:
        """Read the file of --save-all-logits, which has 16 bits for each log-probability."""
        with scratch_folder() as folder:
            self.run(folder, keeps_logits=True)
            with (folder / "output_0.bin").open("rb") as file:
                if file.read(len(_LLAMA_MAGIC)) != _LLAMA_MAGIC:
                    raise DeviceError("llama-perplexity wrote its logits in an unknown format.")
                size, vocabulary, count = np.fromfile(file, "<i4", 3).tolist()
                tokens = np.fromfile(file, "<i4", count * size).reshape(count, size)
                codes = ("codes", "<u2", vocabulary + vocabulary % 2)
                layout, first = np.dtype([("scale", "<f4"), ("floor", "<f4"), codes]), size // 2
                for done, row in enumerate(tokens):
                    stored = np.fromfile(file, layout, size - 1 - first)
                    if len(stored) != size - 1 - first:
                        raise DeviceError(
                            "llama-perplexity's logits are cut short. Is the disk full?"
                        )
                    steps = stored["codes"][:, :vocabulary] * stored["scale"][:, None]
                    on_progress(done / count)
                    yield WindowPrediction(row[first + 1 :], steps + stored["floor"][:, None])
