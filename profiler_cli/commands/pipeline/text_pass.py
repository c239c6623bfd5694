"""The accuracy pass for a text: score each language model, on its job's device."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from profiler_cli.commands.pipeline.accuracy_pass import Evaluator
from profiler_cli.commands.pipeline.job import Job
from profiler_cli.commands.pipeline.loaded_model import LoadedModel, about
from profiler_cli.core.errors import DeviceError, InputError
from profiler_cli.core.progress import OnProgress
from profiler_cli.core.record import Evaluation
from profiler_cli.core.runtimes import LLAMA_CPP
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.core.text import as_text
from profiler_cli.devices.protocol import RunReport
from profiler_cli.devices.scenarios import DatasetScenario, TextScenario
from profiler_cli.graph.decoders.decoder import Decoder
from profiler_cli.graph.decoders.tokens import TokenPlan
from profiler_cli.measure.accuracy.language.predictions import (
    LlamaPredictor,
    OnnxPredictor,
    Predictor,
    Windows,
)
from profiler_cli.measure.accuracy.language.scores import score_text
from profiler_cli.measure.accuracy.language.tokenize import token_windows
from profiler_cli.measure.accuracy.outputs import RunError
from profiler_cli.measure.accuracy.scoring import Scores
from profiler_cli.measure.inputs.prompt import make_generation_workload
from profiler_cli.measure.timing.executor import Deployment

#: llama-perplexity's default.
_WINDOW = 512


class TextEvaluator(Evaluator):
    """Scores jobs on one command's text and reference."""

    def check(self, job: Job) -> None:
        """Raise InputError if a model cannot be scored on the text."""
        for side in filter(None, (job, self.reference)):
            with about(side.loaded.file.name):
                _decoder(side.loaded)
        for side in filter(None, (job, self.reference)):
            with about(side.loaded.file.name), self._predictor(side, self._windows(job.loaded)):
                pass

    def _identity(self, loaded: LoadedModel) -> tuple[object, ...]:
        return loaded.file.name, loaded.model.path, self._windows(loaded)

    def _score(self, job: Job, doing: str, on_progress: OnProgress) -> tuple[Scores, RunReport]:
        windows, reference = self._windows(job.loaded), self.eval_config.reference
        with contextlib.ExitStack() as stack, about(job.loaded.file.name):
            model = stack.enter_context(self._predictor(job, windows))
            other = None
            if self.reference:
                other = stack.enter_context(self._predictor(self.reference, windows))
            on_progress(doing, 0)
            try:
                found = score_text(model, other, partial(on_progress, doing))
            except RunError as error:
                if other and error.report is other.report:
                    raise DeviceError(f"The reference cannot be run. {error}") from error
                raise
        which = "the second half of each window" if windows.first else "every token, in windows"
        evaluation = Evaluation(
            data=self.dataset.name,
            items=found.tokens,
            available_items=model.available or found.tokens,
            metrics=tuple(metric for metric, _ in found.scores),
            reference=reference and as_text(reference),
            fingerprint=self.dataset.fingerprint,
            rule=f"{which} of {windows.size:,}; vocabulary of {_decoder(job.loaded).vocabulary:,}",
        )
        return Scores({m.name: value for m, value in found.scores}, evaluation, ()), model.report

    def _windows(self, loaded: LoadedModel) -> Windows:
        """Choose the rule and the window that suit both a model and the reference."""
        sides = [loaded, *([self.reference.loaded] if self.reference else ())]
        needs_llama = any(side.model.format == "gguf" for side in sides)
        if needs_llama and self.eval_config.rule not in (None, LLAMA_CPP):
            raise InputError("llama-perplexity has one rule. Leave --perplexity-rule out.")
        asked = loaded.request.tokens and loaded.request.tokens.context
        size = min(filter(None, (asked or _WINDOW, *(_decoder(side).limit for side in sides))))
        rule = LLAMA_CPP if needs_llama else self.eval_config.rule or "all"
        return Windows(rule, size, self.eval_config.limit)

    @contextlib.contextmanager
    def _predictor(self, job: Job, windows: Windows) -> Iterator[Predictor]:
        loaded, text = job.loaded, self.eval_config.text
        assert text is not None
        assert loaded.loops.source is not None
        plan = TokenPlan(windows.size, 0, 0, windows.size)
        decoder = replace(_decoder(loaded), plan=plan, prompt_name=None)
        with scratch_folder() as scratch:
            workload = make_generation_workload(loaded.model, decoder, {}, 0, scratch)
            assert workload.decoder is not None
            if decoder.ports is None:
                deployment, scenario = (
                    Deployment(workload, job.backend),
                    self._scenario(job, TextScenario),
                )
                yield LlamaPredictor(job.executor, deployment, scenario, text.text, windows)
                return
            rows = token_windows(loaded.loops.source, text.text, windows, decoder.vocabulary)
            loop = replace(workload.decoder, is_stepwise=not _gives_all_logits(decoder))
            yield OnnxPredictor(
                job.executor,
                Deployment(replace(workload, decoder=loop), job.backend),
                self._scenario(job, DatasetScenario),
                rows,
                windows,
                decoder.vocabulary,
            )


def _decoder(loaded: LoadedModel) -> Decoder:
    if loaded.decoder is None or loaded.decoder.encoder:
        raise InputError(
            "a text scores a causal language model with a key-value cache, and with no --dim, "
            "--shape or --batch. For other models, give arrays or images."
        )
    return loaded.decoder


def _gives_all_logits(decoder: Decoder) -> bool:
    """Return whether a call on several tokens has logits for each, and not for the last alone."""
    assert decoder.ports is not None
    if decoder.is_stepwise:
        return False
    if any(port.role == "fixed" for port in decoder.ports.ports):  # it says how many to keep
        return True
    logits = next(
        t for t in decoder.read_call(2, 0).graph.outputs if t.name == decoder.ports.logits
    )
    return logits.shape is not None and 2 in logits.shape[:-1]
