"""A name that is too wide loses what it shares with the others, and keeps what tells it apart."""

import pytest

from profiler_cli.report.shortening import display_width, shortened

BLOCKS = [f"/model/layers.{n}/attn/GroupQueryAttention" for n in range(12)]
VARIANTS = [f"SmolLM2-{n}M-Instruct as onnx{q}" for n in (135, 360) for q in ("", " int4")]


def test_the_words_that_most_names_share_go_first():
    names = [f"/encoder/layer.{n}/{part}/MatMul" for n in range(2) for part in ("query", "value")]
    assert shortened(names, 16)[names[3]] == "…1/value/MatMul"
    assert shortened(names, 22)[names[0]] == "…layer.0/query/MatMul"


@pytest.mark.parametrize("names", [BLOCKS, VARIANTS])
@pytest.mark.parametrize("width", [14, 20, 26])
def test_names_stay_apart(names, width):
    short = shortened(names, width)
    assert len(set(short.values())) == len(names)
    assert max(map(display_width, short.values())) <= width


def test_a_name_that_shares_nothing_loses_its_middle_and_one_that_fits_stays():
    assert shortened(["abcdefghijklmnop", "fits"], 7) == {"abcdefghijklmnop": "ab…mnop"}
