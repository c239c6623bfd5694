"""The kernels' own functions of floats, against NumPy's in double precision."""

import math

import numpy as np
import pytest

from tests.devices.mcu.codegen.running import on_host
from tests.support.tflite_models import Builder

pytestmark = pytest.mark.cc

#: Each function, and its largest error in units of the last place.
FUNCTIONS = {
    "SQRT": (np.sqrt, 0),
    "FLOOR": (np.floor, 0),
    "CEIL": (np.ceil, 0),
    "ROUND": (np.rint, 0),
    "EXP": (np.exp, 1),
    "RSQRT": (lambda x: 1 / np.sqrt(x), 1),
    "LOG": (np.log, 3),
    "LOGISTIC": (lambda x: 1 / (1 + np.exp(-x)), 3),
    "TANH": (np.tanh, 4),
    "ELU": (lambda x: np.where(x < 0, np.expm1(x), x), 3),
}


def results(names, x):
    b = Builder()
    source = b.input(x.shape)
    (found,) = on_host(b.returns(*(b.op(name, [source], x.shape) for name in names)).save(), [[x]])
    return {name: np.frombuffer(data, np.float32) for name, data in zip(names, found, strict=True)}


def test_each_is_within_a_few_units_of_the_last_place_for_any_float():
    rng = np.random.default_rng(0)
    any_bits = rng.integers(0, 2**32, 200_000).astype(np.uint32).view(np.float32)
    edges = [0, -0.0, np.inf, -np.inf, 1e-45, 88.7, 88.8, -103, *np.arange(-9, 9, 0.5)]
    x = np.concatenate([any_bits, np.float32(rng.normal(0, 4, 200_000)), np.float32(edges)])
    for name, found in results(FUNCTIONS, x).items():
        function, units = FUNCTIONS[name]
        with np.errstate(all="ignore"):
            expected = function(x.astype(np.float64)).astype(np.float32)
            is_near = np.abs(found - expected) <= units * np.spacing(np.abs(expected))
        is_right = is_near | (found == expected) | (np.isnan(found) & np.isnan(expected))
        assert not x[~is_right].tolist()[:5], name


def test_waves_and_gelu_are_within_a_millionth():
    x = np.float32(np.random.default_rng(0).normal(0, [[3], [1e6]], (2, 50_000))).ravel()
    found, exact = results(["SIN", "COS", "GELU"], x), x.astype(np.float64)
    gelu = [value * math.erfc(-value / math.sqrt(2)) / 2 for value in exact]
    for name, expected in {"SIN": np.sin(exact), "COS": np.cos(exact), "GELU": gelu}.items():
        np.testing.assert_allclose(found[name], expected, 1e-6, 1e-6)
