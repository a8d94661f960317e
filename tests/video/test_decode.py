import json
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from tests.helpers import encode_video, read_number, render_number
from video_jax.errors import InputError
from video_jax.media import sources
from video_jax.media.decode import VideoReader
from video_jax.media.resample import sample_steps
from video_jax.media.write import write_video


def read_frames(path):
    with VideoReader(path) as reader:
        return [(frame.time, reader.to_rgb(frame)) for frame in reader.read_frames()], reader


def write_numbered(path, times, **options):
    return encode_video(path, map(render_number, range(len(times))), times, **options)


def read_steps(path, rate, **options):
    with VideoReader(path, **options) as reader:
        return [
            (step.end, read_number(step.input))
            for step in sample_steps(reader, rate, lambda frame: reader.to_rgb(frame, (96, 64)))
        ]


def test_awkward_files(shared):
    expected = json.loads((shared / "videos/awkward/expected.json").read_text())["files"]
    assert len(expected) == 18
    for name, metadata in expected.items():
        if not metadata["has_video"]:
            with pytest.raises(InputError, match="no video stream"):
                read_frames(shared / "videos/awkward" / name)
            continue
        frames, _ = read_frames(shared / "videos/awkward" / name)
        times = [time for time, _ in frames]
        assert len(frames) == metadata["frames"], name
        assert list(frames[0][1].shape[1::-1]) == metadata["displayed_size"], name
        assert (times[0], times[-1]) == pytest.approx(
            (0, metadata["last_time_s"] - metadata["first_time_s"]), abs=1e-5
        ), name
        if len(times) > 1:
            gaps = np.diff(times).min(), np.diff(times).max()
            assert gaps == pytest.approx(
                (metadata["min_step_s"], metadata["max_step_s"]), abs=1e-5
            ), name


def test_a_variable_rate_keeps_true_times(tmp_path):
    path = write_numbered(
        tmp_path / "a.mp4", [i / 30 for i in range(30)] + [1 + i / 5 for i in range(10)]
    )
    time, frame = read_frames(path)[0][35]
    assert (time, read_number(frame)) == (2.0, 35)
    assert [index for _, index in read_steps(path, 10)][8:14] == [26, 29, 30, 30, 31, 31]


def test_times_do_not_drift(tmp_path):
    tick = Fraction(1001, 24000)
    # Frames an hour apart would be a discontinuity, so use several shorter gaps.
    path = write_numbered(tmp_path / "a.mp4", [i * 20_000 * tick for i in range(7)], tick=tick)
    assert read_frames(path)[0][-1][0] == 5005.0


def test_times_count_from_the_first_frame(tmp_path):
    frames, reader = read_frames(write_numbered(tmp_path / "a.ts", [7 + i / 30 for i in range(10)]))
    assert [time for time, _ in frames] == pytest.approx(np.arange(10) / 30)
    assert not reader.decode_errors


def test_concatenated_recordings_have_continuous_times(tmp_path):
    content = write_numbered(tmp_path / "a.ts", np.arange(60) / 30).read_bytes()
    (tmp_path / "b.ts").write_bytes(content + content)
    assert [time for time, _ in read_frames(tmp_path / "b.ts")[0]] == pytest.approx(
        np.arange(120) / 30
    )


def make_gradient(width=96, height=64):
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    return (np.stack([x, y, 1 - x * y], axis=-1) * 255).astype(np.uint8)


def set_full_range(stream):
    stream.codec_context.color_range = 2


def widen_pixels(stream):
    stream.codec_context.sample_aspect_ratio = Fraction(2)


