"""Every row and time of a label file is used, or is reported in a message."""

import datetime
import json
import logging
from pathlib import Path
from xml.etree import ElementTree

import openpyxl
import pytest

from tests.video.test_label_formats import BORIS, EXPECTED, make_regions, make_task, read_spans
from video_jax.errors import InputError
from video_jax.labels import formats, workbooks
from video_jax.labels.annotations import Collection, LabelledVideo
from video_jax.labels.label_file import read_directory_labels, read_labels

HEADER = ["video", "label", "start", "end"]


def write_text(tmp_path, text, name="labels.csv", encoding="utf-8"):
    (tmp_path / name).write_text(text, encoding=encoding)
    return tmp_path / name


def write_workbook(tmp_path, *sheets, merged=(), cells=None):
    book = openpyxl.Workbook()
    for index, rows in enumerate(sheets):
        sheet = book.create_sheet(f"sheet{index}") if index else book.active
        for row in rows:
            sheet.append(row)
    for reference in merged:
        book.active.merge_cells(reference)
    for reference, value in (cells or {}).items():
        book.active[reference] = value
    book.save(tmp_path / "labels.xlsx")
    return tmp_path / "labels.xlsx"


def test_merged_cells_apply_to_each_of_their_rows(tmp_path):
    rows = [["Title"], [*HEADER, "group"], ["a", "fall", 1, 2, "p"], [None, None, 5, 6], ["b"]]
    path = write_workbook(tmp_path, rows, merged=["A1:E1", "A3:A4", "B3:B5", "E3:E5"])
    assert [(e.tags, len(e.spans), e.groups) for e in read_labels(path, Collection("ab"))] == [
        ({"fall"}, 2, {"p"}),
        ({"fall"}, 0, {"p"}),
    ]


@pytest.mark.parametrize("row", [["a", "fall", 5, 6], ["b", "sit", 5, 6]])
def test_a_sheet_of_rows_with_no_header_is_refused(tmp_path, row):
    path = write_workbook(tmp_path, [HEADER, ["a", "fall", 1, 2]], [["Continued"], row])
    with pytest.raises(InputError, match=r"sheet sheet1, line 2: .* no header"):
        read_spans(path)


def test_other_sheets_and_titles_are_logged(tmp_path, caplog):
    path = write_workbook(tmp_path, [["Study 3"], HEADER, ["a", "fall", 1, 2]], [["Room", "B"]])
    with caplog.at_level(logging.INFO):
        assert read_spans(path) == {"a": [("fall", 1, 2)]}
    assert "sheet sheet1: is ignored" in caplog.text and "the title 'Study 3'" in caplog.text


def test_the_cost_of_a_workbook_depends_on_its_filled_cells(tmp_path, monkeypatch):
    formatted, format_cell = [], workbooks._format_cell
    monkeypatch.setattr(workbooks, "_format_cell", lambda c: formatted.append(c) or format_cell(c))
    path = write_workbook(tmp_path, [HEADER, ["a", "fall", 1, 2]], cells={"XFD1048576": " "})
    assert read_spans(path) == {"a": [("fall", 1, 2)]}
    assert len(formatted) == 8 + 16384


