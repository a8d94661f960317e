"""Slides with overlays, and a summary's handling of audio tracks and edited files."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import okfem_jax
from okfem_jax import summarize
from tests import helpers
from video_jax.media.write import write_video

WORDS = [
    "ladder",
    "window",
    "garden",
    "copper",
    "signal",
    "orange",
    "harbour",
    "pencil",
    "winter",
    "market",
]
SLIDE_FRAMES = 40


def render_lecture(has_inset, has_captions):
    """Three slides at five frames a second. The inset is a pan across a generated scene."""
    inset_frames = helpers.render_scenes([3], 3 * SLIDE_FRAMES, pan=0.4)
    for index, inset in enumerate(inset_frames):
        image = Image.new("RGB", (640, 360), (245, 240, 230))
        draw, rng = ImageDraw.Draw(image), np.random.default_rng(index // SLIDE_FRAMES)
        for top in range(30, 240, 42):
            text = " ".join(rng.choice(WORDS, rng.integers(2, 5)))
            draw.text((200, top), text, "black", ImageFont.load_default(24))
        if has_inset:
            image.paste(Image.fromarray(inset).resize((150, 110)), (12, 150))
        if has_captions:
            text = " ".join(np.random.default_rng(50 + index // 8).choice(WORDS, 5))
            draw.text((320, 330), text, "maroon", ImageFont.load_default(22), "mm")
        yield np.asarray(image)


@pytest.mark.parametrize(
    ("has_inset", "has_captions"), [(True, False), (False, True), (True, True)]
)
def test_overlays_add_no_keyframes(tmp_path, has_inset, has_captions):
    write_video(tmp_path / "a.mp4", render_lecture(has_inset, has_captions), 5)
    (index,) = okfem_jax.find_keyframes(tmp_path / "a.mp4", tmp_path / "out").values()
    assert [keyframe["frame"] // SLIDE_FRAMES for keyframe in index["keyframes"]] == [0, 1, 2]


def test_a_summary_keeps_each_audio_track(tmp_path):
    frequencies, rate = (440, 880), 16_000
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        video = container.add_stream("libx264", 10)
        video.codec_context.width, video.codec_context.height = 192, 128
        tracks = [container.add_stream("aac", rate, layout="mono") for _ in frequencies]
        for pixels in helpers.render_scenes([1, 2], 20):
            container.mux(video.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(video.encode())
        for track, frequency in zip(tracks, frequencies, strict=True):
            samples = np.float32(0.2 * np.sin(2 * np.pi * frequency * np.arange(4 * rate) / rate))
            audio = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
            audio.sample_rate, audio.time_base, audio.pts = rate, Fraction(1, rate), 0
            container.mux([*track.encode(audio), *track.encode()])
    okfem_jax.summarize_video(tmp_path / "a.mkv", tmp_path / "out.mp4", share=0.6)
    for index, expected in enumerate(frequencies):
        with av.open(str(tmp_path / "out.mp4")) as container:
            samples = np.concatenate([f.to_ndarray()[0] for f in container.decode(audio=index)])
        peak = np.fft.rfftfreq(len(samples), 1 / 48_000)[np.abs(np.fft.rfft(samples)).argmax()]
        assert peak == pytest.approx(expected, abs=5)


def test_a_directory_gets_a_summary_of_each_video_and_edits_are_kept(tmp_path):
    helpers.write_clip_folder(tmp_path, 1)
    arguments = tmp_path, f"--out={tmp_path / 'out'}"
    for _ in range(2):  # the first run's summaries are not read as inputs
        summarize.main(list(map(str, arguments)))
    summaries = sorted(tmp_path.glob("out/**/*.mp4"))
    assert summaries == [tmp_path / f"out/videos/{label}/0.mp4" for label in ("blue", "red")]
    summaries[0].write_bytes(b"edited")
    assert "has been edited" in helpers.get_error_message(summarize.main, *arguments)
    assert summaries[0].read_bytes() == b"edited"
