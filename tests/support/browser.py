"""Open a page in headless Chromium, and keep all that it should not have done."""

import shutil

import pytest

#: No name resolves, so a page that did ask for something would still reach nothing.
_FLAGS = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-gpu"]
_UNDRAWN = ".plot[aria-busy], .plot:not(:has(svg)):visible"


@pytest.fixture(scope="module")
def tab():
    """One tab a module, since a new one costs more than a page does.

    It ends with the module, because Playwright holds this thread's event loop while it lives.
    """
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("this needs chromium on PATH")
    api = pytest.importorskip("playwright.sync_api", reason="this needs the package playwright")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        yield browser.new_page(is_mobile=True, has_touch=True)
        browser.close()


@pytest.fixture
def visit(tab, tmp_path_factory):
    """Open HTML from a file. Any console message, error, dialog or request fails the test."""
    # At one address, the browser compiles plotly only once.
    path, faults = tmp_path_factory.getbasetemp() / "page.html", []
    listeners = {
        "console": lambda message: faults.append(f"console: {message.text}"),
        "pageerror": lambda error: faults.append(f"error: {error}"),
        "dialog": lambda box: (faults.append(f"dialog: {box.message}"), box.dismiss()),
        "request": lambda sent: sent.url == path.as_uri() or faults.append(sent.url),
    }

    def open_page(html, width=1200):
        path.write_text(html, encoding="utf-8")
        tab.set_viewport_size({"width": width, "height": 800})
        tab.emulate_media(color_scheme="light")
        tab.goto(path.as_uri())
        return drawn(tab)

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []


def drawn(page):
    """Wait until each chart in view has been drawn."""
    page.evaluate("new Promise((go) => requestAnimationFrame(() => requestAnimationFrame(go)))")
    page.locator(_UNDRAWN).first.wait_for(state="detached")
    return page


def column(table, title):
    """Return the texts under a title, as they are shown."""
    place = table.locator("th").all_text_contents().index(title)
    return table.locator(f"td:nth-child({place + 1})").all_text_contents()


def sort_by(table, title):
    table.locator(f"th button:text-is('{title}')").click()
    return column(table, title)
