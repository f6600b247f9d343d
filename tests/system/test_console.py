"""Output that is redirected in a Windows code page, which has no arrows and few letters."""

import io
import sys

import pytest
import samples
from running import TINY, cli

import visionrig
from visionrig.system.console import log


@pytest.fixture
def redirect(monkeypatch):
    def to_code_page():
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
        return sys.stdout.buffer

    return to_code_page


def test_a_log_line_goes_out_with_escapes_also_from_python(redirect):
    written = redirect()
    log.info("threads: 1 → 2, 32 × 32")
    assert written.getvalue().decode("cp1252").strip() == r"threads: 1 \u2192 2, 32 × 32"


def test_commands_go_on_and_a_table_of_predictions_keeps_its_letters(redirect, tmp_path):
    data = ["dataset=folder", f"dataset.root={samples.class_folders(tmp_path / 'set', '猫犬', each=10)}"]
    redirect()
    folder = visionrig.run([*TINY, *data, "name=猫"]).dir
    for command in (["stats", *data], ["report", folder]):
        written = redirect()
        cli(*command)
        assert rb"\u732b" in written.getvalue()
    written = redirect()
    cli("predict", folder, "set")
    assert ",猫," in written.getvalue().decode("utf-8")
