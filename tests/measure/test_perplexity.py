"""Scoring a language model on a text."""

from pathlib import Path

import numpy as np
import pytest
from scipy.special import log_softmax

import profiler_cli
from profiler_cli import InputError, Record
from profiler_cli.measure.accuracy.datasets.text import TextDataset
from profiler_cli.report.document import View
from profiler_cli.report.formats import render
from tests.support import language_models as lm
from tests.support.onnx_models import tiny


def scored(model, **options):
    (result,) = profiler_cli.evaluate(model, "text.txt", **options).results
    assert result.status == "ok", result.error
    return result


def predictions(ids, window, first=0, noise=0.0):
    """Return each scored token, and the log-probabilities before it."""
    rows = [ids[start : start + window] for start in range(0, len(ids) - 1, window)]
    rows = [row for row in rows if len(row) == window or not first]
    logs = [log_softmax(lm.logits_of(row, noise=noise), axis=1)[first:-1] for row in rows]
    return np.concatenate([row[first + 1 :] for row in rows]), np.concatenate(logs)


def perplexity(tokens, logs):
    return np.exp(-logs[np.arange(len(tokens)), tokens].mean())


@pytest.mark.parametrize("style", lm.STYLES)
def test_every_token_of_each_window_is_scored(style):
    tokens, logs = predictions(lm.text_with_tokenizer(100), 32)
    result = scored(lm.decoder(style), context=32)
    assert result.quality == {"perplexity": pytest.approx(perplexity(tokens, logs), rel=1e-4)}
    assert result.evaluation.items == 3 * 31 + 3


@pytest.mark.parametrize("style", ["shared", "fixed"])
def test_a_phone_gives_the_same_perplexity(style, phone):
    expected = perplexity(*predictions(lm.text_with_tokenizer(100), 32))
    result = scored(lm.decoder(style), context=32, device="pixel6")
    assert result.quality["perplexity"] == pytest.approx(expected, rel=1e-4)


def test_a_model_that_gives_the_last_logits_alone_is_scored_token_by_token():
    last = """end = Constant <value = int64[1] {-1}> ()  z = Gather <axis = 1> (y, end)
        logits = MatMul(z, head)"""
    model = lm.decoder(edit=lambda text: text.replace("logits = MatMul(y, head)", last))
    expected = perplexity(*predictions(lm.text_with_tokenizer(40), 96))
    assert scored(model).quality["perplexity"] == pytest.approx(expected, rel=1e-4)


def test_llama_cpps_rule_scores_the_second_half_of_whole_windows():
    tokens, logs = predictions(lm.text_with_tokenizer(100), 32, first=16)
    result = scored(lm.decoder(), context=32, perplexity_rule="llama.cpp")
    assert result.quality["perplexity"] == pytest.approx(perplexity(tokens, logs), rel=1e-4)
    assert result.evaluation.items == 3 * 15


def test_a_reference_gives_the_kl_divergence_and_the_agreement():
    ids = lm.text_with_tokenizer(90)
    expected, found = (predictions(ids, 96, noise=noise)[1] for noise in (0, 0.1))
    result = scored(lm.decoder(noise=0.1), reference=lm.decoder("shared", "reference.onnx"))
    kl = (np.exp(expected) * (expected - found)).sum(1).mean()
    assert result.quality["kl"] == pytest.approx(kl, rel=1e-3)
    assert result.quality["agreement"] == (expected.argmax(1) == found.argmax(1)).mean() < 1


def test_a_limit_scores_the_first_windows():
    expected = perplexity(*predictions(lm.text_with_tokenizer(100)[:64], 32))
    result = scored(lm.decoder(), context=32, limit=2)
    assert result.quality["perplexity"] == pytest.approx(expected, rel=1e-4)
    assert (result.evaluation.items, result.evaluation.available_items) == (62, 96)


def test_scores_by_different_rules_are_not_compared():
    lm.text_with_tokenizer(100)
    a, b = (
        profiler_cli.evaluate(lm.decoder(), "text.txt", context=32, perplexity_rule=rule)
        for rule in ("all", "llama.cpp")
    )
    (pair,) = profiler_cli.compare(a, b).comparisons
    assert pair.ratios["quality.perplexity"] is None
    assert "perplexities cannot be compared" in " ".join(pair.warnings)
    report = render(Record(results=(*a.results, *b.results)), "table", View())
    assert "their scores cannot be compared" in report


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_text_scores_the_same_however_it_was_saved(encoding):
    lm.text_with_tokenizer(40)
    clean = scored(lm.decoder())
    Path("text.txt").write_bytes(Path("text.txt").read_text().encode(encoding))
    again = scored("model.onnx")
    assert (again.quality, again.evaluation) == (clean.quality, clean.evaluation)


def test_profile_scores_and_checks_a_budget():
    lm.text_with_tokenizer(40)
    options = {"data": "text.txt", "runs": 1, "warmup": 0, "budgets": "perplexity<=2"}
    (result,) = profiler_cli.profile(lm.decoder(), **options).results
    assert result.generation
    assert (result.budgets[0].value, result.budgets[0].passed) == (
        result.quality["perplexity"],
        False,
    )


def test_what_cannot_be_scored_is_rejected():
    model = lm.decoder()
    Path("text.txt").write_text("w1 w2")
    with pytest.raises(InputError, match=r"no tokenizer\.json beside it"):
        profiler_cli.profile(model, data="text.txt")
    lm.text_with_tokenizer(40)
    with pytest.raises(InputError, match=r"has 40 tokens, and llama\.cpp's rule needs two windows"):
        scored(model, perplexity_rule="llama.cpp")
    with pytest.raises(InputError, match="a text scores a causal language model"):
        scored(tiny("other.onnx"))
    Path("tokenizer.json").write_text("{")
    with pytest.raises(InputError, match=r"tokenizer\.json cannot be read"):
        scored(model)
    Path("text.txt").write_text(" \n")
    with pytest.raises(InputError, match="holds no text"):
        scored(model)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Сегодня хорошая погода, и мы идём гулять в парк.", "utf-16"),
        ("\x1b[32m今日は\x1b[0m 天気がとても良い。", "utf-8-sig"),
        ("The owner of the café said: “it costs €5”, so we left.", "cp1252"),
        ("Сегодня хорошая погода, и мы идём гулять в парк.", "cp1251"),
        ("今日は天気がとても良いので、公園へ散歩に行きました。", "shift_jis"),
    ],
)
def test_a_text_is_read_as_it_was_written(text, encoding):
    (path := Path("text.txt")).write_text(text * 5, encoding)
    assert TextDataset(path).text == text * 5
