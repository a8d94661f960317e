"""The paper's equations against PyTorch and reference loops, with no need for the authors' values."""

import itertools
import math

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import average_precision_score

from woad_jax.datasets.records import Segment, Video
from woad_jax.models import losses, mining
from woad_jax.models.starts import generate_starts
from woad_jax.models.woad import Woad
from woad_jax.scoring import instantaneous, results
from woad_jax.scoring.torch_checkpoint import read_release

LENGTHS = 20, 3, 17, 9
MASK = np.arange(20) < np.array(LENGTHS)[:, None]
TAGS = np.array([[1, 0, 1], [1, 0, 0], [0, 1, 0], [0, 1, 0]], np.float32)


def make_random_arrays(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype("f4") for shape in shapes]


def assert_same_loss(torch, compute_actual, compute_expected, *arrays):
    value, gradients = jax.value_and_grad(compute_actual, range(len(arrays)))(*arrays)
    leaves = [torch.tensor(array, requires_grad=True) for array in arrays]
    (expected := compute_expected(*leaves)).backward()
    assert_allclose(value, expected.item(), atol=1e-5)
    for gradient, leaf in zip(gradients, leaves, strict=True):
        assert leaf.grad.any()
        assert_allclose(gradient, leaf.grad, atol=1e-5)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pytorch_checkpoint_gives_pytorchs_outputs(torch, tmp_path, zipped):
    """Eqs. 2 to 4, with the layer names of the authors' checkpoints."""
    nn = torch.nn
    torch.manual_seed(0)
    tpg = nn.ModuleDict({"fc": nn.Linear(5, 7), "classifier": nn.Linear(7, 3)})
    heads = {"classifier_frame": nn.Linear(6, 4), "mask": nn.Linear(6, 2)}
    net = nn.ModuleDict({"model": tpg, "enc_lstm": nn.LSTMCell(7, 6), **heads})
    torch.save(net.state_dict(), tmp_path / "a.pkl", _use_new_zipfile_serialization=zipped)
    (features,) = make_random_arrays((30, 5))
    with torch.no_grad():
        embedded, state, hidden = tpg.fc(torch.tensor(features)).relu(), None, [torch.zeros(6)] * 3
        for row in embedded:
            hidden.append((state := net.enc_lstm(row, state))[0])
        hidden = torch.stack(hidden)
        pooled = hidden.unfold(0, 4, 1).amax(2)
        expected = (
            net.classifier_frame(hidden[3:]),
            net.mask(pooled),
            tpg.classifier(embedded),
        )
    model, weights = read_release(tmp_path / "a.pkl")
    inputs = model.initial_state(1), features[None], np.zeros((1, 30), bool)
    _, logits = model.apply(weights, *inputs, method=Woad.recognize)
    proposed = model.apply(weights, features, np.full((30, 2), -1), method=Woad.propose)
    for actual, reference in zip(
        (logits.action[0], logits.start[0], proposed[:, 1:]), expected, strict=True
    ):
        assert_allclose(actual, reference, atol=1e-5)


def test_the_mil_loss(torch):
    def compute_expected(scores):
        pooled = [
            s[:n].topk(math.ceil(n / 8), 0)[0].mean(0) for s, n in zip(scores, LENGTHS, strict=True)
        ]
        targets = torch.tensor(TAGS / TAGS.sum(axis=1, keepdims=True))
        return torch.nn.functional.cross_entropy(torch.stack(pooled), targets)

    arrays = make_random_arrays((4, 20, 3))
    assert_same_loss(torch, lambda s: losses.mil_loss(s, MASK, TAGS), compute_expected, *arrays)


def test_the_cas_loss(torch):
    """Eq. 1, with d as the cosine distance."""
    pairs = [(0, 1, 0), (2, 3, 1)]

    def compute_expected(features, scores):
        def pool_high_and_low(video, label):
            length = LENGTHS[video]
            steps, attention = features[video, :length], scores[video, :length, label].softmax(0)
            return attention @ steps, (1 - attention) @ steps / (length - 1)

        def compute_distance(x, z):
            return 1 - torch.nn.functional.cosine_similarity(x, z, 0)

        total = 0
        for i, j, label in pairs:
            high_i, low_i = pool_high_and_low(i, label)
            high_j, low_j = pool_high_and_low(j, label)
            for negative in (compute_distance(high_i, low_j), compute_distance(low_i, high_j)):
                total += (compute_distance(high_i, high_j) - negative + 0.5).relu() / 2
        return total / len(pairs)

    def compute_actual(features, scores):
        video = np.where(MASK, np.arange(4)[:, None], -1).ravel()
        padded = np.array([*pairs, (-1, -1, -1)])
        return losses.cas_loss(features.reshape(80, -1), scores.reshape(80, -1), video, padded)

    arrays = make_random_arrays((4, 20, 6), (4, 20, 3))
    assert_same_loss(torch, compute_actual, compute_expected, *arrays)


