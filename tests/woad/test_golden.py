"""Against values from the authors' PyTorch release, within the tolerances that come with them."""

import json

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from video_jax.networks.weights import read_tensors
from woad_jax import evaluate_scores, load_config
from woad_jax.labeling import pseudo_labels
from woad_jax.models import losses, mining
from woad_jax.models.starts import generate_starts
from woad_jax.models.woad import Woad
from woad_jax.scoring.torch_checkpoint import read_release


@pytest.mark.parametrize("name", ["tiny_checkpoint.pkl", "tiny_checkpoint_zip.pkl"])
def test_checkpoints_give_the_released_outputs(shared, name):
    golden, path = np.load(shared / "golden/tiny_forward.npz"), shared / "golden" / name
    tensors = read_tensors(path)
    assert len(tensors) == 12
    for key, tensor in tensors.items():
        assert_array_equal(tensor, golden[f"weights/{key}"])
    model, weights = read_release(path)
    features, reset = golden["input"][None], np.zeros((1, 150), bool)
    state, logits = model.apply(
        weights, model.initial_state(1), features, reset, method=Woad.recognize
    )
    rows, unused = features[0, :128].reshape(2, 64, 32), np.zeros((2, 64), int)
    trunk, scores, windowed = model.apply(
        weights, rows, unused > 0, np.zeros((128, 2), int), unused, 1, False
    )
    for actual, reference in [
        (logits.action[0], golden["action_logits"]),
        (logits.start[0], golden["start_logits"]),
        (state.oar.core.hidden[0], golden["hidden"][-1]),
        (state.oar.core.cell[0], golden["cell"][-1]),
        (trunk, golden["trunk"][:128]),
        (scores.logits[:, 1:], golden["tpg_scores"][:128]),
        (windowed.action.reshape(128, -1), golden["windowed_action_logits"]),
        (windowed.start.reshape(128, -1), golden["windowed_start_logits"]),
    ]:
        assert_allclose(actual, reference, atol=2e-5, rtol=0)


def test_losses_and_gradients(shared):
    g = dict(np.load(shared / "golden/losses.npz"))
    valid, full_mask = np.arange(128) < g["lengths"][:, None], np.ones((10, 128), bool)
    video = np.where(valid, np.arange(10)[:, None], -1).ravel()
    pairs = [
        (a, a + 1, c) for a in (0, 2, 4) for c in np.flatnonzero(g["tags"][a] * g["tags"][a + 1])
    ]
    pairs = np.array([*pairs, (-1, -1, -1)])
    sparse = np.isin(np.arange(1280), g["start_indices_sparse"]).reshape(10, 128)

    def compute_cas_loss(features, scores):
        return losses.cas_loss(features.reshape(1280, -1), scores.reshape(1280, -1), video, pairs)

    def make_frame_loss(mask):
        return lambda logits: losses.frame_loss(logits, g["action_labels"], mask)

    def make_start_loss(labels, mask):
        return lambda logits: losses.start_loss(logits, g[labels] > 0, mask)

    for name, loss, argument, gradient in [
        ("mil", lambda s: losses.mil_loss(s, valid, g["tags"]), "scores", "scores"),
        ("cas", lambda s: compute_cas_loss(g["features"], s), "scores", "scores"),
        ("cas", lambda f: compute_cas_loss(f, g["scores"]), "features", "features"),
        ("frame", make_frame_loss(full_mask), "action_logits", "logits"),
        ("frame_unpadded", make_frame_loss(valid), "action_logits", None),
        ("start", make_start_loss("start_labels", full_mask), "start_logits", "logits"),
        ("start_unpadded", make_start_loss("start_labels", valid), "start_logits", None),
        ("start_sparse", make_start_loss("start_labels_sparse", sparse), "start_logits", "logits"),
    ]:
        value, actual = jax.jit(jax.value_and_grad(loss))(g[argument])
        assert_allclose(value, g[name], atol=1e-5, rtol=0, err_msg=name)
        if gradient:
            assert_allclose(
                actual, g[f"{name}_grad_{gradient}"], atol=1e-6, rtol=1e-4, err_msg=name
            )


