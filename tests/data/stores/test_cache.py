from pathlib import Path

import pytest
import samples
from running import setup_of

from visionrig.data.stores import checking, shrunk


@pytest.mark.parametrize(
    ("module", "function", "form"),
    [(checking, "decode", "raw"), (shrunk, "open_at", "raw"), (shrunk, "open_at", "jpeg")],
)
def test_a_first_pass_over_the_images_that_is_interrupted_keeps_its_progress(
    module, function, form, monkeypatch
):
    for row in range(150):
        samples.save_image(Path(f"set/{row % 2}/{row}.png"), 20 + row % 3, 24, seed=row)
    Path("set/0/0.png").write_bytes(b"damaged")
    work, calls, fatal = getattr(module, function), [], 100

    def counted(*arguments):
        calls.append(1)
        if len(calls) == fatal:
            raise KeyboardInterrupt
        return work(*arguments)

    def read(cache):
        monkeypatch.setenv("VISIONRIG_CACHE", str(Path(cache).absolute()))
        settings = "loader.cache=16", f"loader.cache_format={form}"
        data = setup_of(
            "dataset=folder", "dataset.root=set", "dataset.skip_unreadable=true", *settings
        ).feed.data
        return data.fingerprint, data.skipped, [data.images.open(row).tobytes() for row in range(149)]

    unbroken = read("one")
    monkeypatch.setattr(module, function, counted)
    with pytest.raises(KeyboardInterrupt):
        read("two")
    (partial,) = Path("two").glob("*/*-partial/*")
    partial.write_bytes(partial.read_bytes()[:-7])  # as a kill would leave it
    calls.clear()
    assert read("two") == unbroken
    assert 45 < len(calls) < 70
