import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

from woad_jax.datasets.records import Segment, Video
from woad_jax.scoring import ranking, results, start_ap


@given(st.lists(st.tuples(st.integers(0, 6), st.booleans()), min_size=2, max_size=40))
def test_ranking_metrics_equal_scikit_learn_under_ties(items):
    scores, ground_truth = (np.array(column) for column in zip(*items, strict=True))
    assume(0 < ground_truth.sum() < len(ground_truth))
    ranked = ranking.rank_items(scores.astype(float), ground_truth)
    weights = np.where(ground_truth, 1, ground_truth.sum() / (~ground_truth).sum())
    assert ranking.compute_average_precision(ranked) == pytest.approx(
        average_precision_score(ground_truth, scores)
    )
    assert ranking.compute_roc_auc(ranked) == pytest.approx(roc_auc_score(ground_truth, scores))
    assert ranking.compute_calibrated_ap(ranked) == pytest.approx(
        average_precision_score(ground_truth, scores, sample_weight=weights)
    )


times = st.lists(st.integers(0, 30).map(float), max_size=6)


@given(st.lists(st.tuples(times, times), min_size=1, max_size=4), st.integers(0, 99))
def test_start_ap_equals_a_reference_loop(videos, seed):
    assume(count := sum(len(true_starts) for _, true_starts in videos))
    rng = np.random.default_rng(seed)
    scores = [rng.random(len(candidates)) for candidates, _ in videos]
    ranked = sorted(
        (
            (-s, v, t)
            for v, (candidates, _) in enumerate(videos)
            for s, t in zip(scores[v], candidates, strict=True)
        )
    )
    expected = []
    for tolerance in start_ap.TOLERANCES:
        matched, curve = set(), []
        for rank, (_, video, time) in enumerate(ranked, 1):
            distances = [abs(time - ground_truth) for ground_truth in videos[video][1]]
            if distances and min(distances) <= tolerance:
                matched.add((video, distances.index(min(distances))))
            curve.append((len(matched) / count, len(matched) / rank))
        expected.append(
            np.mean([max((p for r, p in curve if r >= i * 0.1), default=0) for i in range(11)])
        )
    candidates, true_starts = (
        [np.array(row) for row in column] for column in zip(*videos, strict=True)
    )
    np.testing.assert_allclose(
        start_ap.compute_start_ap(candidates, scores, true_starts, count), expected
    )


@given(
    st.integers(0, 300), st.integers(1, 50), st.sampled_from([1, 3, 5, 10, 25, 30, 30000 / 1001])
)
def test_a_segment_on_step_edges_marks_exactly_its_steps(start_index, length, rate):
    video = Video("a", (0,), steps_per_second=rate)
    assert video.to_step_slice(start_index / rate, (start_index + length) / rate, 999) == slice(
        start_index, start_index + length
    )
    assert video.to_step_slice(
        (start_index + 0.5) / rate, (start_index + length + 0.5) / rate, 999
    ) == slice(start_index, start_index + length + 1)


def test_perfect_scores_give_100_per_cent():
    video = Video("a", (1,), (Segment(1, 2.0, 4.0),), 10.0, 2.0)
    action = np.eye(3)[[0] * 4 + [2] * 4 + [0] * 12]
    metrics = results.compute_metrics([results.Prediction(video, action)], ["x", "y"])
    assert {metrics[name] for name in ("f_ap", "cap", "auc", "maia", "weighted_maia")} == {100}
    assert metrics["p_ap"]["1"] == 100
    assert list(metrics["per_class"]) == ["y"]


def test_metrics_that_tags_cannot_support_are_absent():
    predictions = [
        results.Prediction(Video("a", (0,)), np.eye(3)[[1, 0]]),
        results.Prediction(Video("b", (), ()), np.eye(3)[[0, 0]]),
    ]
    assert set(results.compute_metrics(predictions, ["x", "y"])) == {
        "video_ap",
        "video_accuracy",
        "per_class",
    }
