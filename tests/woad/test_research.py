"""What researchers use: extensions, MiniROAD, anticipation, segment mAP, and validation."""

import csv
import json
import logging
import re

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import average_precision_score

import woad_jax
from tests import helpers
from video_jax.training import checkpoints
from video_jax.training.metric_log import read_metrics
from woad_jax import Dataset, Extensions, InputError, Video, config, detect
from woad_jax.datasets import generated
from woad_jax.datasets.records import Segment
from woad_jax.models import losses
from woad_jax.scoring import results, score
from woad_jax.scoring.segment_ap import compute_segment_map


@pytest.mark.integration
def test_the_page_on_extending_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (helpers.ROOT / "docs/extending.md").read_text(encoding="utf-8")
    blocks, namespace = re.findall(r"```python\n(.*?)```", page, re.DOTALL), {"__name__": __name__}
    assert all(len(block.splitlines()) < 30 for block in blocks)
    exec("\n".join(blocks), namespace)
    assert namespace["metrics"]["f_ap"] > 80
    assert namespace["again"]["f_ap"] == namespace["metrics"]["f_ap"]
    assert (namespace["events"][0].event, namespace["events"][0].label) == ("start", "jump")
    assert namespace["value"] < 0.1
    assert "smoothness" in read_metrics(tmp_path / "runs/own")[-1]

    detector, video = namespace["detector"], namespace["dataset"].test[1]
    streamed = [detector.step(["new"], row[None]).scores[0, :-1] for row in video.stored.read()]
    assert_allclose(streamed, score.predict(detector.run, [video])[0].action, atol=1e-5)
    error = helpers.get_error_message(detect.main, "a.npy", "--workdir=runs/own")
    assert "the core CausalAttention" in error
    with pytest.raises(InputError, match="mine: 'top_quarter', now None"):
        fewer = Extensions(namespace["CausalAttention"], namespace["smoothness"])
        woad_jax.train_and_evaluate(
            namespace["config"], "runs/own", dataset=namespace["dataset"], extensions=fewer
        )


def test_a_padded_batch_equals_its_videos_alone():
    preset = config.paper(
        model={"trunk_size": 8, "hidden_size": 4, "proposals": "basnet", "paper_init": False}
    )
    model = woad_jax.new_model(preset, 3, 2)
    weights = jax.jit(model.initial_weights)(jax.random.key(0))
    padded = jax.jit(lambda *inputs: model.apply(weights, *inputs, method="padded"))
    features = np.random.default_rng(0).normal(size=(2, 7, 3)).astype("f4")
    both = padded(features, np.arange(7) < np.array([[7], [4]]))
    alone = padded(features[1:, :4], np.ones((1, 4), bool))
    assert_allclose(both.oar.action[1, :4], alone.oar.action[0], atol=1e-5)
    assert_allclose(both.tpg.logits[7:11], alone.tpg.logits, atol=1e-5)


def make_dataset():
    source = generated.generate_dataset(0, 1, 40)
    return Dataset(source.classes, source.test[:30], source.test[30:])


def test_miniroads_model_and_loss_are_pytorchs(torch):
    preset = config.miniroad(
        model={"trunk_size": 12, "hidden_size": 8, "trunk_dropout": 0.0}, train={"window": 20}
    )
    dataset = make_dataset()
    trainer = helpers.create_method(preset, dataset).create_trainer()
    weights, batch = (
        trainer.create_state().weights,
        jax.device_get(helpers.gather_first_batch(trainer)),
    )
    terms, _ = jax.jit(trainer.compute_loss)(weights, batch, jax.random.key(0))
    trunk, core = (
        jax.tree.map(lambda a: torch.tensor(np.array(a)), weights["params"][k])
        for k in ("trunk", "recognizer")
    )
    gru = torch.nn.GRU(12, 8, batch_first=True)
    gru.load_state_dict({
        "weight_ih_l0": core["input_kernel"].T, "weight_hh_l0": core["hidden_kernel"].T,
        "bias_ih_l0": core["input_bias"], "bias_hh_l0": core["hidden_bias"],
    })  # fmt: skip
    embedded = torch.tensor(batch.features) @ trunk["dense"]["kernel"] + trunk["dense"]["bias"]
    hidden = gru(torch.nn.functional.layer_norm(embedded, [12]).relu())[0][:, -1].relu()
    logits = hidden @ core["action"]["kernel"] + core["action"]["bias"]
    target = torch.nn.functional.normalize(torch.tensor(batch.targets.action[:, -1]))
    assert float(terms["frame"]) == pytest.approx(
        -(target * logits.log_softmax(1)).sum(1).mean().item(), abs=1e-5
    )
    # A window ends at its labelled step, and has zeros before its video.
    steps = {row.tobytes(): (v, i) for v in dataset.train for i, row in enumerate(v.stored.read())}
    for window, labels in zip(batch.features, batch.targets.action, strict=True):
        video, last = steps[window[-1].tobytes()]
        assert (window == 0).all(axis=1).sum() == max(19 - last, 0)
        assert labels[-1, 0] == (
            not video.create_mask(video.list_intervals(), video.num_steps)[last]
        )


