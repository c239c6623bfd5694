import csv
import io
import re
from dataclasses import replace
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from profiler_cli import InputError, load_record
from profiler_cli.core.atomic_write import write_atomically
from profiler_cli.core.record import Record
from profiler_cli.report.document import Column, Table, View
from profiler_cli.report.formats import render
from profiler_cli.report.terminal import render_terminal

HERE = Path(__file__).parent
SAVED = HERE / "record_v1.json"
HOSTILE = "=a|b`c` <img src=x> *d* [e](f) _g_ &amp; \x1b[31m\n@h"


def renamed(name):
    record = load_record(SAVED)
    first = record.results[0]
    layers = (replace(first.static.layers[0], name=name),)
    first = replace(
        first, model=replace(first.model, path=name), static=replace(first.static, layers=layers)
    )
    return replace(record, results=(first,))


@pytest.mark.parametrize(("form", "name"), [("table", "txt"), ("md", "md"), ("csv", "csv")])
def test_a_saved_record_renders_as_its_snapshot(form, name):
    expected = (HERE / f"snapshot.{name}").read_text(encoding="utf-8")
    assert render(load_record(SAVED), form, View()) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_record_that_a_windows_shell_saved_opens(encoding):
    Path("r.json").write_text(SAVED.read_text(), encoding, newline="\r\n")
    assert load_record("r.json") == load_record(SAVED)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"format_version": 1', '"format_version": 2', "Upgrade mprof"),
        ('"format_version": 1,', "", "not a record"),
        ('"threads": 1', '"threads": "one"', r"results\[0\].target.threads"),
        ('"threads": 1', '"threads": NaN', "not valid JSON"),
        pytest.param('"threads": 1', '"threads": ' + "9" * 400, "not valid JSON", id="overlong"),
        ("}", "", "not valid JSON"),
    ],
)
def test_a_bad_record_is_refused_with_its_cause(old, new, cause):
    Path("r.json").write_text(SAVED.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=cause):
        load_record("r.json")


@pytest.mark.parametrize("width", [60, 80, 120])
def test_long_names_give_way_and_figures_never_do(width):
    record = renamed("/encoder/layer.11/attention/" * 5 + "MatMul")
    narrow, wide = (render(record, "table", View(True, "op", width=w)) for w in (width, 1000))
    assert max(map(len, narrow.splitlines())) <= width
    figures = re.compile(r"(?<= )\d[\d.,]*\d(?=\s)")
    assert set(figures.findall(narrow)) == set(figures.findall(wide))


def test_json_is_indented_by_depth_with_one_line_for_each_layer():
    text = render(load_record(SAVED), "json", View())
    assert '\n  "results": [\n    {\n      "status": "ok",\n' in text
    assert '\n        "layers": [\n          {"name": ' in text


def test_a_name_in_a_columns_title_is_escaped_too():
    (result,) = renamed("model.onnx").results
    sized = (replace(result.model, varied_sizes={"a|\x1b": n}, file_bytes=n) for n in (1, 2))
    record = Record(results=tuple(replace(result, model=model) for model in sized))
    assert "\x1b" not in render(record, "table", View())
    assert "| a\\|" in render(record, "md", View())


def test_a_name_cannot_steer_a_terminal():
    assert "\x1b" not in render(renamed(HOSTILE), "table", View(layers=True))


def test_a_name_stays_text_in_markdown():
    text = render(renamed(HOSTILE), "md", View(layers=True))
    tokens = MarkdownIt().enable("table").parse(text)
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text"}
    shown = "=a|b`c` <img src=x> *d* [e](f) _g_ &amp; \\x1b[31m\\n@\u2060h"
    assert [child.content for child in inline].count(shown) == 2


@pytest.mark.parametrize("start", ["=", "+", "-", "@", " ="])
def test_a_name_is_no_formula_in_csv(start):
    name = f'{start}SUM(1,"2")'
    (row,) = csv.DictReader(io.StringIO(render(renamed(name), "csv", View(layers=True))))
    assert row["model"] == row["name"] == f"'{name}"


def test_each_kind_of_time_is_labelled_when_they_are_mixed():
    record = load_record(SAVED)
    first = record.results[0]
    emulated = replace(first, latency=replace(first.latency, source="emulated"))
    for form in ("table", "md", "csv"):
        text = render(replace(record, results=(first, emulated)), form, View())
        assert "measured" in text
        assert "emulated" in text


def test_a_failed_write_leaves_the_old_file(monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    Path("out.json").write_text("old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(InputError, match="No space left"):
        write_atomically(Path("out.json"), "new")
    assert [path.read_text() for path in Path().iterdir()] == ["old"]


def test_rows_with_many_keys_are_numbered_and_not_repeated_in_part_after_part():
    columns = [Column(f"setting{n}", False) for n in range(6)]
    columns += (Column(f"measured{n}") for n in range(6))
    table = Table(columns, [list("abcdef123456")], keys=6)
    lines = [line.split() for line in render_terminal([table], 80, False).splitlines() if line]
    assert lines[1::2] == [list("1abcdef"), list("1123456")]
