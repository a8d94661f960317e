"""The same labels in the layouts of many tools, and the files that must be rejected."""

import csv
import datetime
import gzip
import json
import logging
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import helpers
from video_jax.errors import InputError
from video_jax.labels import formats
from video_jax.labels.annotations import Collection, LabelledVideo
from video_jax.labels.label_file import read_labels
from video_jax.labels.settings import LabelSettings

SEGMENTS = [("a", "jump", 1, 3), ("a", "wave", 2, 6.4), ("a", "jump", 7, 8), ("b", "wave", 0.4, 2)]
EXPECTED = {"a": [("jump", 1, 3), ("jump", 7, 8), ("wave", 2, 6.4)], "b": [("wave", 0.4, 2)]}


def read_spans(path, names=("a", "b"), video_paths=None, lengths=None, **settings):
    videos = Collection(names, video_paths, LabelSettings(**settings), (lengths or {}).get)
    return {
        entry.name: sorted((span.label, span.start, span.end) for span in entry.spans)
        for entry in read_labels(path, videos)
    }


def write_table(path, header, row, segments=SEGMENTS, encoding="utf-8"):
    def format_line(v, label, s, e):
        ms = {"S": round(1000 * s), "E": round(1000 * e), "D": round(1000 * (e - s))}
        frames = {"fs": round(25 * s), "fe": round(25 * e)}
        return row.format(v=v, l=label, s=s, e=e, d=round(e - s, 3), **ms, **frames)

    path.parent.mkdir(exist_ok=True)
    path.write_text(
        "\n".join([header, *(format_line(*s) for s in segments), ""]), encoding=encoding
    )
    return path


BORIS = "Observation id,Media file,Total length,FPS,Subject,Behavior,Behavior type"
ELAN_TIMES = "00:00:{s:06.3f}\t{s:.3f}\t00:00:{e:06.3f}\t{e:.3f}\t00:00:{d:06.3f}\t{d:.3f}"
ELAN_HEADER = "\t".join(
    f"{name} - {form}"
    for name in ("Begin Time", "End Time", "Duration")
    for form in ("hh:mm:ss.ms", "ss.msec")
)
LAYOUTS = [
    ("video,label,start,end,duration", "{v},{l},{s},{e},{d}"),
    ("video,label,start,duration", "{v},{l},{s},{d}"),
    ("video,label,start_ms,length_ms", "{v},{l},{S},{D}"),
    ("video,label,start (ms),end (ms),duration (ms)", "{v},{l},{S},{E},{D}"),
    ("video,label,Start in milliseconds,End in milliseconds", "{v},{l},{S},{E}"),
    ("video,label,start_ms,end_ms", '{v},{l},"{S:,}","{E:,}"'),
    ("video,class,annotation,First name,Last name,begin,stop", "{v},{l},ok,A,B,{s},{e}"),
    ("video,label,StartTime,EndTime", "{v},{l},{s},{e}"),
    ("VIDEO,LABEL,STARTTIME,ENDTIME", "{v},{l},{s},{e}"),
    ("video,label,time_start,time_end", "{v},{l},{s},{e}"),
    ("video,label,t_start,tend", "{v},{l},{s},{e}"),
    ("video,label,onset,offset", "{v},{l},{s},{e}"),
    ("clip;activity;from;to", "{v};{l};{s};{e}"),
    ("video,action,action start,action end", "{v},{l},{s},{e}"),
    ("video,label,start_frame,end_frame,fps", "{v},{l},{fs},{fe},25"),
    ("video,label,first frame,last frame,Frame rate", "{v},{l},{fs},{fe},25.0"),
    (
        "video_id,label,narration_timestamp,start_timestamp,stop_timestamp,start_frame,stop_frame",
        "{v},{l},00:00:09.00,00:00:{s:05.2f},00:00:{e:05.2f},0,0",
    ),
    ("File\tlabel\tBegin Time - ss.msec\tEnd Time - ss.msec", "{v}\t{l}\t{s}\t{e}"),
    ("Begin Time - msec\tEnd Time - msec\tgestures\tFile", "{S}\t{E}\t{l}\t{v}.eaf"),
    (f"{ELAN_HEADER}\tcoder 1\tcoder 2\tFile\tFile Path", ELAN_TIMES + "\t\t{l}\t{v}.eaf\t/x/{v}.eaf"),
    ("", "gestures\t\t" + ELAN_TIMES + "\t{l}\t{v}.eaf"),
    ("", "{l}\tAnn\t{S}\t{E}\t\t{v}.eaf\tC:\\x\\{v}.eaf"),
    (
        f"{BORIS},Start (s),Stop (s),Duration (s)",
        "{v} 1,D:/study/{v}.mp4,10.000,25.0,cat,{l},STATE,{s:.3f},{e:.3f},{d:.3f}",
    ),
    (
        "Observation id,Start time,Duration,Time offset (s),Media duration (s),FPS (frame/s),Subject,Behavior,"
        "Behavior type,Start (s),Stop (s),Duration (s),Media file name,Image index start,Image index stop",
        "{v} 1,10:35,20 min,0.000,10.0,25,cat,{l},STATE,{s},{e},{d},C:\\coder\\{v}.MP4,NA,NA",
    ),
    (
        f"{BORIS},Start time,Time",
        "1{v},{v}.mp4,10,25,cat,{l},START,9:00,{s}\n1{v},{v}.mp4,10,25,cat,{l},STOP,9:00,{e}",
    ),
]  # fmt: skip


