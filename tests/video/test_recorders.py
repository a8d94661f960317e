"""The output of cameras and recorders decodes to the correct frames and times."""

import io
import re
import types
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from okfem_jax import find_keyframes, summarize_video
from tests.helpers import encode_video, read_number, render_number, render_scenes
from video_jax.errors import InputError
from video_jax.media import containers, sources
from video_jax.media.decode import VideoReader
from video_jax.media.packets import Packets
from video_jax.media.resample import sample_steps, throttle_frames

FORMATS = {  # the codecs that each container takes
    ".mp4": ("libx264", "libx265", "mpeg4"),
    ".mov": ("libx264", "mjpeg"),
    ".mkv": ("libx264", "libx265", "mpeg4", "libvpx-vp9"),
    ".ts": ("libx264", "libx265"),
    ".flv": ("libx264",),
    ".avi": ("libx264", "mpeg4", "mjpeg"),
}


def write_numbered(path, times, rate, codec="libx264", b_frames=0):
    options = {
        "libx264": {"x264-params": f"bframes={b_frames}:b-adapt=0:scenecut=0:keyint=12"},
        "libx265": {"x265-params": f"bframes={b_frames}:b-adapt=0:keyint=12:log-level=none"},
        "mpeg4": {"bf": str(b_frames)},
        "libvpx-vp9": {"deadline": "realtime"},
    }.get(codec, {})
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate, options=options, width=96, height=64)
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for index, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(render_number(index))
            frame.pts, frame.time_base = round(time * rate), 1 / rate
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_frames(path, is_needed=None, **options):
    with VideoReader(path, **options) as reader:
        frames = reader.read_frames(is_needed)
        return [(f.frame_index, f.time, read_number(reader.to_rgb(f))) for f in frames], reader


@example((".flv", "libx264"), 1, Fraction(60), "jump", 18, 0)
@example((".flv", "libx264"), 1, Fraction(5), "jump", 15, 0)
@settings(max_examples=60)
@given(
    st.sampled_from([(suffix, codec) for suffix, codecs in FORMATS.items() for codec in codecs]),
    st.sampled_from([0, 1, 3]),
    st.sampled_from([Fraction(5), Fraction(25), Fraction(30000, 1001), Fraction(60)]),
    st.sampled_from(["steady", "pause", "jump"]),
    st.integers(15, 35),
    st.integers(0, 2**16),
)
def test_numbers_and_times_are_those_written(
    tmp_path_factory, suffix_and_codec, b_frames, rate, clock, gap_index, rng_seed
):
    suffix, codec = suffix_and_codec
    # AVI has an entry for every tick, and MPEG-4 can't code an hour between two frames.
    clock = "pause" if clock == "jump" and (suffix == ".avi" or codec == "mpeg4") else clock
    b_frames *= clock == "steady" or suffix != ".avi"  # AVI can't locate a pause among B-frames
    ticks = np.arange(40) + (np.arange(40) >= gap_index) * {"steady": 0, "pause": 7}.get(clock, 0)
    jump = (np.arange(40) >= gap_index) * round(4000 * rate) * (clock == "jump")
    path = tmp_path_factory.mktemp("times") / f"a{suffix}"
    write_numbered(path, [int(tick) / rate for tick in ticks + jump], rate, codec, b_frames)
    all_frames, reader = read_frames(path)
    assert [(index, actual) for index, _, actual in all_frames] == [(n, n) for n in range(40)]
    assert [time for _, time, _ in all_frames] == pytest.approx(ticks / float(rate), abs=2e-3)
    rng = np.random.default_rng(rng_seed)
    subset, skipping = read_frames(path, lambda *_: rng.random() < 0.3)
    assert set(subset) <= set(all_frames)
    assert (skipping.num_frames, skipping.end_time) == (40, reader.end_time)
    with VideoReader(path) as reader:
        assert reader.read_frame_edges()[:-1] == pytest.approx(ticks / float(rate), abs=2e-3)


@pytest.mark.parametrize("suffix", [".ts", ".mkv"])
def test_joined_recordings_keep_their_times_when_frames_are_skipped(tmp_path, suffix):
    recording = write_numbered(
        tmp_path / f"a{suffix}", np.arange(50) / 25, Fraction(25), b_frames=3
    )
    (joined := tmp_path / f"b{suffix}").write_bytes(recording.read_bytes() * 2)
    all_frames, subset = (
        read_frames(joined, is_needed)[0] for is_needed in (None, lambda *_: False)
    )
    assert all_frames == [(n, pytest.approx(n / 25), n % 50) for n in range(100)]
    assert set(subset) <= set(all_frames) and (len(subset) < 80 or suffix == ".ts")


def test_a_timestamp_jump_adds_no_steps(tmp_path):
    times = [n / 25 + 4000 * (n >= 25) for n in range(50)]
    path = write_numbered(tmp_path / "a.mkv", times, Fraction(25), b_frames=3)
    with VideoReader(path) as reader:
        steps = list(sample_steps(reader, 5, lambda frame: frame.frame_index))
    assert [step.input for step in steps] == list(range(4, 50, 5))


