"""Training and scoring the keyframe module, and its data's readers."""

import json
import shutil

import numpy as np
import pytest

from okfem_jax import (
    InputError,
    evaluate_run,
    find_keyframes,
    load_config,
    load_keyframer,
    main,
    train_and_evaluate,
)
from okfem_jax.config import compact
from okfem_jax.datasets import benchmarks, rendered, splits, user_keyframes
from tests import helpers
from video_jax import config_files
from video_jax.media.write import write_video
from video_jax.training.metric_log import read_metrics

pytestmark = pytest.mark.integration

SUMME = {"data.train_videos": "summe/paluma_jump", "data.test_videos": "summe/playing_ball"}
LABELS = "Video;User;Start;End;Split\na.mp4;x;1,0;1,9;train\nb;x;0;0,9;test\nb;y;0:03;0:03,9;test\n"


@pytest.fixture(scope="module")
def data_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("own")
    for name in "ab":
        write_video(root / f"videos/{name}.mp4", helpers.render_scenes(range(3, 9), 10, pan=1), 10)
    (root / "labels.csv").write_text(LABELS)
    return root


def test_a_users_ranges_train_resume_and_score(data_root, tmp_path):
    def make_config(steps):
        return load_config(
            "okfem_keyframes", {"data.root": data_root, "train.steps": steps, "train.batch_size": 3}
        )

    metrics = train_and_evaluate(make_config(5), tmp_path / "whole")
    assert (
        metrics["protocol"]["users"] == "mean"
        and {"f_score", "kendall", "spearman", "keyframe_ratio"} <= metrics.keys()
    )
    assert list(metrics["baselines"]) == ["random", "uniform", "frame_difference", "human"]
    assert metrics["baselines"]["human"]["f_score"] == 0
    assert (
        evaluate_run(tmp_path / "whole")
        == metrics
        == json.loads((tmp_path / "whole/results.json").read_text())
    )
    for steps in (2, 5):
        train_and_evaluate(make_config(steps), tmp_path / "parts")
    helpers.assert_same_weights(
        *(load_keyframer(tmp_path / name).weights for name in ("whole", "parts")),
    )
    video = data_root / "videos/a.mp4"
    tuned, bundled = (
        find_keyframes(video, tmp_path / "out", workdir=workdir)[str(video)]["keyframes"]
        for workdir in (tmp_path / "whole", None)
    )
    assert {keyframe["frame"] // 10 for keyframe in tuned} == set(range(6))
    assert tuned != bundled  # the scores are the run's


@pytest.mark.parametrize(
    "content", ["video,time\na,0:02.0\n", "video,frame\nA,20\n", "video,start,end\na,1.5,2.55\n"]
)
def test_keyframes_may_be_times_frames_or_ranges(data_root, tmp_path, content):
    (tmp_path / "videos").symlink_to(data_root / "videos")
    (tmp_path / "labels.csv").write_text(content)
    (video,), _ = user_keyframes.read_dataset(tmp_path, compact().data)
    assert np.flatnonzero(video.scores(np.arange(60) / 10)[0]).tolist() == list(range(15, 26))
    with pytest.raises(InputError, match="line 2: lies past the video's end"):
        video.scores(np.arange(10) / 10)


@pytest.mark.slow
def test_the_demo_learns(tmp_path):
    metrics = train_and_evaluate(
        load_config("okfem_demo", {"train.steps": 60, "train.batch_size": 16}), tmp_path
    )
    losses = [row["loss"] for row in read_metrics(tmp_path)]
    assert losses[-1] < losses[0] and metrics["cut_accuracy"] > 70


def test_every_config_is_valid():
    assert all(
        load_config(name)
        for name in config_files.list_shipped_configs()
        if name.startswith("okfem")
    )


@pytest.mark.parametrize(
    "name",
    ["summe_augmented", "tvsum_transfer", "keyframes", "folder", "hmdb51", "something", "kinetics"],
)
def test_missing_data_error_describes_the_layout(tmp_path, name):
    message = helpers.get_error_message(
        main.main,
        f"--config=okfem_{name}",
        f"--config.data.root={tmp_path}",
        f"--workdir={tmp_path / 'run'}",
    )
    assert f"missing: {tmp_path}" in message and "holds" in message


@pytest.fixture(scope="module")
def four_sets(shared, tmp_path_factory):
    """The real labels, YouTube's made from OVP's in the published form, and an empty file for each video."""
    root = tmp_path_factory.mktemp("sets")
    for name in ("summe", "tvsum", "ovp"):
        shutil.copytree(shared / "summarization" / name, root / name, copy_function=shutil.copyfile)
        (root / name).chmod(0o755)
    for path in sorted(root.glob("ovp/*/*.csv"))[:39]:
        for user, line in enumerate(path.read_text().split()):
            (directory := root / f"YouTube/UserSummary/{path.stem}/user{user}").mkdir(parents=True)
            for index in line.split(","):
                (directory / f"Frame{index}.jpeg").touch()
    for name, read in benchmarks.READERS.items():
        for video in read(root):
            (
                root / name.replace("youtube", "YouTube") / f"{video.name.partition('/')[2]}.avi"
            ).touch()
    return root


def test_the_published_forms_of_each_set_agree(four_sets, shared, tmp_path):
    times = np.arange(9000) / 30
    ovp, youtube = (benchmarks.READERS[name](four_sets) for name in ("ovp", "youtube"))
    assert len(ovp) == 50 and {len(video.scores(times)) for video in ovp} == {5}
    np.testing.assert_array_equal(ovp[0].scores(times), youtube[0].scores(times))
    (tmp_path / "TVSum").mkdir()
    shutil.copyfile(
        shared / "summarization/tvsum/ydata-tvsum50-anno.tsv",
        tmp_path / "TVSum/ydata-tvsum50-anno.tsv",
    )
    for text, matlab in zip(
        benchmarks.read_tvsum(tmp_path), benchmarks.read_tvsum(four_sets), strict=True
    ):
        assert text.name == matlab.name and np.array_equal(text.scores(None), matlab.scores(None))


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("summe_augmented", (159, 5)),
        ("tvsum_augmented", (154, 10)),
        ("summe_transfer", (139, 25)),
        ("tvsum_transfer", (114, 50)),
    ],
)
def test_the_settings_have_their_published_sizes(four_sets, name, sizes):
    data = load_config(f"okfem_{name}", {"data.root": four_sets}).data
    assert tuple(map(len, splits.load_benchmark_split(data, test_only=False))) == sizes