@pytest.mark.parametrize(("header", "row"), LAYOUTS)
def test_every_layout_of_a_table_gives_one_result(tmp_path, header, row):
    assert read_spans(write_table(tmp_path / "labels.csv", header, row)) == EXPECTED
    book = openpyxl.Workbook()
    book.active.append(["Notes on the coding"])
    sheet = book.create_sheet("events")
    if header:  # only a header distinguishes the sheet from the notes
        separator = max(",;\t", key=header.count)
        for line in (tmp_path / "labels.csv").read_text().splitlines():
            cells = next(csv.reader([line], delimiter=separator))
            sheet.append([float(c) if c.replace(".", "", 1).isdigit() else c for c in cells])
        book.save(tmp_path / "labels.xlsx")
        assert read_spans(tmp_path / "labels.xlsx") == EXPECTED


def test_a_workbooks_own_clock_times(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["video", "label", "start", "end"])
    book.active.append([7, 1, datetime.time(0, 1, 5, 500_000), datetime.timedelta(seconds=70.25)])
    book.save(tmp_path / "a.xlsx")
    assert read_spans(tmp_path / "a.xlsx", ["007"]) == {"007": [("1", 65.5, 70.25)]}
    book.active.append([7, "#REF!", 1, 2])  # an error cell, which must not become background
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="line 3: the label '#REF!' could mean unknown"):
        read_spans(tmp_path / "a.xlsx", ["007"])


def test_a_directory_has_a_file_for_each_video(tmp_path):
    write_table(tmp_path / "all/a.txt", "", "gestures\t\t" + ELAN_TIMES + "\t{l}", SEGMENTS[:3])
    write_table(tmp_path / "all/B.csv", "Behaviour,Start,End", "{l},{s},{e}", SEGMENTS[3:])
    (tmp_path / "all/~$B.xlsx").touch()
    assert read_spans(tmp_path / "all") == EXPECTED
    comment = '"#file:///C:/x/b.mp4 -- offset: 0, duration: 00:00:10.000 / 10.000 / 10000"\n'
    write_table(tmp_path / "export.txt", comment, "{l}\t\t{s:.3f}\t{e:.3f}\t{l}", SEGMENTS[3:])
    assert read_spans(tmp_path / "export.txt") == {"b": EXPECTED["b"]}


def test_frames_are_counted_on_the_videos_own_clock(tmp_path):
    times = [*np.arange(30) / 30, *(1 + np.arange(10) / 5)]
    helpers.encode_video(tmp_path / "a.mp4", [np.zeros((32, 32, 3), np.uint8)] * 40, times)
    path = write_table(
        tmp_path / "labels.csv", "video,label,start_frame,end_frame\na,x,15,35", "", []
    )
    assert read_spans(path, video_paths={"a": tmp_path / "a.mp4"})["a"] == [
        ("x", pytest.approx(0.5), pytest.approx(2))
    ]
    assert read_spans(path, frame_rate=10)["a"] == [("x", 1.5, 3.5)]
    with pytest.raises(InputError, match=r"line 2: .*data\.frame_rate"):
        read_spans(path)


