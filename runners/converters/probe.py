"""Print an interpreter's version, platform and packages, without importing any of them."""

import json
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

if __name__ == "__main__":
    modules = ("onnxscript", "tensorflow", "tf2onnx", "torch")
    found = {
        "version": sys.version_info[:2],
        "platform": sysconfig.get_platform(),
        "modules": [name for name in modules if find_spec(name)],
        "packages": sorted(p.stem.lower() for f in sys.path for p in Path(f).glob("*.dist-info")),
    }
    print(json.dumps(found))
