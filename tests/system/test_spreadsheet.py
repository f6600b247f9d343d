import csv
import io

from hypothesis import given
from hypothesis import strategies as st

from visionrig.system.spreadsheet import as_written, csv_text


@given(st.lists(st.lists(st.text('a=,"\t\r\n'), min_size=2, max_size=2)), st.sampled_from(",\t"))
def test_any_text_stays_one_cell_that_is_no_formula(rows, delimiter):
    read = list(csv.reader(io.StringIO(csv_text(rows, delimiter), newline=""), delimiter=delimiter))
    assert [list(map(as_written, row)) for row in read] == rows
    assert not any(cell.startswith("=") for row in read for cell in row)
