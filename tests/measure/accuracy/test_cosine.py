"""`cosine`, and when it takes the place of agreement."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import paired_cosine_distances

import profiler_cli
from tests.support.onnx_models import save

X = np.random.default_rng(0).standard_normal((9, 6)).astype(np.float32)
SHIFT = np.linspace(0, 1, 6, dtype=np.float32)


def pair(output="y", last="Identity(a)", shape="N,6", more=""):
    text = f"""g (float[{shape}] x{more}) => (float[{shape}] {output}) {{
        a = Add(x, b)
        {output} = {last}
    }}"""
    return save(text, path="b.onnx", b=SHIFT), save(text, path="a.onnx", b=0 * SHIFT)


def quality(models, data, **options):
    return profiler_cli.evaluate(models[0], data, reference=models[1], **options).results[0].quality


def test_cosine_is_the_mean_over_the_items_and_leads_for_an_embedding():
    found = quality(pair("sentence_embedding"), {"x": X})
    assert list(found) == ["cosine", "snr_db"]
    assert found["cosine"] == pytest.approx(1 - paired_cosine_distances(X, X + SHIFT).mean())


@pytest.mark.parametrize(
    ("models", "options", "main"),
    [
        ({}, {}, "agreement"),
        ({"last": "LpNormalization(a)"}, {}, "cosine"),
        ({"output": "hidden_logits"}, {}, "agreement"),
        ({"output": "features"}, {"metric": "agreement"}, "agreement"),
    ],
)
def test_agreement_is_for_class_scores_or_for_whoever_asks(models, options, main):
    assert next(iter(quality(pair(**models), {"x": X}, **options))) == main


def test_padding_tokens_do_not_count():
    mask = np.array([[1, 1, 0], [1, 0, 0], [1, 1, 1]])
    tokens = X.reshape(3, 3, 6) * np.where(mask, 1, -50)[..., None].astype(np.float32)
    models = pair("hidden", shape="N,3,6", more=", int64[N,3] attention_mask")
    real = [row[used > 0] for row, used in zip(tokens, mask, strict=True)]
    distances = [paired_cosine_distances([r.ravel()], [(r + SHIFT).ravel()]) for r in real]
    found = quality(models, {"x": tokens, "attention_mask": mask})
    assert found["cosine"] == pytest.approx(1 - np.mean(distances))
