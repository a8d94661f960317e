import contextlib
import logging

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from video_jax.errors import InputError
from video_jax.labels import label_file
from video_jax.labels.annotations import Collection
from video_jax.labels.times import parse_seconds

CLEAN = "video,label,start,end,split\na,jump,1.5,65.5,train\na,jump,70,71,train\nb,café,,,train\nc,,,,test\nc2,jump,,,test\n"
FILES = "a", "b", "c", "c2"


def read_content(tmp_path, content, names=FILES):
    (tmp_path / "labels.csv").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    return [
        (e.name, sorted(e.tags), [(s.label, s.start, s.end) for s in e.spans], e.split)
        for e in label_file.read_labels(tmp_path / "labels.csv", Collection(names))
    ]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("a,jump,1.5,65.5,train", "ａ,ｊｕｍｐ,１．５,１：０５．５,ｔｒａｉｎ"),
        CLEAN.replace("é,,,", "é\0,NA,nan,"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", " ; "),
        CLEAN.replace("1.5,65.5", '"1,5","65,5"'),
        CLEAN.replace("65.5", "00:01:05.5").replace("70,71", "1:10,1m 11s"),
        CLEAN.replace("a,jump,1.5", "a.mp4,Jump ,1.5 s").replace("b,", "videos\\B.MP4,"),
        CLEAN.replace("é", "e\u0301").replace("train", "Training"),
        "My labels, January\n\n" + CLEAN.replace("\nb", "\n,,,,\n\nb") + "\n\n",
        CLEAN.replace("video,label,start,end", " Video Name,LABEL,Start (s),end_time"),
        CLEAN.replace("video,label,start,end,split", "File name,Class,Begin,Stop,Subset"),
        CLEAN.replace("split\n", "split,path,category\n"),
        CLEAN.replace("split\n", "split,notes\n").replace(
            "71,train", '71,train,"two\nlines, here"'
        ),
        CLEAN.replace("\nb", "\nvideo,label,start,end,split\nb").replace(
            "b,café,,,train", '"b","café",,,train,,'
        ),
    ],
)
def test_a_file_means_the_same_however_it_was_saved(tmp_path, content):
    assert read_content(tmp_path, content) == [
        ("a", ["jump"], [("jump", 1.5, 65.5), ("jump", 70, 71)], "train"),
        ("b", ["café"], [], "train"),
        ("c", [], [], "test"),
        ("c2", ["jump"], [], "test"),
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b,jump,4,4,train", "not after the start"),
        ("b,jump,4,,train", "both a start and an end"),
        ("b,jump,-1,2,train", "not a time"),
        ("b,jump,nan,2,train", "both a start and an end"),
        ("b,NA,,,train", "could mean unknown"),
        ("b,jump,1:75,200,train", "not a time"),
        ('b,jump,1,"1,500",train', "could be 1.500 or 1500"),
        ("b,jump,1,5,2,5,train", "more cells"),
        ("b,jump,,,test", "in both the train and the test split"),
        ("b,jump,,,later", "not train, validation or test"),
        ("b,jump; Café,,,train", "a row of its own"),
        ("b,jump,1,1767225600,train", "within the limit"),
        (",jump,,,train", "no video"),
        ('b,"jump,,,train\nc,jump,,,test', "never closed"),
    ],
)
def test_a_bad_row_is_reported_with_its_line(tmp_path, row, message):
    with pytest.raises(InputError, match=f"labels.csv, line 7: .*{message}"):
        read_content(tmp_path, CLEAN + row)


def test_an_ambiguous_name_is_refused(tmp_path):
    with pytest.raises(InputError, match="could be any of x/a, y/a"):
        read_content(tmp_path, CLEAN, ["x/a", "y/a"])


@given(st.integers(0, 10**8), st.sampled_from(".,"))
def test_every_spelling_of_a_time_agrees(milliseconds, mark):
    minutes, rest = divmod(milliseconds, 60_000)
    seconds = f"{rest // 1000:02}{mark}{rest % 1000:03}"
    for text in (
        f"{milliseconds // 1000}{mark}{rest % 1000:03}",
        f"{minutes}:{seconds}",
        f"{minutes // 60}:{minutes % 60:02}:{seconds}",
        f"{minutes} min {seconds} s",
        f"{milliseconds}ms",
    ):
        assert parse_seconds(text, {mark}) == milliseconds / 1000


@given(st.text("aäéçñßøłž日本", min_size=1), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_unicode_labels_are_never_misread(tmp_path_factory, label, encoding):
    content = f"video,label\na,{label}\n".encode(encoding)
    assert read_content(tmp_path_factory.mktemp("labels"), content)[0][1] == [label]


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(
            st.integers(0, len(CLEAN)),
            st.sampled_from([b"", b",", b'"', b"\n", b"\0", b":"]) | st.binary(max_size=3),
        ),
        max_size=5,
    )
)
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, edits):
    content = bytearray(CLEAN.encode())
    for position, inserted in edits:
        content[position : position + 1] = inserted
    with contextlib.suppress(InputError):
        assert all(
            end > start >= 0
            for row in read_content(tmp_path_factory.mktemp("labels"), bytes(content))
            for _, start, end in row[2]
        )


def test_names_that_a_spreadsheet_took_for_numbers_are_found(tmp_path):
    rows = read_content(tmp_path, "video,label\n7,x\n10.0,x\n0,x\n", ["007", "010", "000", "100"])
    assert [row[0] for row in rows] == ["000", "007", "010"]


def test_unused_columns_and_videos_are_logged(tmp_path, caplog):
    (tmp_path / "Labels.CSV").write_text("video,label,quality\na,x,3\n")
    with caplog.at_level(logging.INFO):
        label_file.read_entries(tmp_path, Collection("ab"), tmp_path)
    assert "ignoring the columns quality" in caplog.text and "no row for b" in caplog.text
