"""Tables with a row for each frame or a 0/1 column for each class, and `path label` lists."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.video.test_label_accounting import write_text, write_workbook
from tests.video.test_label_formats import read_spans
from video_jax.errors import InputError
from video_jax.labels.annotations import Collection
from video_jax.labels.label_file import read_labels
from video_jax.labels.settings import LabelSettings

EXPECTED = {"a": [("groom", 1, 3), ("rear", 2.6, 4)]}


def format_frames(header, row_format, frames=range(100)):
    def format_row(frame):
        groom, rear = int(25 <= frame < 75), int(frame >= 65)
        flags = {"g": groom, "r": rear, "G": bool(groom), "R": bool(rear), "x": rear or ""}
        return row_format.format(n=frame, m=frame + 1, t=frame / 25, b=int(frame < 25), **flags)

    return "\n".join([header, *map(format_row, frames)])


@pytest.mark.parametrize(
    ("name", "header", "row_format", "label_columns"),
    [
        ("labels.csv", "video,frame,groom,rear", "a,{n},{g},{r}", ()),
        ("labels.csv", "video,frame,groom,rear", "a.mp4,{m},{g},{x}", ("groom", "rear")),
        ("labels.csv", "Scores\n\nVideo;Time (s);groom;rear;notes", "a;{t};{G};{R};ok", ()),
        ("labels.csv", ",video,groom,rear", "{n},a,{g}.0,{r}.0", ()),
        ("a_labels.csv", ",background,groom,rear", "{n},{b},{g},{r}", ()),
        ("a.csv", "groom,rear", "{g},{r}", ()),
        ("a.csv", "groom,rear,", "{g:.18e},{r:.18e},{n:.18e}", ()),
        ("a.tsv", "time\tgroom\trear", "{t}\t{g}\t{r}", ()),
        ("a.csv", "Unnamed: 0,nose_x,is_close,groom,rear", "{n},{m}.5,{b},{g},{r}", ("groom", "rear")),
    ],
)  # fmt: skip
def test_every_layout_of_frames_gives_one_result(tmp_path, name, header, row_format, label_columns):
    path = write_text(tmp_path, format_frames(header, row_format), name)
    assert read_spans(path, frame_rate=25, label_columns=label_columns) == EXPECTED


def test_frames_in_a_workbook_or_at_a_stride(tmp_path):
    text = format_frames("video,frame,groom,rear", "a,{n},{g},{r}", range(0, 100, 5))
    assert read_spans(write_text(tmp_path, text), frame_rate=25) == EXPECTED
    path = write_workbook(tmp_path, [["Title"], *(line.split(",") for line in text.splitlines())])
    assert read_spans(path, frame_rate=25) == EXPECTED


def test_a_label_on_each_frame_gives_segments(tmp_path):
    rows = [f"a,{frame},{'groom' * (25 <= frame < 75)}" for frame in range(100)]
    path = write_text(tmp_path, "\n".join(["video,frame,label", *rows]))
    assert read_spans(path, frame_rate=25) == {"a": [("groom", 1, 3)]}


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=3, max_size=60))
def test_segments_cover_exactly_the_flagged_frames(tmp_path_factory, flags):
    rows = [f"a,{frame},{int(x)},{int(y)}" for frame, (x, y) in enumerate(flags)]
    path = write_text(tmp_path_factory.mktemp("frames"), "\n".join(["video,frame,x,y", *rows]))
    actual = np.zeros((len(flags), 2), int)
    for label, start, end in read_spans(path, frame_rate=10)["a"]:
        actual[round(10 * start) : round(10 * end), "xy".index(label)] += 1
    assert actual.tolist() == np.array(flags, int).tolist()


def test_flags_on_whole_videos_and_segments(tmp_path):
    entries = read_labels(write_text(tmp_path, "video,x,y\na,1,1\nb,0,0"), Collection("ab"))
    assert [(entry.tags, entry.spans) for entry in entries] == [({"x", "y"}, []), (set(), [])]
    assert read_spans(write_text(tmp_path, "video,start,end,x,y\na,2,3,0,1")) == {
        "a": [("y", 2, 3)]
    }


@pytest.mark.parametrize(
    ("header", "row_format", "last_row", "message"),
    [
        (",groom,rear", "{n},{g},{r}", "100,-1,-1", "line 102: the column 'groom' must hold 0 or 1"),
        (",groom,rear", "{n},{g},{r}", "100,0,2", "line 102: the column 'rear' must hold 0 or 1"),
        (",nose_x,groom", "{n},{m}.5,{g}", "", r"0/1 columns 'groom'.*data\.label_columns"),
        ("groom,rear", "{g},{x}", "", "every cell must hold 0 or 1"),
    ],
)  # fmt: skip
def test_unclear_frames_are_refused(tmp_path, header, row_format, last_row, message):
    path = write_text(tmp_path, f"{format_frames(header, row_format)}\n{last_row}", "a.csv")
    with pytest.raises(InputError, match=message):
        read_spans(path, frame_rate=25)


def test_frames_need_a_rate_and_should_fill_their_video(tmp_path, caplog):
    path = write_text(tmp_path, format_frames(",groom,rear", "{n},{g},{r}"), "a.csv")
    with pytest.raises(InputError, match=r"data\.frame_rate"):
        read_spans(path)
    read_spans(path, frame_rate=25, lengths={"a": 8})
    assert "end at 4.0 s, but the video lasts 8.0 s" in caplog.text


VIDEOS = "Run/v 1", "Run/v2", "Sit/v3"


def read_tags(path):
    entries = read_labels(path, Collection(VIDEOS, settings=LabelSettings()))
    return [(entry.name, *entry.tags, entry.split) for entry in entries]


@pytest.mark.parametrize(
    "text",
    [
        "Run/v 1.avi Run\nRun/v2.avi Run\nSit/v3.avi Sit\n",
        "Run/v 1.avi 1\r\nRun/v2.avi 1\r\n\r\nSit/v3.avi 2\r\n",
        "\ufeffMy list\n/data/Run/v 1.avi\t0\n/data/Run/v2.avi\t0\n/data/Sit/v3.avi\t1",
        "path label\nv 1 Run\nv2   Run\nv3 Sit",
        '"Run\\v 1.avi","Run"\n"Run\\v2.avi","run"\n"Run\\v2.avi","Run"\n"Sit\\v3.avi","Sit"',
        "Run/v 1.avi\nRun/v2.avi\nSit/v3.avi",
    ],
)
def test_every_layout_of_a_list_gives_one_result(tmp_path, text):
    assert read_tags(write_text(tmp_path, text, "trainlist01.txt")) == [
        (name, name[:3], None) for name in VIDEOS
    ]


@pytest.mark.parametrize(
    ("name", "class_table"), [("classInd.txt", "0 jog\n1 Sit\n"), ("label_map.txt", "jog\nSit\n")]
)
def test_lists_give_splits_and_take_names_from_a_class_table(tmp_path, name, class_table):
    write_text(tmp_path, class_table, name)
    write_text(tmp_path, "Run/v 1.avi 0\nRun/v2.avi 1", "trainlist01.txt")
    write_text(tmp_path, "Sit/v3.avi", "testlist01.txt")
    assert read_tags(tmp_path) == [
        ("Run/v 1", "jog", "train"), ("Run/v2", "Sit", "train"), ("Sit/v3", "Sit", "test"),
    ]  # fmt: skip


def test_a_line_that_is_not_a_video_and_a_label_is_refused(tmp_path):
    path = write_text(tmp_path, "Run/v2.avi 0\nSit/v3.avi 1\nRun/v 1.avi 0 1", "list.txt")
    with pytest.raises(InputError, match="line 3: expected a video and one label"):
        read_tags(path)