@pytest.mark.parametrize(
    ("rows", "lengths", "duration"),
    [
        ("a,x,1,3,2", {}, None),
        ("a,x,1,3,10\na,x,4,14,10", {}, 10),
        ("a,x,0,3,3", {}, 3),  # a trimmed clip
        ("a,x,0,3,3", {"a": 10}, None),
    ],
)
def test_duration_is_of_the_segment_or_the_video(tmp_path, rows, lengths, duration):
    (path := tmp_path / "labels.csv").write_text(f"video,label,start,end,duration\n{rows}\n")
    assert read_labels(path, Collection("a", get_length=lengths.get))[0].duration == duration


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("video,label,t1,t2\na,x,1,3", "times under 't1', 't2'"),
        ("video,label,Anfang,Ende\na,x,1,3", "times under 'Anfang', 'Ende'"),
        ("video,label,wann\na,x,0:01:05", "times under 'wann'"),
        ("video,label,seconds\na,x,1-3", "times under 'seconds'"),
        ("video,label,end\na,x,3", "times under 'end'"),
        ("video,label,start,end,duration\na,x,1,3,2\na,x,4,6,2\nb,x,1,5,2", "line 4: the duration is not"),
        ("video,label,start_ms,end_ms\na,x,1.500,3.000", "could be 1.500 or 1500"),
        ("video,class,action\na,x,y", "'class' and 'action' are both read as 'label'"),
        ('video,label\na,"[{""start"": 1, ""labels"": [""x""]}]"', "holds a list or JSON"),
        ("video,label\na,['x']", "holds a list or JSON"),
        ("video,label\na,c077 12.10 18.00;c079 11.80 17.30", "holds a list or JSON"),
        ("id,verb,von\na,x,1", "found the columns 'id', 'verb', 'von', but needs video and label"),
        ("", "is empty"),
        (f"{BORIS},Time\n1,a,10,25,cat,x,START,1", "line 2: 'x' starts, but never stops"),
        (f"{BORIS},Time\n1,a,10,25,cat,x,START,1\n1,a,10,25,dog,x,STOP,2", "line 3: 'x' stops, but"),
        (f"{BORIS},Time,Time offset (s)\n1,a,10,25,cat,x,POINT,1,30.0", "time offset of 30.0 s"),
        (f"{BORIS},Time\n1,a,20,25,cat,x,POINT,1\n1,b,20,25,cat,x,POINT,12", "several videos as one"),
    ],
)  # fmt: skip
def test_ambiguous_tables_are_rejected_with_their_file_name(tmp_path, text, message):
    (path := tmp_path / "labels.csv").write_text(text)
    with pytest.raises(InputError, match=f"labels.csv.*{message}"):
        read_spans(path)


def test_unused_non_time_columns_are_only_logged(tmp_path, caplog):
    (path := tmp_path / "labels.csv").write_text(
        "video,label,upload time,width,height,num_frames\na,x,2024-05-01 10:00,360,640,90\n"
    )
    with caplog.at_level(logging.WARNING):
        assert read_spans(path) == {"a": []}
    assert "ignoring the columns upload time, width, height, num_frames" in caplog.text


def test_a_boris_observation_of_two_videos(tmp_path):
    rows = ["a,x,STATE,1,3", "a,x,STATE,8,14", "b,y,POINT,15,15"]
    (path := tmp_path / "labels.csv").write_text(
        "Observation id,Total length,Media file,Behavior,Behavior type,Start (s),Stop (s)\n"
        + "".join(f"1,30,{row}\n" for row in rows)
    )
    assert read_spans(path, lengths={"a": 10, "b": 20}) == {
        "a": [("x", 1, 3), ("x", 8, 10)],
        "b": [("x", 0, 4), ("y", 5, 5)],
    }


def test_the_annotators_directories_are_ignored(tmp_path):
    (path := tmp_path / "labels.csv").write_text("video,label\nD:\\study\\a.mp4,x")
    (tmp_path / "other.csv").write_text("video,label\n/home/me/study/a.mp4,y")
    assert list(read_spans(tmp_path, ["day 1/a"])) == ["day 1/a"]
    path.write_text("video,label\nD:\\study\\a.mp4,x\n/cam2/a.mp4,y")
    with pytest.raises(InputError, match=r"study.*a.mp4' and '/cam2/a.mp4' are different files"):
        read_spans(path, ["day 1/a"])


@pytest.mark.parametrize(
    ("encoding", "label"), [("shift_jis", "転倒"), ("gbk", "跌倒"), ("cp1251", "падение")]
)
def test_a_given_encoding(tmp_path, encoding, label):
    for file_encoding in (encoding, "utf-8"):
        path = write_table(
            tmp_path / "a.csv", f"video,label,time\na,{label},1", "", [], file_encoding
        )
        assert read_spans(path, encoding=encoding) == {"a": [(label, 1, 1)]}


