"""Read a record's page with no browser."""

import json
from html.parser import HTMLParser

from profiler_cli.report.document import View
from profiler_cli.report.formats import render

_EMPTY_ELEMENTS = ("meta", "link", "input")


class Page(HTMLParser):
    """The text of each element by its tag, id and classes, and the charts by their labels."""

    def __init__(self, record):
        super().__init__()
        self.texts, self.charts, self._open, self._label = {}, {}, [], None
        self.feed(render(record, "html", View()).partition("</main>")[0])

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        if tag not in _EMPTY_ELEMENTS:
            self._open.append((tag, [tag, attrs.get("id"), *attrs.get("class", "").split()], []))
        if attrs.get("class") == "plot":
            self._label = attrs["aria-label"]

    def handle_data(self, data):
        if self._open and self._open[-1][0] == "script":
            if self._label:
                self.charts[self._label], self._label = json.loads(data), None
        elif data.strip():
            for _, _, words in self._open:
                words.append(data.strip())

    def handle_endtag(self, tag):
        opened, names, words = self._open.pop()
        assert opened == tag
        for name in names:
            self.texts.setdefault(name, []).append(" ".join(words))

    def chart(self, title):
        return next(chart for label, chart in self.charts.items() if label.startswith(title))
