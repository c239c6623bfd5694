"""A text file, on which language models are scored."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from profiler_cli.core.errors import InputError
from profiler_cli.core.file_guard import note_inputs
from profiler_cli.core.text import as_text, decode_text
from profiler_cli.core.units import format_bytes
from profiler_cli.measure.accuracy.datasets.base import Dataset
from profiler_cli.measure.inputs.random import Array

SUFFIXES = (".txt", ".text", ".raw", ".tokens", ".md")
#: A tokenizer takes about 100 times a text's size in memory.
_MAX_BYTES = 1 << 25


class TextDataset(Dataset):
    """A text. Each model's tokenizer decides its items, so they are not counted here."""

    count = available = 0

    def __init__(self, path: Path) -> None:
        note_inputs([path])
        self.name = as_text(str(path))
        if path.stat().st_size > _MAX_BYTES:
            limit = format_bytes(_MAX_BYTES)
            raise InputError(f"--data {self.name} is over {limit}, the limit. Give a part of it.")
        text = decode_text(path.read_bytes(), is_prose=True)
        self.text = text.replace("\r\n", "\n").replace("\r", "\n")
        if not self.text.strip() or "\0" in self.text:
            raise InputError(f"--data {self.name} holds no text. Check the file.", option="--data")
        self.fingerprint = hashlib.sha256(self.text.encode()).hexdigest()

    def values(self, name: str) -> Iterator[Array]:
        """Yield nothing, since no input takes a text as it is."""
        return iter(())
