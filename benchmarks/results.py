"""The checked-in table of results, and its copy in docs/performance.md, which this script renews.

A benchmark that runs with RECORD=1 replaces its own rows in both.
"""

import csv
import re
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

TABLE = Path(__file__).with_name("results.csv")
PAGE = Path(__file__).parents[1] / "docs/performance.md"


class Result(NamedTuple):
    section: str  # of the page
    work: str
    visionrig: str
    against: str
    method: str
    processor: str


def read_results() -> list[Result]:
    with TABLE.open(encoding="utf-8", newline="") as file:
        return [Result(**line) for line in csv.DictReader(file)]


def store(result: Result) -> None:
    by_work = {(row.section, row.work): row for row in [*read_results(), result]}
    with TABLE.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([Result._fields, *by_work.values()])
    PAGE.write_text(render_page(), "utf-8")


def render_page() -> str:
    """The page has a pair of comments for each section, and the tables go between them."""
    results = read_results()

    def fill(place: re.Match) -> str:
        rows = [row for row in results if row.section == place[2]]
        groups = groupby(rows, lambda row: f"{row.method}; {row.processor}:")
        tables = (f"{caption}\n\n{format_table(list(group))}" for caption, group in groups)
        return "\n\n".join([place[1], *tables, place[3]])

    return re.sub(r"(<!--(\w+)-->).*?(<!--/\2-->)", fill, PAGE.read_text("utf-8"), flags=re.DOTALL)


def format_table(rows: list[Result]) -> str:
    lines = [("Work", "visionrig", "Against"), ("---",) * 3, *(row[1:4] for row in rows)]
    width = 3 if any(row.against for row in rows) else 2
    return "\n".join(f"| {' | '.join(cells[:width])} |" for cells in lines)


if __name__ == "__main__":
    PAGE.write_text(render_page(), "utf-8")
