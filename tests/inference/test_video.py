from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import samples
from reading import table
from running import cli, predict_settings, refusal

import visionrig

pytestmark = pytest.mark.slow

TIMES = [0, 0.04, 0.2, 0.24, 1.5]  # A phone's frames come at uneven times.


def write_clip(path="clip.mkv"):
    """Without any loss."""
    frames = samples.pixels(len(TIMES), 41, 55)
    with av.open(path, "w") as video:
        stream = video.add_stream("ffv1", width=55, height=41, pix_fmt="bgr0", time_base=Fraction(1, 1000))
        for pixels, time in zip(frames, TIMES, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = round(1000 * time), Fraction(1, 1000)
            video.mux(stream.encode(frame))
        video.mux(stream.encode())
    return frames


def test_each_frame_gets_its_time_and_the_answer_that_its_pixels_get(reference):
    frames, model = write_clip(), visionrig.load(reference("classification"))
    rows = model.predict("clip.mkv")
    assert [(row["frame"], row["time"]) for row in rows] == list(enumerate(TIMES))
    assert [row["confidence"] for row in rows] == [row["confidence"] for row in model.predict(frames)]


@pytest.mark.parametrize("task", ["classification", "segmentation", "instances"])
def test_the_annotated_video_has_the_same_frames_and_times(task, reference):
    frames = write_clip()
    cli(
        "predict",
        reference(task),
        "clip.mkv",
        *predict_settings(task),
        "--out",
        "out.csv",
        "--video",
        "out.mp4",
    )
    lines = table("out.csv")
    assert list(lines[0])[:3] == ["path", "frame", "time"]
    assert sorted({float(line["time"]) for line in lines}) == TIMES
    assert not Path("out_pictures").exists()
    with av.open("out.mp4") as video:
        written = list(video.decode(video=0))
    assert [frame.time for frame in written] == pytest.approx(TIMES)
    shown = np.array(written[2].to_image().resize((55, 41))).mean(2)
    likeness = [np.corrcoef(shown.ravel(), frame.mean(2).ravel())[0, 1] for frame in frames]
    assert np.argmax(likeness) == 2


def test_what_cannot_be_done_with_a_video_is_said(reference):
    write_clip()
    Path("bad.mp4").write_text("no video")
    run = reference("classification")
    assert "bad.mp4: Invalid data" in refusal("predict", run, "clip.mkv", "bad.mp4", "--out", "out.csv")
    assert len(table("out.csv")) == len(TIMES)
    assert "must not be the input" in refusal("predict", run, "bad.mp4", "--video", "bad.mp4")
    assert "No frame" in refusal("predict", run, "bad.mp4", "--video", "out.mp4")
    assert not Path("out.mp4").exists()
    assert "is a video" in refusal("embed", run, "clip.mkv")
