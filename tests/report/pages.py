"""Reads a report back, as a browser would show it."""

import base64
import io
from dataclasses import dataclass, field
from html.parser import HTMLParser

from PIL import Image

from feedmill.report.page import artifact_page


@dataclass
class Section:
    #: The text of each kind of element, such as "p", "figcaption", or a chart's "text".
    texts: dict = field(default_factory=dict)
    rows: list = field(default_factory=list)
    pictures: list = field(default_factory=list)

    @property
    def caption(self):
        return self.texts["p"][0]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.addresses = html.decode(), set(), []
        self.top = self._section = Section()
        self._sections, self._open = [], None
        self.feed(self.html)
        self.sections = {section.texts["h2"][0]: section for section in self._sections}
        values = self.top.texts.get("dd", [])
        self.tiles = dict(zip(self.top.texts.get("dt", []), zip(values[::2], values[1::2], strict=True), strict=True))

    def __getitem__(self, title):
        return self.sections[title]

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name.endswith(("src", "href"))]
        if tag == "section":
            self._sections.append(Section())
            self._section = self._sections[-1]
        elif tag == "tr":
            self._section.rows.append([])
        elif tag == "img":
            self._section.pictures.append(Image.open(io.BytesIO(base64.b64decode(self.addresses[-1].split(",")[1]))))
        self._open = self._section.rows[-1] if tag in ("td", "th") else self._section.texts.setdefault(tag, [])
        self._open.append("")

    def handle_endtag(self, tag):
        self._open = None

    def handle_data(self, text):
        if self._open:
            self._open[-1] += text


def report_of(store, artifact):
    page = Page(artifact_page(store, artifact))
    assert "could not be drawn" not in page.html, [it.texts.get("p") for it in page.sections.values()]
    return page
