"""The frames of a video, and a video of their answers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw

from visionrig.errors import UserError, require_extra
from visionrig.pictures import font
from visionrig.system.storage import replacing
from visionrig.tasks.answers import Answer

VIDEOS = ".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts"
_TICK = Fraction(1, 10_000)  # of a second


@dataclass(frozen=True)
class Frame:
    path: str
    number: int
    time: float  # seconds after the first frame
    picture: Image.Image | str  # or why there is none

    @property
    def columns(self) -> Answer:
        return {"path": self.path, "frame": self.number, "time": round(self.time, 4)}


def read_frames(path: Path) -> Iterator[Frame]:
    """Upright, as a player shows them. Where the file is damaged, a last frame says so."""
    require_extra("av", "video", "Reading a video")
    import av

    number, time, start = 0, 0.0, None
    try:
        # Given a name, FFmpeg would take one with a colon for an address.
        with path.open("rb") as file, av.open(file, "r", options={"protocol_whitelist": "none"}) as video:
            stream = video.streams.video[0]
            for frame in video.decode(stream):
                stamp = number / float(stream.guessed_rate or 25) if frame.time is None else frame.time
                start = stamp if start is None else start
                time = stamp - start
                yield Frame(str(path), number, time, frame.to_image().rotate(frame.rotation, expand=True))
                number += 1
    except (av.FFmpegError, OSError, IndexError) as error:
        yield Frame(str(path), number, time, getattr(error, "strerror", None) or "it has no video stream")


@contextmanager
def writing_video(out: Path) -> Iterator["VideoWriter"]:
    require_extra("av", "video", "Writing a video")
    import av

    with replacing(out) as file, av.open(file, "w", "mp4") as video:
        yield VideoWriter(video)
        if not video.streams:
            raise UserError(f"No frame was predicted, so there is no {out}.")
        video.mux(video.streams.video[0].encode())


class VideoWriter:
    def __init__(self, video: Any) -> None:
        self._video = video
        self._tick = -1

    def add(self, picture: Image.Image, time: float) -> None:
        import av

        if not self._video.streams:
            width, height = (side + side % 2 for side in picture.size)  # H.264 halves the colours' size.
            self._video.add_stream(
                "h264", width=width, height=height, time_base=_TICK, options={"preset": "veryfast"}
            )
        frame = av.VideoFrame.from_image(picture)
        self._tick = max(self._tick + 1, round(time / _TICK))
        frame.pts, frame.time_base = self._tick, _TICK
        self._video.mux(self._video.streams[0].encode(frame))


def annotate(frame: Image.Image, answer: Answer) -> Image.Image:
    """The answer's last picture or, if it has none, the frame with its first two columns written on it."""
    pictures = [value for value in answer.values() if isinstance(value, Image.Image)]
    if pictures:
        return pictures[-1].convert("RGB").resize(frame.size)
    values = [" ".join(value) if isinstance(value, tuple) else value for value in answer.values()][:2]
    text = "  ".join(f"{value:.3g}" if isinstance(value, float) else str(value) for value in values)
    picture = frame.copy()
    pen, large = ImageDraw.Draw(picture), font().font_variant(size=max(11, picture.height // 24))
    pen.rectangle(pen.textbbox((4, 4), text, large), "black")
    pen.text((4, 4), text, "white", large)
    return picture