def write_eaf(path, video, tiers, origin=0):
    """Write an ELAN file without the library that reads it."""
    slots, body = [], ""
    for name, annotations in tiers.items():
        body += f'<TIER LINGUISTIC_TYPE_REF="default-lt" TIER_ID="{name}">'
        for value, start, end in annotations:
            slots += [start, end]
            body += (
                f'<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="a{len(slots)}" TIME_SLOT_REF1="ts{len(slots) - 1}"'
                f' TIME_SLOT_REF2="ts{len(slots)}"><ANNOTATION_VALUE>{value}</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION>'
            )
        body += "</TIER>"
    order = "".join(
        f'<TIME_SLOT TIME_SLOT_ID="ts{n}" TIME_VALUE="{round(1000 * t) - origin}"/>'
        for n, t in enumerate(slots, 1)
    )
    path.write_text(
        '<ANNOTATION_DOCUMENT VERSION="3.0" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:noNamespaceSchemaLocation="x">'
        f'<HEADER TIME_UNITS="milliseconds"><MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/my%20study/{video}" TIME_ORIGIN="{origin}"/></HEADER>'
        f"<TIME_ORDER>{order}</TIME_ORDER>{body}</ANNOTATION_DOCUMENT>"
    )
    return path


def test_elan_files(tmp_path):
    tiers = {"jump": [("", 1, 3), ("", 7, 8)], "hands": [("wave", 2, 6.4)], "empty": []}
    path = write_eaf(tmp_path / "first.eaf", "a.mp4", tiers, origin=500)
    write_eaf(tmp_path / "b.eaf", "before renaming.mp4", {"hands": EXPECTED["b"]})
    assert read_spans(tmp_path) == EXPECTED
    assert read_spans(path, label_columns=("Hands",)) == {"a": EXPECTED["a"][2:]}
    write_eaf(path, "a.mp4", tiers | {"speech": [(f"sentence {n}", n, n + 1) for n in range(40)]})
    with pytest.raises(InputError, match=r"'speech' holds free text.*data\.label_columns"):
        read_spans(path)
    path.write_text(path.read_text()[:300])
    with pytest.raises(InputError, match=r"first\.eaf: not an ELAN file"):
        read_spans(path)


def make_regions(video, rate=25):
    return [
        {"ranges": [{"start": round(s * rate) + 1, "end": round(e * rate)}], "timelinelabels": [label]}
        for label, s, e in EXPECTED[video]
    ]  # fmt: skip


def make_task(video, values=None, **data):
    result = [{"type": "timelinelabels", "value": value} for value in values or make_regions(video)]
    annotations = [
        {"result": [], "updated_at": "2025-01-01"},
        {"result": result, "updated_at": "2025-01-02"},
        {"result": [], "updated_at": "2025-01-03", "was_cancelled": True},
    ]
    url = f"/data/upload/3/0f3c9a1b-{video}.mp4"
    return {"data": {"video": url, **data}, "annotations": annotations, "predictions": [4]}


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ([make_task(v, fps=25) for v in "ab"] + [{"data": {"video": "c.mp4"}, "annotations": []}], {}),
        ([make_task(v, make_regions(v, 10)) for v in "ab"], {"frame_rate": 10}),
        ([make_task(v, [{"start": s, "end": e, "labels": [n]} for n, s, e in EXPECTED[v]]) for v in "ab"], {}),
        (
            [{"video": f"/data/local-files/?d=my%20set/{v}.mp4", "videoLabels": make_regions(v)} for v in "ab"],
            {"frame_rate": 25},
        ),
    ],
)  # fmt: skip
def test_label_studio_exports(tmp_path, content, settings):
    (path := tmp_path / "project.json").write_text(json.dumps(content))
    assert read_spans(path, **settings) == EXPECTED


