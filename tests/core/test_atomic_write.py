"""Files that belong together are replaced together."""

from pathlib import Path

import pytest

from profiler_cli.core.atomic_write import write_together
from profiler_cli.core.errors import InputError


def test_a_file_that_cannot_be_written_leaves_the_others_as_they_were():
    Path("out").mkdir()
    (model := Path("out/model.onnx")).write_text("old")
    with pytest.raises(InputError, match=r"Cannot write .*model\.json"):
        write_together({model: "new", Path("out/absent/model.json"): "new"})
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {model.name: "old"}