@pytest.mark.parametrize(
    ("unit", "start", "end", "expected"),
    [
        ("m", "1.5", "2", (90, 120)),
        ("h", "0.5", "0.6", (1800, 2160)),
        ("hours", "0:30", "1", (1800, 3600)),
        ("hh:mm", "1:30", "01:45:00", (5400, 6300)),
        ("h.mm", "1.30", "2", (5400, 7200)),
        ("min.sec", "1.3", "1.45", (90, 105)),
        ("mm.ss", "0.05", "2", (5, 120)),
        ("mm:ss", "45", "1:30.5", (45, 90.5)),
        ("hh:mm:ss", "0:01:30", "1:00:00", (90, 3600)),
        ("hh.mm.ss", "0.01.30", "1.00.00", (90, 3600)),
        ("min", "30 s", "1:30", (30, 90)),
    ],
)
def test_times_are_in_the_unit_of_their_heading(tmp_path, unit, start, end, expected):
    path = write_text(tmp_path, f"video,label,start ({unit}),end ({unit})\na,x,{start},{end}")
    assert read_spans(path) == {"a": [("x", *expected)]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("video,label,start,end\na,x,1,2\na,,5,6", "line 3: the row has a time but no label"),
        ("video,label,time\na,x,1\nb,,5", "line 3: the row has a time but no label"),
        ("a,x,5,6\nvideo,label,start,end\nb,x,1,2", "line 1: is a row of labels above the header"),
        ("video,label,start (days),end (days)\na,x,1,2", r"\(days\)' has an unknown unit"),
        ("video,label,start (%),end (%)\na,x,1,2", "unknown unit"),
        ("video,label,start_idx,end_idx\na,x,1,2", "unknown unit"),
        ("video,label,start (mm:ss:ff),end (mm:ss:ff)\na,x,0:01:10,0:02:10", "unknown unit"),
        ("video,label,start (hh:mm),end (hh:mm)\na,x,1.5,2", "'1.5' is not a time in h:min"),
        ("video,label,start (min.sec),end (min.sec)\na,x,1.75,2", "line 2: '1.75' is not a time"),
        ("video,label,start_min,start_sec,end_sec\na,x,2,10,20", "line 2: .* give different times"),
        ("video,label\nmon/a.mp4,x\ntue/a.mp4,y", "'mon/a.mp4' and 'tue/a.mp4' are different"),
        ("video,label\n/d/mon/c/a.mp4,x\n/d/tue/c/a.mp4,y", "are different files"),
        (f"{BORIS},Start (s),Stop (s)\n1,a,10,25,cat,x,STATE,9,10.5", "line 2: .* media end at 10 s"),
        ("1 3 run/a.mp4\n2 3 run/b.mp4", "header is missing"),
        ("a,fall,1,2\nb,sit,3,4", "header is missing"),
    ],
)  # fmt: skip
def test_a_row_that_cannot_be_used_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=f"labels.csv.*{message}") as error:
        read_spans(write_text(tmp_path, text))
    assert "Rename the columns" not in str(error.value)


def test_minutes_that_a_spreadsheet_took_for_hours_are_refused(tmp_path):
    header = ["video", "label", "start (mm:ss)", "end (mm:ss)"]
    path = write_workbook(
        tmp_path, [header, ["a", "x", datetime.time(1, 30), datetime.time(1, 45)]]
    )
    with pytest.raises(InputError, match="minutes for hours"):
        read_spans(path)


def test_unused_times_and_files_are_logged(tmp_path, caplog):
    write_text(tmp_path, "video,verb,start,end,time\na,x,1,2,1.5\nb,,3,4,")
    write_text(tmp_path, "", "more.xls")
    assert read_spans(tmp_path, label_columns=("verb",)) == {"a": [("x", 1, 2)], "b": []}
    for expected in ("line 2: ignoring the time", "line 3: has times but no label", "more.xls"):
        assert expected in caplog.text


def test_an_encoding_that_is_not_unicode_names_the_option(tmp_path, caplog):
    path = write_text(tmp_path, "video,label,time\na,転倒,1\nb,着席,2\n", encoding="shift_jis")
    read_spans(path)
    assert [r.levelname for r in caplog.records if "data.encoding" in r.message] == ["WARNING"]
    with pytest.raises(InputError, match=r"not valid in config\.data\.encoding=ascii"):
        read_spans(path, encoding="ascii")


@pytest.mark.parametrize("other", ["validate", "holdout"])
def test_split_directories_are_never_classes(other):
    with pytest.raises(InputError, match=f"<split>/<label>/<name>.* {other}/1"):
        read_directory_labels(["train/a/1", "train/b/1", f"{other}/1"], Path())
    with pytest.raises(InputError, match="<split>/<label>/<name>"):
        read_directory_labels(["train/1", "test/1"], Path())


