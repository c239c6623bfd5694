import subprocess
import sys

import pytest

from profiler_cli.core.text import decode_text
from tests.support.onnx_models import tiny

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
WESTERN = {
    "empty": "",
    "ascii": "a: 1\n",
    "one accent": "# Büro\nname: x\n",
    "an accent at the end": "le café",
    "quotes": "name: \u201cx\u201d\n",
    "an apostrophe": "it\u2019s\n",
    "a unit": "5 \u00b5s\n",
    "a no-break space": "a\u00a0b: 1",
    "a late accent": "x: 1\n" * 60_000 + "# é\n",
    "a coloured log": "\x1b[31mINFO\x1b[0m: café count=1 curr=1234\n",
    "an old end-of-file mark": "id,size\r\né,2\r\n\x1a",
}


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
@pytest.mark.parametrize("text", WESTERN.values(), ids=WESTERN)
def test_text_is_read_as_it_was_saved(text, encoding):
    assert decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("text", ["name: 猫 😀\n", "0 кошка\n1 собака\n"])
def test_other_scripts_are_read_as_they_were_saved(text, encoding):
    assert decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize("words", [["--help"], ["inspect", "model.onnx"]])
def test_quick_commands_do_not_load_the_detector(words):
    tiny("model.onnx")
    command = [sys.executable, "-X", "importtime", "-m", "profiler_cli", *words]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "chardet" not in imports