@pytest.mark.parametrize(
    ("stored", "expected", "options"),
    [
        (
            np.rot90(make_gradient(), -1),
            make_gradient(),
            {"setup": lambda stream: stream.set_display_rotation(90)},
        ),
        (make_gradient(48), make_gradient(), {"setup": widen_pixels}),
        (make_gradient(), make_gradient(), {"pixels": "yuv420p10le"}),
        (make_gradient(95, 63), make_gradient(95, 63), {"pixels": "yuv444p"}),
        (
            grey := make_gradient()[..., :1].repeat(3, -1),
            grey,
            {"pixels": "gray", "setup": set_full_range},
        ),
    ],
)
def test_frames_are_as_displayed(tmp_path, stored, expected, options):
    path = encode_video(tmp_path / "a.mp4", [stored] * 2, [0, 1], crf="8", **options)
    frame = read_frames(path)[0][0][1]
    assert frame.shape == expected.shape
    assert np.abs(frame.astype(int) - expected).mean() < 3


@pytest.mark.parametrize(
    ("space", "color_range"), [(1, 1), (1, 2), (5, 1)]
)  # BT.709 or 601; limited or full
def test_colours_follow_their_tags(tmp_path, space, color_range):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", 30, options={"crf": "5"}, width=96, height=64)
        stream.codec_context.colorspace, stream.codec_context.color_range = space, color_range
        frame = av.VideoFrame.from_ndarray(make_gradient()).reformat(
            format="yuv420p", dst_colorspace=space, dst_color_range=color_range
        )
        container.mux([*stream.encode(frame), *stream.encode()])
    assert (
        np.abs(read_frames(tmp_path / "a.mp4")[0][0][1].astype(int) - make_gradient()).mean() < 2.5
    )