def test_the_oar_loss(torch):
    """Eq. 5."""
    classes = np.random.default_rng(1).integers(4, size=MASK.shape)
    starts = classes == 1

    def compute_expected(action, start):
        cross_entropy, mask = torch.nn.functional.cross_entropy, torch.tensor(MASK)
        frame = cross_entropy(action[mask], torch.tensor(classes)[mask])
        step_losses = cross_entropy(
            start[mask], torch.tensor(starts).long()[mask], reduction="none"
        )
        return frame + ((1 - torch.exp(-step_losses)) ** 2 * step_losses).mean()

    def compute_actual(action, start):
        frame = losses.frame_loss(action, np.eye(4, dtype="f4")[classes], MASK)
        return frame + losses.start_loss(start, starts, MASK)

    arrays = make_random_arrays((4, 20, 4), (4, 20, 2))
    assert_same_loss(torch, compute_actual, compute_expected, *arrays)


@given(st.lists(st.integers(-8, 8).map(lambda n: n / 8), min_size=1, max_size=40))
def test_proposal_generation_equals_a_reference_loop(scores):
    best = sorted(scores)[-max(len(scores) // 8, 1) :]
    class_score, middle, expected = sum(best) / len(best), (min(scores) + max(scores)) / 2, []
    for above, group in itertools.groupby(scores, lambda score: score > middle):
        run = list(group)
        is_confident = class_score > 0 and max(run) + 0.7 * class_score >= 0.7
        expected += [above and len(run) >= 2 and is_confident] * len(run)
    logits = np.array([[0, score] for score in scores])
    assert mining.apply_wtalc_rule(logits, [0])[:, 0].tolist() == expected


@given(st.integers(1, 30), st.integers(0, 99))
def test_start_generation_equals_a_reference_loop(steps, seed):
    rng = np.random.default_rng(seed)
    action, start = rng.dirichlet(np.ones(3), steps), rng.random(steps)
    expected, previous = [], 0
    for step, (row, probability) in enumerate(zip(action, start, strict=True)):
        scores = [row[0] * (1 - probability), *(row[1:] * probability)]
        winner = scores.index(max(scores))
        if winner not in (0, previous):
            expected.append((step, winner - 1, scores[winner]))
        previous = winner
    assert list(zip(*generate_starts(action, start)[0], strict=True)) == expected


@pytest.mark.parametrize("ambiguous", ["background", "drop"])
def test_frame_ap_equals_scikit_learn(ambiguous):
    segments = Segment(0, 1.0, 2.2), Segment(1, 2.0, 5.0)
    video = Video("a", (0, 1), segments, 10.0, 2.0, ambiguous=((7.0, 8.0),), closed_ends=True)
    action = np.random.default_rng(0).dirichlet(np.ones(3), 20)
    steps = np.array([t for t in range(20) if ambiguous == "background" or not 14 <= t <= 16])
    targets = (steps >= 2) & (steps <= 4), (steps >= 4) & (steps <= 10)
    expected = [
        average_precision_score(target, action[steps, c + 1]) for c, target in enumerate(targets)
    ]
    actual = results.compute_metrics([results.Prediction(video, action)], ["x", "y"], ambiguous)
    assert actual["f_ap"] == pytest.approx(100 * np.mean(expected))


@pytest.mark.parametrize(
    ("protocol", "expected"), [("starts_only_reset", 100), ("stable", 100 * (6 + 5 * 2 / 31) / 11)]
)
def test_the_authors_protocol_carries_a_class_into_the_next_video(protocol, expected):
    """There the second start is hidden, and is found only by the 31st candidate, with score 0."""
    predictions = [
        results.Prediction(
            Video(name, (0,), (Segment(0, start, start + 2),), 30.0, 1.0), np.eye(2)[columns]
        )
        for name, start, columns in [("a", 28, [0] * 28 + [1] * 2), ("b", 0, [1] * 2 + [0] * 28)]
    ]
    assert results.compute_metrics(predictions, ["x"], start_protocol=protocol)["p_ap"][
        "1"
    ] == pytest.approx(expected)


@given(st.lists(st.tuples(st.integers(-1, 1), st.integers(-1, 1)), min_size=1, max_size=30))
def test_instantaneous_accuracy_equals_a_reference_loop(slots):
    unweighted, weighted = [], []
    for count in range(1, len(slots) + 1):
        actions = [predicted == target for predicted, target in slots[:count] if target >= 0]
        others = [predicted == target for predicted, target in slots[:count] if target < 0]
        weight = len(others) / len(actions) if actions and others else 1
        unweighted.append((sum(actions) + sum(others)) / count)
        weighted.append((weight * sum(actions) + sum(others) / weight) / count)
    actual = instantaneous.compute_average_accuracy(*np.array(slots).T)
    assert actual == pytest.approx((np.mean(unweighted), np.mean(weighted)))
