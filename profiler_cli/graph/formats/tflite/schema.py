"""The classes of TFLite's schema, from LiteRT. They load when the first one is used.

They are plain Python. So a machine that LiteRT has no build for takes them from its Linux wheel,
and can read, rewrite and export TFLite models, and run them on other devices.
"""

import functools
import importlib
from importlib import util
from types import ModuleType
from typing import Any

_PACKAGE, _MODULE = "ai_edge_litert", "schema_py_generated"


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    found = globals()[name] = getattr(_generated(), name)
    return found


@functools.cache
def _generated() -> ModuleType:
    if util.find_spec(_PACKAGE):
        return importlib.import_module(f"{_PACKAGE}.{_MODULE}")
    from profiler_cli.core.downloads.packages import Wheel, install
    from profiler_cli.core.progress import ignore

    folder = install(Wheel("ai-edge-litert", "2.4.1", "50 MB", "x86_64"), ignore)
    spec = util.spec_from_file_location(_MODULE, folder / _PACKAGE / f"{_MODULE}.py")
    assert spec
    assert spec.loader
    module = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