@pytest.mark.slow
def test_miniroad_learns_and_anticipates(tmp_path):
    small = {
        "model.trunk_size": 32,
        "model.hidden_size": 16,
        "train.window": 16,
        "train.steps": 300,
    }
    overrides = small | {"train.learning_rate": 1e-2, "model.anticipation": 3}
    preset, dataset = woad_jax.load_config("thumos_miniroad", overrides), make_dataset()
    metrics = woad_jax.train_and_evaluate(preset, tmp_path, dataset=dataset)
    ahead = metrics["anticipation_ap"]
    assert metrics["f_ap"] > ahead["1"] > ahead["3"] > 4 * metrics["baselines"]["constant"]["f_ap"]
    assert metrics["baselines"]["persistence"]["anticipation_ap"].keys() == ahead.keys()
    assert woad_jax.Detector(tmp_path).push(np.zeros(32)) == []


def test_anticipation_is_scored_as_scikit_learn_does():
    rng, videos = np.random.default_rng(0), make_dataset().test
    predictions = [
        results.Prediction(v, rng.random((v.num_steps, 5)), None, rng.random((v.num_steps, 2, 5)))
        for v in videos
    ]
    actual = results.compute_anticipation_metrics(predictions, "background")["anticipation_ap"]
    for ahead in (1, 2):
        scores = np.concatenate([p.future[:-ahead, ahead - 1] for p in predictions])
        targets = [
            np.concatenate(
                [v.create_mask(v.list_intervals(c), v.num_steps)[ahead:] for v in videos]
            )
            for c in range(4)
        ]
        expected = np.mean(
            [average_precision_score(t, scores[:, c + 1]) for c, t in enumerate(targets)]
        )
        assert actual[str(ahead)] == pytest.approx(100 * expected)


def test_the_anticipation_loss_stays_within_a_window():
    rng = np.random.default_rng(0)
    logits, labels = rng.normal(size=(2, 9, 3, 4)), np.eye(5)[rng.integers(5, size=(2, 9))][..., :4]
    reset = rng.random((2, 9)) < 0.25
    expected = [
        -labels[row, step + ahead] @ jax.nn.log_softmax(logits[row, step, ahead - 1])
        for row in range(2)
        for step in range(9)
        for ahead in range(1, min(4, 9 - step))
        if not reset[row, step + 1 : step + ahead + 1].any() and labels[row, step + ahead].any()
    ]
    actual = losses.compute_anticipation_loss(*map(jax.numpy.asarray, (logits, labels, reset)))
    assert float(actual) == pytest.approx(np.mean(expected), abs=1e-5)


