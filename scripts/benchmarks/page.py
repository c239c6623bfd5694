"""Write, open and sort the pages of a model with 20,000 layers."""

import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from playwright.sync_api import Browser, sync_playwright

import profiler_cli
from benchmarks import Row
from bootstrap import install_programs
from profiler_cli.report.document import View
from profiler_cli.report.formats import render

_LAYERS, _FEW_LAYERS, _ROUNDS = 20_000, 100, 5
_COMMANDS: dict[str, Callable[[Path], profiler_cli.Record]] = {
    "inspect": profiler_cli.inspect,
    "memory": profiler_cli.plan_memory,
    "estimate": lambda model: profiler_cli.estimate(model, device="v100"),
}
_LIMITS_S = {"write": 2, "open": 3, "sort": 0.2}
_UNDRAWN = ".plot[aria-busy], .plot:not(:has(svg)):visible"
# The second frame starts only when the first has been painted.
_PAINTED = "new Promise((go) => requestAnimationFrame(() => requestAnimationFrame(go)))"
_SORT = f"""async (title) => {{
    const started = performance.now();
    title.click();
    await {_PAINTED};
    return (performance.now() - started) / 1000;
}}"""


def run(folder: Path) -> Iterator[Row]:
    """Yield the medians for a table alone, for a memory map, and for a roofline."""
    install_programs("chromium")
    models = [_chain(folder / f"{layers}.onnx", layers) for layers in (_LAYERS, _FEW_LAYERS)]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for command, work in _COMMANDS.items():
            pages = [(work(model), model.with_suffix(".html")) for model in models]
            rounds = [
                [(_write(record, path), *_open(browser, path)) for record, path in pages]
                for _ in range(_ROUNDS)
            ]
            large, small = np.median(rounds, axis=0).tolist()
            size = f"{pages[0][1].stat().st_size / 2**20:.1f} MiB"
            for (step, limit), took, base in zip(_LIMITS_S.items(), large, small, strict=True):
                times = f"{took:.2f} s", f"{base:.2f} s for {_FEW_LAYERS} layers"
                yield Row(f"{command}: {step}", *times, size, f"under {limit} s", took < limit)


def _chain(path: Path, layers: int) -> Path:
    """Write dense layers of random widths, so that no chart can draw many as one."""
    widths = np.random.default_rng(0).integers(1, 33, layers + 1).tolist()
    weights = [
        numpy_helper.from_array(np.zeros(widths[n : n + 2], np.float32), f"w{n}")
        for n in range(layers)
    ]
    nodes = [
        helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"x{n + 1}"], f"block{n // 10}/dense{n}")
        for n in range(layers)
    ]
    first, last = (helper.make_tensor_value_info(f"x{n}", 1, [64, widths[n]]) for n in (0, layers))
    onnx.save(helper.make_model(helper.make_graph(nodes, "chain", [first], [last], weights)), path)
    return path


def _write(record: profiler_cli.Record, path: Path) -> float:
    started = time.perf_counter()
    path.write_text(render(record, "html", View()))
    return time.perf_counter() - started


def _open(browser: Browser, path: Path) -> tuple[float, float]:
    """Return the time until every chart shows in a fresh tab, and that of a sort by name."""
    with browser.new_page() as page:
        started = time.perf_counter()
        page.goto(path.as_uri())
        page.evaluate(_PAINTED)
        page.locator(_UNDRAWN).first.wait_for(state="detached")
        page.screenshot()  # returns only when the pixels exist
        opened_s = time.perf_counter() - started
        return opened_s, page.locator("#layers th:visible").first.evaluate(_SORT)
