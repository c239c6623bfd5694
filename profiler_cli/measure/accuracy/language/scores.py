"""Perplexity, and the KL divergence and top-1 agreement against a reference."""

import math
from contextlib import closing
from typing import NamedTuple

import numpy as np

from profiler_cli.core.errors import DeviceError, InputError
from profiler_cli.core.record import Metric
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.measure.accuracy.language.predictions import (
    LlamaPredictor,
    OnFraction,
    Predictor,
    WindowPrediction,
)
from profiler_cli.measure.accuracy.metrics.base import Score, proportion
from profiler_cli.measure.inputs.random import Array

_Z95 = 1.96
#: llama.cpp stores no log-probability lower than this much under the highest. As it does, the KL
#: divergence leaves out the tokens that the reference finds less likely than that.
_MIN_LOG_PROBABILITY = -16.0


class TextScores(NamedTuple):
    """A model's scores, and the number of tokens behind them."""

    scores: list[Score]
    tokens: int


def score_text(
    model: Predictor, reference: Predictor | None, on_progress: OnFraction
) -> TextScores:
    """Score a model, or raise InputError or DeviceError."""
    if isinstance(model, LlamaPredictor) and reference is None:
        with scratch_folder() as folder:
            model.run(folder, keeps_logits=False)
        windows = model.windows
        count = int(model.report.facts["windows"]) * (windows.size - 1 - windows.first)
        return TextScores([_llama_perplexity(model)], count)
    losses, divergences, matches = [], [], []
    theirs = reference.predictions(lambda _: None) if reference else None
    with closing(model.predictions(on_progress)) as ours, closing(theirs or ours):
        for found in ours:
            losses.append(-found.log_probabilities[np.arange(len(found.tokens)), found.tokens])
            if theirs is not None:
                expected = _same_window(found, next(theirs, None))
                divergences.append(_divergence(expected, found.log_probabilities))
                matches.append(expected.argmax(1) == found.log_probabilities.argmax(1))
    loss, margin = _mean_and_margin(losses)
    interval = math.exp(loss - margin), math.exp(loss + margin)
    scores: list[Score] = [(Metric("perplexity", "lower", "number", interval), math.exp(loss))]
    if isinstance(model, LlamaPredictor):  # its file has the unlikeliest tokens cut off
        scores = [_llama_perplexity(model)]
    count = sum(map(len, losses))
    if reference:
        (kl, margin), same = _mean_and_margin(divergences), int(np.concatenate(matches).sum())
        interval = max(kl - margin, 0), max(kl + margin, 0)  # rounding can take it under 0
        scores.append((Metric("kl", "lower", "number", interval), max(kl, 0)))
        scores.append(proportion("agreement", same, count, count))
    return TextScores(scores, count)


def _llama_perplexity(model: LlamaPredictor) -> Score:
    value, error = (float(model.report.facts[key]) for key in ("perplexity", "perplexity_error"))
    factor = math.exp(_Z95 * error / value)
    return Metric("perplexity", "lower", "number", (value / factor, value * factor)), value


def _same_window(found: WindowPrediction, expected: WindowPrediction | None) -> Array:
    """Return the reference's log-probabilities, or raise InputError if its tokens are others."""
    is_alike = expected and expected.log_probabilities.shape == found.log_probabilities.shape
    if not (expected and is_alike and np.array_equal(expected.tokens, found.tokens)):
        raise InputError(
            "it cuts the text into other tokens than the reference does, or has another "
            "vocabulary. Name a --reference with the same tokenizer."
        )
    return expected.log_probabilities


def _divergence(expected: Array, found: Array) -> Array:
    """Return KL(expected || found) for each row, in nats."""
    counts = expected > _MIN_LOG_PROBABILITY
    terms = np.exp(expected) * np.subtract(expected, found, where=counts, out=np.zeros_like(found))
    divergences: Array = terms.sum(axis=1, dtype=np.float64)
    return divergences


def _mean_and_margin(parts: list[Array]) -> tuple[float, float]:
    """Return the mean, and half its 95% interval if the tokens were independent."""
    values = np.concatenate(parts).astype(np.float64)
    if not np.isfinite(values).all() or values.mean() > math.log(np.finfo(np.float32).max):
        raise DeviceError("The logits hold NaN or infinity, so the text has no score.")
    return float(values.mean()), _Z95 * float(values.std()) / math.sqrt(max(len(values) - 1, 1))
