"""A model as the user has it."""

import os
from dataclasses import dataclass
from pathlib import Path

from profiler_cli.core.downloads.cache import digest
from profiler_cli.core.errors import InputError
from profiler_cli.core.source_kinds import GRAPHS
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.transform.convert.cache import files_in, hash_files
from profiler_cli.transform.convert.detect import PRETRAINED, weight_files
from profiler_cli.transform.convert.options import ConversionOptions
from profiler_cli.transform.convert.tools import untrusted

_SETTINGS = (".json", ".py", ".txt", ".model")
_RUNS_CODE = {
    "pickle": "is a Python pickle, and loading one runs its code",
    "pt2": "holds Python pickles, and loading those runs their code",
    "torchscript": "is a TorchScript program, which can read and write files",
}


@dataclass(frozen=True, slots=True)
class SourceModel:
    """A file, a folder or a function."""

    name: str
    path: Path
    kind: str
    #: Every file that holds a part of the model.
    files: tuple[Path, ...]

    @classmethod
    def at(cls, name: str, path: Path, kind: str) -> "SourceModel":
        """Find a source's files."""
        files = [] if kind == "function" else [path]
        if kind == "saved_model":
            path = path if path.is_dir() else path.parent
            parts = ("saved_model.pb", "variables", "assets")
            files = [file for part in parts for file in files_in(path / part) if file.exists()]
        elif kind == PRETRAINED:
            path = path if path.is_dir() else path.parent
            weights = weight_files([file.name for file in path.iterdir()])
            files = [
                f for f in sorted(path.iterdir()) if f.name in weights or f.suffix in _SETTINGS
            ]
        elif kind in ("onnx", "gguf"):
            model = read_model(path)
            model.require_weights()
            files += model.external_files
        elif kind == "ort":
            raise InputError("an .ort file cannot be converted. Name the ONNX file behind it.")
        return cls(name, path, kind, tuple(files))

    @property
    def is_graph(self) -> bool:
        """Whether mprof can read and run the model without a framework."""
        return self.kind in GRAPHS

    @property
    def has_own_code(self) -> bool:
        """Whether loading the model imports the user's own modules."""
        return self.kind in ("function", "pickle")

    @property
    def sha256(self) -> str:
        """The hash of its files. A function has only its name, and where that is looked for."""
        if self.kind == "function":
            return digest([str(self.path), str(Path.cwd()), os.environ.get("PYTHONPATH")])
        return hash_files(self.files)

    @property
    def file_bytes(self) -> int | None:
        """The size of its files."""
        return sum(path.stat().st_size for path in self.files) or None

    def check(self, variant: ConversionOptions) -> None:
        """Reject what cannot be converted or is not trusted, before any framework is fetched."""
        if self.kind == "gguf" and variant.converts(self.kind):
            raise InputError(
                "a GGUF file cannot be converted or quantized here, and runs only on llama.cpp. "
                "Start from the model's original weights, or use llama-quantize."
            )
        if self.kind in _RUNS_CODE and not variant.trust:
            raise untrusted(_RUNS_CODE[self.kind])
