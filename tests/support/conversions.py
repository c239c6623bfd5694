"""Convert with the real tools, which all tests share, into a cache of the test's own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from profiler_cli.core.paths import cache_folder
from profiler_cli.core.progress import ignore
from profiler_cli.transform.convert import tools
from tests.support.command import results
from tests.support.onnx_models import save
from tests.support.tiers import require_mark


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    shared, own = cache_folder() / "environments", tmp_path / "cache"
    shared.mkdir(parents=True, exist_ok=True)
    own.mkdir()
    (own / "environments").symlink_to(shared)
    monkeypatch.setenv("MPROF_CACHE", str(own))
    return own


def packages_of(environment):
    require_mark("converters")
    return tools.isolated_python(environment).prepare(ignore)[1][0]


def adding(environment):
    """Return the line of Python that puts an environment on the path."""
    return f"import site; site.addsitedir({packages_of(environment)!r})\n"


def run_with(environment, code):
    """Make sources as their owner would, in the framework itself."""
    variables = os.environ | {"PYTHONPATH": "", "KERAS_HOME": "."}
    start = "import gc; gc.set_threshold(200_000, 50, 1000)\n" + adding(environment)
    # As in mprof's own converters, rare collections and no tidying up save seconds.
    command = [
        sys.executable,
        "-S",
        "-c",
        f"{start}{textwrap.dedent(code)}\nimport os; os._exit(0)",
    ]
    finished = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


def converted(source, *flags, code=0):
    """Return the result of `mprof convert`, which must leave its source as it was."""
    files = [path for path in (Path(source), *Path(source).rglob("*")) if path.is_file()]
    before = [path.read_bytes() for path in files]
    (result,) = results("convert", source, *flags, code=code)
    assert [path.read_bytes() for path in files] == before
    return result


def errors(result):
    return {each["name"]: each["max_error"] for each in result["conversion"]["proof"]["outputs"]}


def convnet(path="model.onnx", size=8):
    """size x size x 16 x 27 + 16 x 80 MACs, with the channels first."""
    text = f"""g (float[N,3,{size},{size}] x) => (float[N,80] y) {{
        a = Conv <pads = [1,1,1,1]> (x, w)
        b = Relu(a)
        p = MaxPool <kernel_shape = [3,3], strides = [2,2], pads = [1,1,1,1]> (b)
        c = GlobalMaxPool(p)
        d = Flatten(c)
        y = MatMul(d, v)
    }}"""
    return save(text, path=path, w=(16, 3, 3, 3), v=(16, 80))