def test_every_published_split_file_reads(shared):
    test_counts = {}
    for path in (shared / "summarization/splits").glob("*/*"):
        target = "summe" if "summe" in path.name.lower() else "tvsum"
        split_list = splits.read_split_file(path, target)
        assert len(split_list) == 5 and not any(
            set(train) & set(test) for train, test in split_list
        )
        test_counts.setdefault((path.parent.name, target), set()).add(
            len({key for _, test in split_list for key in test})
        )
    assert test_counts["csta", "summe"] == {25} and test_counts["pgl_sum", "tvsum"] == {34}
    assert test_counts["vasnet", "summe"] == {15, 17} and test_counts["dsnet", "tvsum"] >= {32, 50}


@pytest.mark.slow
def test_the_paper_module_takes_steps_on_the_real_videos(shared, tmp_path):
    overrides = {
        **SUMME,
        "data.root": shared / "summarization",
        "train.steps": 3,
        "train.batch_size": 2,
        "train.log_every": 1,
    }
    metrics = train_and_evaluate(load_config("okfem_summe_augmented", overrides), tmp_path)
    assert len({row["loss"] for row in read_metrics(tmp_path)}) == 3
    assert metrics["baselines"]["human"]["f_score"] == pytest.approx(56.8, abs=0.05)
    assert np.abs(load_keyframer(tmp_path).weights["params"]["gate"]["threshold"]).max() > 0


@pytest.mark.slow
def test_objects_make_too_little_of_the_motion_to_show_its_direction():
    """A field of one frame can follow only objects, which bounds the correlation in the docs."""
    examples = [rendered.render_pair(np.random.default_rng([9, index])) for index in range(300)]
    flow = np.stack([example.flow for example in examples])
    on_object = np.abs(flow - np.median(flow, axis=(1, 2), keepdims=True)).max(axis=-1) > 0.02
    assert 0.2 < np.linalg.norm(flow[on_object]) / np.linalg.norm(flow) < 0.35
