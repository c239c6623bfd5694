"""Users' YAML, at its limits and with what PyYAML lets through."""

from pathlib import Path

import pytest

from profiler_cli import InputError
from profiler_cli.core.yaml_reader import read_yaml


def read(text):
    Path("file.yaml").write_bytes(text.encode())
    return read_yaml(Path("file.yaml"))


def test_a_file_may_have_1_mib_and_no_more():
    text = "a: 1\n#".ljust(2**20 - 1) + "."  # a long run of spaces is no slower than other text
    assert read(text).named()["a"].text() == "1"
    with pytest.raises(InputError, match="larger than 1 MiB"):
        read(text + ".")


def test_a_file_may_have_100_000_values_and_no_more():
    rows = f"- &row [{'1, ' * 999}]\n" + "- *row\n" * 99  # 100 lists, of 999 numbers each
    assert len(read(rows).items()) == 100
    with pytest.raises(InputError, match="more than 100,000 values"):
        read(rows + "- 1")


@pytest.mark.parametrize("escape", [r"\U00110000", r"\UFFFFFFFF", r"\ud800", r"a\0"])
def test_an_escape_that_is_no_character_is_refused_with_its_line(escape):
    with pytest.raises(InputError, match=r"file\.yaml, line 2: .*escape"):
        read(f'\n"{escape}"').file()


def test_an_empty_file_has_a_line_to_point_to():
    with pytest.raises(InputError, match="line 1: a single value"):
        read("").text()


def test_own_keys_outrank_merged_ones_and_an_earlier_merge_a_later_one():
    fields = read("{<<: [{a: 1, b: 1}, {a: 2, b: 2, c: 2}], a: 0}").named()
    assert {name: value.text() for name, value in fields.items()} == {"a": "0", "b": "1", "c": "2"}
