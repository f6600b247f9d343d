"""Reading the tables and pages that visionrig writes."""

import csv
from html.parser import HTMLParser
from pathlib import Path


def table(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


class Page(HTMLParser):
    """Its `texts`, its `tags`, and the `addresses` of its links and pictures."""

    def __init__(self, path):
        super().__init__()
        self.texts, self.tags, self.addresses = [], set(), []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.texts += [data.strip()] if data.strip() else []
