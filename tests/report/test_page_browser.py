"""The page as Chromium shows it. Each visit also fails on a console message or a request."""

import re
from dataclasses import replace

import pytest

from profiler_cli.report.document import View
from profiler_cli.report.formats import render
from tests.support.browser import column, drawn, sort_by
from tests.support.page_records import (
    KINDS,
    MODEL,
    SCRIPT,
    TAGS,
    inspected,
    planned,
    record_of,
    timed,
)

PHONE_PX = 375
BY_OPERATOR = {"Arithmetic by operator", "Weights by operator"}
SAMPLES = {"Distribution of latency", "Latency over time"}
CHARTS = {
    "inspect": BY_OPERATOR,
    "profile": {*SAMPLES, "Roofline", "Time by operator"},
    "sweep": {
        *SAMPLES,
        "Throughput against latency",
        "Latency by batch",
        "Throughput by batch",
        "Latency by threads",
        "Latency side by side",
    },
    "compare": {*SAMPLES, "Change in latency"},
    "convert": BY_OPERATOR,
    "memory": {"Memory map", "Memory by step"},
    "fit": {"Memory map"},
    "estimate": {"Roofline", "Time by operator"},
    "training": {"Training speed-up", "One training step"},
    "calibrate": set(),
    "evaluate": {"Quality"},
    "report": {*SAMPLES, "Quality against latency", "Latency side by side"},
}


def html(record):
    return render(record, "html", View())


def costs(page):
    return page.locator("#layers .table:visible").last


def hovered(page, plot, x, y):
    """Point at a place in a chart's own units, and return the lines of the label."""
    plot.scroll_into_view_if_needed()
    area = plot.locator(".nsewdrag").bounding_box()
    (left, right), (low, high) = plot.evaluate(
        "(p) => [p.layout.xaxis.range, p.layout.yaxis.range]"
    )
    page.mouse.move(
        area["x"] + area["width"] * (x - left) / (right - left),
        area["y"] + area["height"] * (high - y) / (high - low),
    )
    plot.locator(".hovertext").wait_for()
    return plot.locator(".hovertext .line").all_text_contents()


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_page_draws_sorts_and_keeps_names_as_text_on_a_phone(kind, visit):
    page = visit(html(KINDS[kind]()), PHONE_PX)
    labels = page.locator(".plot:has(svg)").evaluate_all("(all) => all.map((p) => p.ariaLabel)")
    assert {label.partition(",")[0] for label in labels} == CHARTS[kind]
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE_PX
    assert page.locator("main img, main a[href], .plot a[*|href], .plot image").count() == 0
    if kind == "calibrate":
        assert sort_by(page.locator(".table"), "Median error") == ["20.0%", "10.0%"]
        assert sort_by(page.locator(".table"), "Median error") == ["10.0%", "20.0%"]
        assert page.locator("h1").inner_text() == TAGS
    else:
        sort_by(costs(page), "MACs")
        assert column(costs(page), "Layer") == [SCRIPT, "first", TAGS, "last"]


def test_names_in_charts_stay_text_and_the_colours_follow_the_system(visit):
    plan = planned()
    (tensor,) = (each for each in plan.results[0].memory.buffers if each.name == TAGS)
    bars = [timed(inspected(name), 1, samples_ms=None) for name in (MODEL, "<b>&amp;<br>")]
    page = visit(html(record_of(*plan.results, *bars)))
    assert page.locator(".card", has_text="side by side").locator(
        ".annotation-text"
    ).all_text_contents() == [
        f"1.00 ms  {MODEL}",
        "1.00 ms  <b>&amp;<br>",
    ]
    plot = page.locator(".plot").first
    # It holds 300 floats, from the first layer to the second.
    lines = hovered(page, plot, 0.5, tensor.offset + 600)
    assert (lines[0], lines[2]) == (TAGS, "steps 0 to 1")

    def brightness():
        colours = (
            page.evaluate("getComputedStyle(document.body).backgroundColor"),
            plot.locator(".main-svg").first.evaluate("(e) => getComputedStyle(e).backgroundColor"),
            plot.locator(".xtitle").evaluate("(e) => getComputedStyle(e).fill"),
        )
        return [sum(map(int, re.findall(r"\d+", colour))) > 3 * 128 for colour in colours]

    assert brightness() == [True, True, False]
    page.emulate_media(color_scheme="dark")
    drawn(page)
    assert brightness() == [False, False, True]


def test_a_menu_draws_its_choice_and_a_key_hides_its_curve(visit):
    model = inspected()
    page = visit(html(record_of(*(timed(model, 12 / n, threads=n) for n in range(1, 6)))))
    choice = page.locator(".choice", has_text="Latency over time")
    choice.locator("select").select_option("4 threads, measured")
    drawn(page)
    times = choice.locator(".plot:visible").evaluate("(plot) => plot.data[0].y")
    assert times == pytest.approx([2.4, 3, 3.3, 2.7, 3, 3.6])

    curve = page.locator(".card", has_text="Latency by threads")
    assert curve.locator(".point").count() == 5
    curve.locator(".legend button").click()
    drawn(page)
    assert curve.locator(".point").count() == 0


def test_20_000_layers_sort_filter_and_turn_with_one_page_of_rows_in_the_document(visit):
    result = inspected()
    # All of these sizes read as "1.00 MiB", and the first layer's is unknown.
    sizes = [None, *(2**20 + n % 1000 + (n == 12_345) * 1000 for n in range(1, 20_000))]
    first = result.static.layers[0]
    layers = tuple(replace(first, name=f"n{n}", bytes_read=size) for n, size in enumerate(sizes))
    static = replace(result.static, layers=layers, operators=())
    page = visit(html(record_of(replace(result, static=static))))
    table = costs(page)
    assert page.locator("tbody tr").count() == 25

    assert set(sort_by(table, "Read")) == {"1.00 MiB"}
    assert column(table, "Layer")[:2] == ["n12345", "n999"]
    sort_by(table, "Read")
    assert column(table, "Layer")[:2] == ["n1000", "n2000"]
    assert sort_by(table, "Read")[0] == "?"

    assert sort_by(table, "Layer")[9:11] == ["n9", "n10"]
    table.locator("button:text('Next')").click()
    assert column(table, "Layer")[0] == "n25"
    table.locator("input").fill("N1999 matmul")
    assert column(table, "Layer") == ["n1999", *(f"n1999{n}" for n in range(10))]
    assert table.locator("[role=status]").inner_text() == "1 to 11 of 11"