def remove_timing(match):
    """Remove the timing info (a tick of 1/60 s) from an H.264 sequence parameter set."""
    bits = "".join(f"{byte:08b}" for byte in match[1].replace(b"\0\0\3", b"\0\0"))
    head, _, tail = bits.partition(f"1{1:032b}{60:032b}")
    bits = f"{head}0{tail[1:]}".rstrip("0")
    data = int(bits + "0" * (-len(bits) % 8), 2).to_bytes(-(-len(bits) // 8))
    return b"\0\0\1\x67" + re.sub(b"\0\0(?=[\0-\3])", b"\0\0\3", data)


def test_a_raw_stream_takes_its_own_rate_or_the_given_one(tmp_path, caplog):
    with_rate = write_numbered(tmp_path / "stated.h264", np.arange(60) / 30, Fraction(30))
    no_rate = tmp_path / "silent.264"
    sets = re.compile(b"\0\0\1\x67(.+?)(?=\0?\0\0\1)", re.DOTALL)
    no_rate.write_bytes(sets.sub(remove_timing, with_rate.read_bytes()))
    for path, picture_rate, rate in [(with_rate, 12, 30), (no_rate, 12, 12), (no_rate, 0, 25)]:
        assert not caplog.text
        frames, reader = read_frames(path, picture_rate=picture_rate)
        assert frames == [(n, n / rate, n) for n in range(60)]
        assert reader.end_time == pytest.approx(60 / rate)
    assert "25 a second is assumed" in caplog.text


def test_every_scene_of_an_image_directory_is_detected(tmp_path):
    (directory := tmp_path / "images").mkdir()
    for index, frame in enumerate(render_scenes([3, 4, 5], 25)):
        Image.fromarray(frame).save(directory / f"{index:03}.tif")
    (result,) = find_keyframes(directory, tmp_path / "out").values()
    assert [k["frame"] for k in result["keyframes"]] == pytest.approx([0, 25, 50], abs=1)
    with VideoReader(directory) as reader:
        assert len(list(throttle_frames(reader, 5))) == 15


def test_the_default_stream_is_read_and_has_its_own_length(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        cover, video = (container.add_stream("libx264", 25, width=w, height=64) for w in (48, 96))
        video.disposition = av.stream.Disposition.default.value
        audio = container.add_stream("aac", 8000, layout="mono")
        for stream, count in ((cover, 1), (video, 50)):
            for index in range(count):
                frame = av.VideoFrame.from_ndarray(render_number(index))
                frame.pts = index
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        container.mux([*audio.encode(make_tone(8000, 20 * 8000, "mono", 0)), *audio.encode()])
    frames, reader = read_frames(tmp_path / "a.mkv")
    assert (len(frames), reader.expected_duration, reader.decode_errors) == (50, 2, [])


def test_a_recorders_files_are_read_or_logged(tmp_path, caplog):
    names = "a.264", "b.H265", "c.dav", "d.mjpeg", "e.mp4", "e.h264", "e.detected.mp4", "f.csv"
    for name in names:
        (tmp_path / name).touch()
    (tmp_path / "g.rec").write_bytes(bytes(2**20))
    assert [path.name for path in sources.find_videos(tmp_path).values()] == [*names[:5]]
    assert re.findall(r"\w+\.\w+(?=[,:] )", caplog.text)[-2:] == ["e.h264", "g.rec"]


@pytest.mark.parametrize("file_type", ["grey.png", "grey.tif", "float.tif", "colour.png"])
def test_twelve_bit_images_are_as_bright_as_eight_bit_ones(tmp_path, file_type):
    bright = next(render_scenes([3], 1))[..., 1]
    bright[0, 0] = 255
    for index, shades in enumerate((bright, bright // 8)):  # a dark one must stay dark
        path, deep = tmp_path / f"{index}.{file_type[-3:]}", shades.astype(np.uint16) * 16
        if file_type == "colour.png":
            codec = av.CodecContext.create("png", "w")
            codec.width, codec.height, codec.pix_fmt = 192, 128, "rgb48be"
            frame = av.VideoFrame.from_ndarray(np.dstack([deep] * 3), "rgb48le")
            path.write_bytes(b"".join(map(bytes, [*codec.encode(frame), *codec.encode()])))
        else:
            Image.fromarray((shades / np.float32(255)) if "float" in file_type else deep).save(path)
    with VideoReader(tmp_path) as reader:
        read = [reader.to_rgb(frame)[..., 0] for frame in reader.read_frames()]
    np.testing.assert_allclose(read, [bright, bright // 8], atol=1)


def test_interlaced_frames_show_no_comb_and_keep_still_detail(tmp_path):
    def make_interlaced(index):
        frame = np.full((96, 192, 3), 60, np.uint8)
        frame[4:24:4, 8:184] = 200  # lines that lie in one field only
        for field in (0, 1):
            left = 20 + 6 * (2 * index + field)
            frame[40 + field : 90 : 2, left : left + 30] = 250
        return frame

    path = encode_video(
        tmp_path / "a.ts",
        map(make_interlaced, range(6)),
        np.arange(6) / 25,
        flags="+ildct+ilme",
        crf="8",
    )
    with VideoReader(path) as reader:
        actual = [reader.to_rgb(frame)[..., 1].astype(int) for frame in reader.read_frames()]
    assert len(actual) == 6 and max(np.abs(np.diff(f[50:80], axis=0)).max() for f in actual) < 30
    assert np.abs(actual[3][:30] - make_interlaced(3)[:30, :, 1]).mean() < 8


@pytest.mark.parametrize(("size", "space"), [((1280, 720), 1), ((720, 576), 5)])
def test_untagged_video_has_the_colours_of_its_size(tmp_path, size, space):
    green = np.full((*size[::-1], 3), (30, 200, 60), np.uint8)
    planes = av.VideoFrame.from_ndarray(green).reformat(format="yuv420p", dst_colorspace=space)
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", 25, width=size[0], height=size[1])
        frame = av.VideoFrame.from_ndarray(planes.to_ndarray(), "yuv420p")
        container.mux([*stream.encode(frame), *stream.encode()])
    with VideoReader(tmp_path / "a.mp4") as reader:
        (frame,) = reader.read_frames()
        assert frame.raw.colorspace == 2
        np.testing.assert_allclose(reader.to_rgb(frame, (32, 32))[9, 9], green[0, 0], atol=5)


def make_tone(rate, samples, layout, pts):
    wave = 0.2 * np.sin(np.arange(samples, dtype=np.float32) * np.pi / 48)
    channels = av.AudioLayout(layout).nb_channels
    frame = av.AudioFrame.from_ndarray(np.tile(wave, (channels, 1)), "fltp", layout)
    frame.sample_rate, frame.pts, frame.time_base = rate, pts, Fraction(1, rate)
    return frame


def encode_broadcast(scenes, layout, start):
    with av.open(content := io.BytesIO(), "w", "mpegts") as container:
        video = container.add_stream("libx264", 25, width=192, height=128, options={"bf": "0"})
        audio = container.add_stream("ac3", 48_000, layout=layout)
        for index, rgb in enumerate(render_scenes(scenes, 50), 25 * (start + 1)):
            frame = av.VideoFrame.from_ndarray(rgb)
            frame.pts = index
            container.mux(video.encode(frame))
            container.mux(audio.encode(make_tone(48_000, 1920, layout, 1920 * index)))
        container.mux([*video.encode(), *audio.encode()])
    return content.getvalue()


@pytest.mark.parametrize(
    ("layout_a", "layout_b", "start"),
    [("stereo", "5.1", 4), ("5.1", "stereo", 4), ("mono", "mono", 0)],
)
def test_a_summary_has_sound_throughout(tmp_path, layout_a, layout_b, start):
    (tmp_path / "a.ts").write_bytes(
        encode_broadcast([3, 4], layout_a, 0) + encode_broadcast([5, 6], layout_b, start)
    )
    shots = summarize_video(tmp_path / "a.ts", tmp_path / "s.mp4", share=0.9)["shots"]
    with av.open(str(tmp_path / "s.mp4")) as container:
        samples = np.concatenate([f.to_ndarray()[0] for f in container.decode(audio=0)])
    middles = [round(48_000 * (s["at"] + (s["end"] - s["start"]) / 2)) for s in shots]
    assert len(shots) == 4 and min(samples[i : i + 4800].std() for i in middles) > 0.05


@pytest.mark.parametrize(
    ("system", "address", "opened"),
    [
        ("linux", "camera:1?format=mjpeg", ("/dev/video1", "v4l2", {"input_format": "mjpeg"})),
        ("darwin", "camera:0", ("0", "avfoundation", {"framerate": "30"})),
        ("darwin", "camera:0?rate=15", ("0", "avfoundation", {"framerate": "15"})),
        ("win32", "camera:0?size=640x480", ("video=@cam", "dshow", {"video_size": "640x480"})),
        ("win32", "camera:USB Camera", ("video=USB Camera", "dshow", {})),
    ],
)
def test_each_platform_uses_its_camera_driver(monkeypatch, system, address, opened):
    devices = [
        av.DeviceInfo(f"@{n}", n, False, [k]) for n, k in (("mic", "audio"), ("cam", "video"))
    ]
    monkeypatch.setattr(containers, "sys", types.SimpleNamespace(platform=system))
    monkeypatch.setattr(av, "enumerate_input_devices", lambda driver: devices)
    monkeypatch.setattr(av, "open", lambda file, **o: (file, o["format"], o["container_options"]))
    assert containers.open_container(address, address) == opened
    with pytest.raises(InputError, match="takes size, rate and format, not fps"):
        containers.open_container("camera:0?fps=5", "camera:0")


def test_a_camera_with_no_frame_ready_has_not_failed(tmp_path):
    with av.open(str(write_numbered(tmp_path / "a.ts", range(5), Fraction(1)))) as container:

        def demux():  # as AVFoundation does
            if packet := next((p for p in container.demux() if p.size), None):
                yield packet
                raise av.error.BlockingIOError(11, "again")

        packets = Packets(types.SimpleNamespace(demux=demux), container.streams.video[0], 5, 0)
        assert (len(list(packets)), packets.failure) == (5, "")
