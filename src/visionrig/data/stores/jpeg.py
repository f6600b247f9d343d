"""The quick way to decode the commonest photo: an upright colour JPEG, as far down as it is needed.

simplejpeg and Pillow both use libjpeg-turbo, so the pixels are the same. simplejpeg decodes straight into an
array, and leaves the interpreter's lock to other threads for nearly all of that time.
"""

from contextlib import suppress

import numpy as np
import simplejpeg

from visionrig.data.stores.decode import opened, upright_turn

_START, _END = b"\xff\xd8", b"\xff\xd9"
_BASELINE_FRAME, _SCAN, _APPLICATION_1 = b"\xff\xc0", b"\xff\xda", b"\xff\xe1"
_HEIGHT, _COMPONENTS = 5, 9  # where these stand in a frame's header
_CHROMA_REACH = 4  # Colour is stored for every second or fourth row, and is blended with the next one's.


def top_rows(data: bytes, rows: int) -> np.ndarray | None:
    """At least the first `rows` rows, as [H, W, 3]. None for any file that is better left to Pillow."""
    if not (data.startswith(_START) and data.endswith(_END)):
        return None
    segments = _segments(data)
    if (frame := segments.get(_BASELINE_FRAME)) is None or data[frame + _COMPONENTS] != 3:
        return None
    with suppress(ValueError, OSError):
        if _APPLICATION_1 in segments and upright_turn(opened(data)) is not None:
            return None
        # Told that the image is shorter, the decoder stops early, and skips the rest of the scan.
        shortened, height = bytearray(data), slice(frame + _HEIGHT, frame + _HEIGHT + 2)
        shortened[height] = min(int.from_bytes(data[height]), rows + _CHROMA_REACH).to_bytes(2)
        return simplejpeg.decode_jpeg(shortened, strict=False)
    return None


def _segments(data: bytes) -> dict[bytes, int]:
    """By marker, where each segment of the header starts. Empty if they do not follow one another."""
    found, place = {}, len(_START)
    while (marker := data[place : place + 2]) != _SCAN:
        if not marker.startswith(b"\xff"):
            return {}
        found[marker] = place
        place += 2 + int.from_bytes(data[place + 2 : place + 4])
    return found
