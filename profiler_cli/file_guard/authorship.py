"""Tell source code and configs that a person wrote from the files that mprof writes."""

import re
from pathlib import Path

from profiler_cli.text_file import decode_text

_HEAD_BYTES = 1 << 20
#: Types of source code and config that mprof never writes, by suffix or by whole name.
_NEVER_OURS = (
    ".bat .bash .cc .cfg .cmake .conf .cpp .cs .css .cu .cxx .env .go .gradle .hpp .ini .ino "
    ".ipynb .java .js .kt .ld .m .mk .mm .properties .proto .ps1 .py .rs .s .sh .swift .toml .ts "
    "cmakelists.txt dockerfile makefile requirements.txt"
)
_GENERATED_C = r"/\* .*[Cc]ompiled by mprof"
_COPIED_HEADER = r"(?s)/\*.*?\*/\s*#ifndef MPROF_"
_OUR_JSON = (
    r"(?!\s*[\[{])",  # no JSON, so no config
    r"\s*(\[\s*\]|\{\s*\})",
    r'(?s:.*)"format_version":',  # a record
    r'\s*\{\s*"(traceEvents|displayTimeUnit|results)"',  # a trace, or Model Explorer's node data
    r'\s*\[\s*\{\s*"name":.*\s*"unit"',  # github-benchmark
    r'\s*\{\s*".*":\s*\{\s*"[\w.-]+":\s*\{\s*"value"',  # bencher
)
#: A calibration, to which nobody has added a key or a second device.
_CALIBRATION = (
    r"# Made by mprof (?!(?s:.*)\n(?!(format_version|name|like|hardware|performance|calibration):)"
    r"(\w|---))"
)
#: How mprof's own files of each type start.
_OURS = {
    ".c": (_GENERATED_C,),
    ".h": (_GENERATED_C, _COPIED_HEADER),
    ".json": _OUR_JSON,
    ".xml": (r"(?!\s*<)", r"\s*(<\?xml.*?>)?\s*<testsuites"),
    ".yaml": (_CALIBRATION,),
    ".yml": (_CALIBRATION,),
}


def is_hand_written(path: Path) -> bool:
    """Tell whether a file holds source code or a config that mprof did not write."""
    suffix = path.suffix.lower()
    if suffix not in _OURS and {suffix, path.name.lower()}.isdisjoint(_NEVER_OURS.split()):
        return False
    with path.open("rb") as file:
        text = decode_text(file.read(_HEAD_BYTES))
    return bool(text.strip()) and not any(re.match(own, text) for own in _OURS.get(suffix, ()))