def test_damage_is_reported_and_later_times_hold(tmp_path):
    path = write_numbered(tmp_path / "a.mp4", np.arange(60) / 30, g="10", bf="0")
    with av.open(str(path)) as container:
        position = [packet.pos for packet in container.demux()][25]
    content = bytearray(path.read_bytes())
    content[position : position + 8] = b"\xff" * 8
    path.write_bytes(content)
    frames, reader = read_frames(path)
    assert reader.decode_errors and len(frames) < 60
    assert [(round(time * 30), read_number(frame)) for time, frame in frames[-30:]] == [
        (i, i) for i in range(30, 60)
    ]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_truncated_download_is_reported(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    noise = np.random.default_rng(0).integers(0, 255, (90, 64, 96, 3), dtype=np.uint8)
    write_video(path, noise, 30) if suffix == ".mp4" else encode_video(
        path, noise, np.arange(90) / 30
    )
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames, reader = read_frames(path)
    assert 20 < len(frames) < 60
    assert "cut short" in reader.decode_errors[-1]


@pytest.mark.parametrize(("frames", "last"), [(1, [0]), (15, [14]), (16, [15]), (17, [15, 16])])
def test_short_clips_have_a_step(tmp_path, frames, last):
    write_video(tmp_path / "a.mp4", map(render_number, range(frames)), 25)
    steps = read_steps(tmp_path / "a.mp4", 25 / 16)
    assert [index for _, index in steps] == last
    assert steps[-1][0] == pytest.approx(frames / 25)


def test_skipping_frames_in_the_decoder_changes_no_step(tmp_path):
    path = write_numbered(
        tmp_path / "a.mp4", np.arange(120) / 30, **{"x264-params": "bframes=3:b-adapt=0:scenecut=0"}
    )
    with VideoReader(path) as reader:
        decoded = [
            (frame.frame_index, read_number(reader.to_rgb(frame)))
            for frame in reader.read_frames(lambda *_: False)
        ]
    assert len(decoded) < 90 and reader.num_frames == 120
    assert all(index == expected for index, expected in decoded)
    assert read_steps(path, 5)[:-1] == [(pytest.approx((k + 1) / 5), 6 * k + 5) for k in range(19)]


def test_a_directory_of_frames_is_a_video(tmp_path):
    (tmp_path / "clip").mkdir()
    for index in range(12):  # not padded with zeros
        Image.fromarray(render_number(index)).save(tmp_path / f"clip/frame{index}.PNG")
    (tmp_path / "clip/.DS_Store").touch()
    assert sources.find_videos(tmp_path) == {"clip": tmp_path / "clip"}
    assert read_steps(tmp_path / "clip", 2, picture_rate=6) == [
        (0.5, 2),
        (1.0, 5),
        (1.5, 8),
        (2.0, 11),
    ]


def test_a_name_is_never_a_protocol(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "concat:-é %d.mp4", [make_gradient()], 30)
    assert len(read_frames("concat:-é %d.mp4")[0]) == 1


def test_non_utf8_metadata_is_tolerated(tmp_path):
    content = write_numbered(tmp_path / "a.mp4", [0, 1]).read_bytes()
    assert b"VideoHandler" in content
    (tmp_path / "a.mp4").write_bytes(content.replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert len(read_frames(tmp_path / "a.mp4")[0]) == 2


@pytest.mark.parametrize("turns", range(4))
def test_a_front_cameras_mirrored_frames_are_as_displayed(tmp_path, turns):
    stored = np.rot90(make_gradient()[:, ::-1], -turns)
    path = encode_video(
        tmp_path / "a.mov",
        [stored],
        [0],
        crf="8",
        setup=lambda stream: stream.set_display_rotation(90 * turns, hflip=True),
    )
    assert np.abs(read_frames(path)[0][0][1].astype(int) - make_gradient()).mean() < 3


def encode_hdr(frame, transfer):
    """Encode an SDR `frame` as an HDR signal, by the formulas of ITU-R BT.2100 and BT.2087."""
    to_bt2020 = np.array(
        [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    )
    light = 203 * (frame / 255) ** 2.4 @ to_bt2020.T
    if transfer == "PQ":
        power = (light / 10_000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    scene = light / 1000 * (light @ [0.2627, 0.678, 0.0593] / 1000)[..., None] ** (-0.2 / 1.2)
    bright = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)


@pytest.mark.parametrize(("transfer", "tag", "white"), [("HLG", 18, 0.75), ("PQ", 16, 0.58)])
def test_a_phones_hdr_is_not_washed_out(tmp_path, transfer, tag, white):
    assert encode_hdr(np.full(3, 255), transfer) == pytest.approx(white, abs=0.005)  # BT.2408
    expected = 40 + make_gradient() * 0.58
    signal = encode_hdr(expected, transfer)
    signal[:8, :48], signal[:8, 48:] = white, 1
    with av.open(str(tmp_path / "a.mov"), "w") as container:
        stream = container.add_stream(
            "libx264", 30, options={"crf": "1"}, width=96, height=64, pix_fmt="yuv444p10le"
        )
        codec = stream.codec_context
        codec.colorspace, codec.color_primaries, codec.color_trc, codec.color_range = 9, 9, tag, 1
        frame = av.VideoFrame.from_ndarray((signal * 65535).astype("u2"), "rgb48le")
        frame = frame.reformat(format="yuv444p10le", dst_colorspace=9, dst_color_range=1)
        container.mux([*stream.encode(frame), *stream.encode()])
    rgb = read_frames(tmp_path / "a.mov")[0][0][1].astype(int)
    assert np.abs(rgb - expected)[12:].mean() < 3
    assert 215 < rgb[2, 20, 1] < rgb[2, 70, 1] - 10  # highlights stay above white


def test_sixteen_bit_frames_keep_their_shades(tmp_path):
    shades = make_gradient()[..., 0]
    Image.fromarray(shades.astype(np.uint16) * 257).save(tmp_path / "1.png")
    np.testing.assert_array_equal(read_frames(tmp_path)[0][0][1][..., 0], shades)


def test_a_symlink_cycle_repeats_no_video(tmp_path):
    for name in ("a/one.mp4", "b/two.mp4"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    (tmp_path / "a/up").symlink_to("..")
    (tmp_path / "a/other").symlink_to("../b")
    (tmp_path / "b/back").symlink_to("../a")
    assert list(sources.find_videos(tmp_path / "a")) == ["one", "other/two"]