def compute_reference_map(targets, predictions, overlap):
    precisions = []
    for label in {s[0] for items in targets for s in items}:
        unmatched = [[s for s in items if s[0] == label] for items in targets]
        total, hits = sum(map(len, unmatched)), []
        candidates = [
            (score, v, s)
            for v, items in enumerate(predictions)
            for s, score in items
            if s[0] == label
        ]
        for _, video, (_, a, b) in sorted(candidates, reverse=True):
            overlaps = [
                max(min(b, d) - max(a, c), 0) / (max(b, d) - min(a, c))
                for _, c, d in unmatched[video]
            ]
            hits.append(bool(overlaps) and max(overlaps) >= overlap - 1e-9)
            if hits[-1]:
                unmatched[video].pop(overlaps.index(max(overlaps)))
        at = [sum(hits[: n + 1]) / (n + 1) for n in range(len(hits))]
        precisions.append(sum(max(at[n:]) for n, hit in enumerate(hits) if hit) / total)
    return 100 * np.mean(precisions)


segments = st.lists(
    st.builds(
        lambda c, a, n: Segment(c, a, a + n),
        st.integers(0, 1),
        st.integers(0, 9),
        st.integers(1, 9),
    ),
    min_size=1,
    max_size=6,
)


@given(st.lists(st.tuples(segments, segments), min_size=1, max_size=3))
def test_segment_map_is_that_of_a_reference_loop(pairs):
    rng = np.random.default_rng(0)
    targets = [t for t, _ in pairs]
    predictions = [[(s, rng.random()) for s in p] for _, p in pairs]
    actual = compute_segment_map([Video("v", (), tuple(items)) for items in targets], predictions)
    assert actual == pytest.approx(
        {key: compute_reference_map(targets, predictions, float(key)) for key in actual}
    )


@pytest.mark.slow
def test_a_run_is_validated_and_its_pseudo_labels_exported(tmp_path, caplog):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    overrides = {"supervision.segment_share": 0.0, "data.validation_share": 0.3, "eval.every": 30}
    overrides |= {"train.steps": 60, "train.checkpoint_every": 30, "train.keep_checkpoints": 0}
    preset = helpers.make_joint_config("unused", overrides | {"model.anticipation": 2})
    run, exported = tmp_path / "run", tmp_path / "mined.csv"
    metrics = woad_jax.train_and_evaluate(
        preset, run, dataset=make_dataset(), pseudo_labels=exported
    )
    rows = [row for row in read_metrics(run) if "validation/f_ap" in row]
    assert [row["step"] for row in rows] == [30, 60] and "anticipation_ap" in metrics
    board = EventAccumulator(str(run)).Reload()
    assert [event.value for event in board.Scalars("validation/p_ap.1")] == pytest.approx(
        [row["validation/p_ap.1"] for row in rows]
    )
    assert b"supervision.segment_share" in next(iter(board.PluginTagToContent("hparams").values()))

    by_name, mined = {video.name: video for video in make_dataset().train}, {}
    for row in csv.DictReader(exported.read_text().splitlines()):
        mined.setdefault(row["video"], []).extend(
            [(float(row["start"]), float(row["end"]))] if row["label"] else []
        )
    assert 19 <= len(mined) <= 23  # the others were for validation
    masks = [
        np.concatenate([v.create_mask(spans(v), v.num_steps) for v in map(by_name.get, mined)])
        for spans in (lambda v: mined[v.name], lambda v: v.list_intervals())
    ]
    assert rows[-1]["pseudo_labels/precision"] == pytest.approx(100 * masks[1][masks[0]].mean())

    earlier_metrics = woad_jax.evaluate_run(run, iteration=30, dataset=make_dataset())
    assert earlier_metrics["f_ap"] != metrics["f_ap"]
    with pytest.raises(InputError, match="no iteration 31, only 30, 60"):
        woad_jax.load_run(run, iteration=31)
    metadata = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(metadata | {"code": "0.5.0+edited"}))
    with caplog.at_level(logging.WARNING):
        assert woad_jax.train_and_evaluate(preset, run, dataset=make_dataset()) == metrics
    assert "was trained by other code (0.5.0+edited" in caplog.text


def test_a_checkpoint_holds_the_weights_once(feature_run):
    weights, rest = (
        jax.tree.leaves(checkpoints.restore_tree(feature_run, n)) for n in ("weights", "rest")
    )
    kernel = max(weights, key=np.size)
    assert not any(np.array_equal(leaf, kernel) for leaf in rest if leaf.shape == kernel.shape)