def test_label_studios_frame_rate_is_not_guessed(tmp_path):
    (path := tmp_path / "project.json").write_text(json.dumps([make_task("b")]))
    for rate in (25, 30):
        helpers.encode_video(
            tmp_path / f"{rate}.mp4", [np.zeros((32, 32, 3), np.uint8)] * 90, np.arange(90) / rate
        )
    assert read_spans(path, video_paths={"b": tmp_path / "25.mp4"}) == {"b": EXPECTED["b"]}
    with pytest.raises(InputError, match=r"data\.frame_rate.* the video has 30"):
        read_spans(path, video_paths={"b": tmp_path / "30.mp4"})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"database": {}, "version": 1}, "found the fields database, version"),
        ([make_task("a", [{"sequence": [], "labels": ["car"]}])], "needs TimelineLabels"),
        ([make_task("a", [{"ranges": [{"start": 9, "end": 2}], "timelinelabels": ["x"]}], fps=25)], "before it starts"),
        ([make_task("a", [{"ranges": 3, "timelinelabels": ["x"]}], fps=25)], "not an export of Label Studio"),
    ],
)  # fmt: skip
def test_other_json_is_refused(tmp_path, content, message):
    (path := tmp_path / "project.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=f"project.json.*{message}"):
        read_spans(path)


CLASSES = ["=1+1", "<b>&\"'", "café, 日本", "-"]


@pytest.mark.parametrize("suffix", [".csv", ".eaf", ".json"])
@given(
    st.lists(
        st.tuples(st.sampled_from(CLASSES), st.integers(0, 10**5), st.integers(1, 99)), max_size=6
    )
)
def test_labels_written_and_read_back_are_equal(tmp_path_factory, suffix, samples):
    directory = tmp_path_factory.mktemp("written")
    segments = [  # disjoint, like a detector's
        (label, (start + 10**6 * i) / 5, (start + 10**6 * i + count) / 5)
        for i, (label, start, count) in enumerate(samples)
    ]
    names = "-é 100% #1", "idle"
    videos = [
        LabelledVideo(f"{name}.mp4", directory / f"{name}.mp4", video_segments)
        for name, video_segments in zip(names, (segments, []), strict=True)
    ]
    files = formats.list_output_files(directory / f"found{suffix}", names)
    formats.write_labels(files, videos, CLASSES, 5.0)
    assert read_spans(directory, names) == {names[0]: sorted(segments), "idle": []}
    with pytest.raises(InputError, match="may hold corrections"):
        formats.list_output_files(directory / f"found{suffix}", names)
    if suffix == ".csv":
        assert not any(
            cell.startswith(("=", "-"))
            for cell in files[0].read_text().replace("\n", ",").split(",")
        )
    if suffix == ".json":
        assert [tag.get("value") for tag in ElementTree.parse(files[1]).iter("Label")] == CLASSES


def test_real_exports_are_read(shared, tmp_path):
    directory = shared / "label_exports"
    short, long = "video_test_25fps_180s", "video_test_25fps_360s"
    states = [("s", 3.3, 7.75), ("s", 9.9, 16.2), ("s", 18.35, 24.475), ("s", 38.425, 46.1)]
    for name in ("boris_tabular.csv", "boris_tabular.xlsx"):
        assert read_spans(directory / name, [long]) == {long: states}
    joined = read_spans(
        directory / "boris_aggregated.tsv", [short, long], lengths={short: 179.96, long: 359.96}
    )
    assert (len(joined[short]), len(joined[long])) == (6, 11)  # two subjects overlap once
    assert ("p", 32.825, 32.825) in joined[short] and ("s", 47.805, 73.53) in joined[long]
    assert read_spans(directory / "label_studio_timeline.json", ["opossum_snow_short"]) == {
        "opossum_snow_short": [("Car", 0, 0.4), ("croquet_ball", 0.16, 0.6)]
    }
    epic = read_spans(directory / "epic100_validation.csv", label_columns=("verb",))
    assert ("put-down", 1.56, 2.45) in epic["P01_11"]
    (path := tmp_path / "elan.eaf").write_bytes(
        gzip.decompress((directory / "elan.eaf.gz").read_bytes())
    )
    gestures = read_spans(path, ["r03_v20_s5"], label_columns=("gestures",))["r03_v20_s5"]
    assert ("prep", 1.8, 2.4) in gestures and len({label for label, *_ in gestures}) < 10
    with pytest.raises(InputError, match="'text' holds free text"):
        read_spans(path)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ava.csv", "found the columns '0f39OWEqJ24', '0902'.* but needs video and label"),
        ("charades.csv", "found the columns 'id', 'subject'.* but needs video and label"),
        ("epic100_validation.csv", "found the columns .*'verb'.*data.label_columns"),
        ("cvat_video.xml", "of no known kind"),
        ("boris_aggregated.tsv", "several videos as one"),
    ],
)
def test_other_real_exports_are_refused(shared, name, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_spans(shared / "label_exports" / name)
