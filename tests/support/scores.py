"""Score a model in the test's own process."""

from pathlib import Path

import pytest

import profiler_cli
from tests.support.onnx_models import save


def evaluated(model, data=None, rules=None, **options):
    """`rules` is the text of a preprocessing file."""
    if rules is not None:
        Path("rules.yaml").write_text(rules)
        options["preprocess"] = "rules.yaml"
    (result,) = profiler_cli.evaluate(model, data, **options).results
    return result


def refused(model, data=None, rules=None, **options):
    with pytest.raises(profiler_cli.InputError) as caught:
        evaluated(model, data, rules, **options)
    return str(caught.value)


def echo(shape, dtype="float", path="echo.onnx"):
    """A model whose output is its input, so that the data says what it answers."""
    return save(f"g ({dtype}[{shape}] x) => ({dtype}[{shape}] y) {{ y = Identity(x) }}", path=path)