def test_a_boris_state_keeps_its_short_part_in_the_next_video(tmp_path):
    header = "Observation id,Media duration (s),Media file name,Behavior,Behavior type,Start (s),Stop (s)"
    rows = [f"1,10.000;20.000|30.000,{row}" for row in ("a,x,STATE,8,10.6", "b,y,POINT,15,15")]
    assert read_spans(
        write_text(tmp_path, "\n".join([header, *rows])), lengths={"a": 10, "b": 20}
    ) == {
        "a": [("x", 8, 10)],
        "b": [("x", 0, 0.6), ("y", 5, 5)],
    }


def test_boris_with_two_players(tmp_path):
    text = f"{BORIS},Start (s),Stop (s)\n1,a.mp4,60.000|60.000,25|25,cat,x,STATE,1,3"
    assert read_spans(write_text(tmp_path, text)) == {"a": [("x", 1, 3)]}


def make_record(video, annotation_id=1, annotator=1, **results):
    """Return a JSON-MIN record, with its keys in the order of the export."""
    data = {"video": f"/data/upload/1/0f3c9a1b-{video}.mp4", "camera": "left", "fps": 25}
    ids = {"annotator": annotator, "annotation_id": annotation_id}
    return {**data, "id": ord(video[0]), **results, **ids, "updated_at": f"2026-0{annotation_id}"}


def test_json_min_choices_are_tags(tmp_path):
    records = [make_record("a", kind="fall"), make_record("b", kind={"choices": ["sit", "wave"]})]
    entries = read_labels(write_text(tmp_path, json.dumps(records), "a.json"), Collection("ab"))
    assert [entry.tags for entry in entries] == [{"fall"}, {"sit", "wave"}]


@pytest.mark.parametrize("first_annotator", [1, 2])
def test_json_min_counts_the_corrected_annotation(tmp_path, first_annotator):
    records = [
        make_record("b", 2, actions=make_regions("b")),
        make_record("b", 1, first_annotator, actions=make_regions("a")),
    ]
    assert read_spans(write_text(tmp_path, json.dumps(records), "a.json")) == {"b": EXPECTED["b"]}


def test_label_studio_uploads_match_one_video_each(tmp_path):
    upload = make_task("b", fps=25)
    upload["data"]["video"] = "/data/upload/3/0f3c9a1b-my_clip_1.mp4"
    path = write_text(tmp_path, json.dumps([upload]), "a.json")
    assert read_spans(path, ["day/my clip (1)"]) == {"day/my clip (1)": EXPECTED["b"]}
    second = upload | {"data": {"video": "/data/upload/3/99887766-my_clip_1.mp4"}}
    with pytest.raises(InputError, match=r"0f3c9a1b-my_clip_1.* and .*99887766-my_clip_1"):
        read_spans(write_text(tmp_path, json.dumps([upload, second]), "a.json"), ["my_clip_1"])


def test_exported_xml_is_valid_and_has_elans_urls(tmp_path):
    label = "\x1b[32mfall\ufffe"
    videos = [LabelledVideo("a", tmp_path / "my study/é.mp4", [(label, 1, 2)])]
    formats.write_labels([tmp_path / "a.eaf"], videos, [label], 5)
    formats.write_labels([tmp_path / "a.json", tmp_path / "a.xml"], videos, [label], 5)
    media = ElementTree.parse(tmp_path / "a.eaf").find("HEADER/MEDIA_DESCRIPTOR")
    assert media.get("MEDIA_URL") == f"file://{tmp_path}/my study/é.mp4"
    (tag,) = ElementTree.parse(tmp_path / "a.xml").iter("Label")
    assert read_spans(tmp_path / "a.json", ["é"]) == {"é": [(tag.get("value"), 1, 2)]}