@pytest.mark.parametrize("video", [f"v{index:02}" for index in range(12)])
def test_mining(shared, video):
    g = {
        k.split("/")[1]: v
        for k, v in np.load(shared / "golden/mining.npz").items()
        if k.startswith(video)
    }
    scores, tags = g["scores"], tuple(np.flatnonzero(g["tags"]))
    assert_allclose(mining.compute_video_scores(scores), g["video_scores"], atol=1e-5)
    proposals = [
        (p, label) for label in range(20) for p in mining.generate_proposals(scores[:, label])
    ]
    actual = [[p.start_index, p.last_index, label] for p, label in proposals]
    assert actual == g["all_proposals"].tolist()
    assert_allclose([p.confidence for p, _ in proposals], g["all_confidence"], atol=1e-5)
    labels = pseudo_labels.create_labels(
        tags, mining.apply_wtalc_rule(np.pad(scores, ((0, 0), (1, 0))), tags)
    )
    assert_array_equal(labels.to_dense(slice(None), 20), g["action_labels_exact"])
    assert_array_equal(labels.starts, g["start_labels"][:-1])


@pytest.mark.parametrize(
    ("overrides", "f_ap", "p_ap"),
    [
        ({}, "release", "starts_only_reset"),
        (
            {"eval.ambiguous": "drop", "eval.start_protocol": "stable"},
            "ambiguous_dropped",
            "stable",
        ),
    ],
)
def test_frame_and_start_ap(shared, overrides, f_ap, p_ap):
    golden = json.loads((shared / "golden/thumos_scores.json").read_text())
    config = load_config("thumos", {"data.root": shared / "annotations/thumos14", **overrides})
    actual = evaluate_scores(config, shared / "golden/thumos_scores.npz")
    rows = [actual["per_class"][name] for name in golden["classes"]]
    for percentages, fractions in [
        (actual["f_ap"], golden["fap"][f_ap]["mean"]),
        ([row["f_ap"] for row in rows], golden["fap"][f_ap]["per_class"]),
        (list(actual["p_ap"].values()), golden["pap"][p_ap]["mean"]),
        ([row["p_ap"]["1"] for row in rows], golden["pap"][p_ap]["per_class_at_1s"]),
    ]:
        assert_allclose(np.divide(percentages, 100), fractions, atol=1e-9, rtol=0)
    assert actual["protocol"]["start_protocol"] == p_ap
    assert actual["baselines"]["constant"]["auc"] == 50


def test_generated_starts(shared):
    golden = json.loads((shared / "golden/thumos_scores.json").read_text())["starts_reset"]
    scores = np.load(shared / "golden/thumos_scores.npz")
    for video, expected in golden.items():
        starts, _ = generate_starts(scores[f"{video}/action"], scores[f"{video}/start"])
        actual = list(zip(starts.steps, starts.labels + 1, starts.scores, strict=True))
        assert actual == [(start["step"], start["label"], start["score"]) for start in expected]


@pytest.mark.parametrize(
    ("name", "train", "expected"),
    [
        ("thumos14", "validation", (58.1026, 72.6432, 41.7986, 71.1886)),
        ("tvseries", "train", (28.9531, 71.9021, 22.9118, 78.3136)),
    ],
)
def test_published_instantaneous_accuracy(shared, name, train, expected):
    directory = shared / "annotations/ia"
    data = {
        "root": directory / "annotations",
        "annotations": f"gt-{name}.json",
        "train_subsets": train,
    }
    config = load_config("tvseries", {f"data.{field}": value for field, value in data.items()})
    actual = evaluate_scores(config, directory / f"data/c3d-{name}.json")
    metrics = [
        row[key]
        for row in (actual, actual["baselines"]["constant"])
        for key in ("weighted_maia", "maia")
    ]
    assert_allclose(metrics, expected, atol=1e-4)
