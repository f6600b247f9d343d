from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from visionrig.data.files import read_text, through_wrappers


@settings(max_examples=25)
@given(st.text(st.characters(min_codepoint=32, max_codepoint=126) | st.sampled_from("\t\r\n")))
def test_plain_text_comes_back_as_it_is(tmp_path_factory, text):
    (file := tmp_path_factory.getbasetemp() / "plain.txt").write_bytes(text.encode())
    assert read_text(file) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_what_editors_and_spreadsheets_save_is_read(encoding):
    Path("list.csv").write_bytes("path,label\r\nété.jpg,café\r\n".encode(encoding))
    assert read_text("list.csv") == "path,label\r\nété.jpg,café\r\n"


@pytest.mark.parametrize("text", ["b;−2", "a;Ø", "1 ×", "x,日"])
def test_a_short_file_of_valid_utf_8_is_read_as_that(text, tmp_path):
    (tmp_path / "short.csv").write_bytes(f"id;price\na;1234,5\n{text}".encode())
    assert read_text(tmp_path / "short.csv").endswith(text)


@pytest.mark.posix
def test_wrappers_end_at_a_folder_with_several_or_at_a_link_that_leads_back():
    for folder in ("set/inner/cat", "set/inner/dog", "set/__MACOSX", "loop/inner"):
        Path(folder).mkdir(parents=True)
    Path("loop/inner/back").symlink_to(Path("loop").absolute())
    for top in map(Path, ("set", "loop")):
        assert list(through_wrappers(top)) == [top, top / "inner"]
