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
    """A parsed report. ``page[title]`` is one of its cards, and ``top`` is what comes before them."""

    def __init__(self, html):
        super().__init__()
        self.html = html.decode()
        self.tags = set()
        #: The value of each ``src`` and ``href``.
        self.addresses = []
        self.top = Section()
        self._sections = [self.top]
        #: The list whose last item takes the text of the element that is open.
        self._open_texts = None
        self.feed(self.html)
        self.sections = {section.texts["h2"][0]: section for section in self._sections[1:]}

    @property
    def tiles(self):
        """The value and the note of each tile, by its title."""
        texts = next(section.texts for section in self._sections if "dt" in section.texts)
        titles = texts["dt"]
        values = texts["dd"][::2]
        notes = texts["dd"][1::2]
        return {title: (value, note) for title, value, note in zip(titles, values, notes, strict=True)}

    def __getitem__(self, title):
        return self.sections[title]

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name.endswith(("src", "href"))]
        if tag == "section":
            self._sections.append(Section())
        section = self._sections[-1]
        if tag == "tr":
            section.rows.append([])
        elif tag == "img":
            _, encoded = dict(attributes)["src"].split(",")
            section.pictures.append(Image.open(io.BytesIO(base64.b64decode(encoded))))
        self._open_texts = section.rows[-1] if tag in ("td", "th") else section.texts.setdefault(tag, [])
        self._open_texts.append("")

    def handle_endtag(self, tag):
        self._open_texts = None

    def handle_data(self, text):
        if self._open_texts:
            self._open_texts[-1] += text


def report_of(store, artifact):
    """Return a version's report, of which every figure must have been drawn."""
    page = Page(artifact_page(store, artifact))
    assert "could not be drawn" not in page.html, [section.texts.get("p") for section in page.sections.values()]
    return page
