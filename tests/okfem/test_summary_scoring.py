"""KTS, the knapsack and the F-score: against reference implementations and published results."""

import itertools
import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from okfem_jax.datasets import benchmarks
from okfem_jax.summary import excerpts, keyshots, kts
from okfem_jax.summary.analysis import VideoAnalysis
from okfem_jax.summary.scoring import Annotations, average_metrics, compute_correlations


def solve_reference_kts(descriptors, max_length, vmax):
    """Return the minimum objective, by dynamic programming over every number of change points."""
    n = len(descriptors)
    cost = {
        (a, b): np.square(descriptors[a:b] - descriptors[a:b].mean(axis=0)).sum()
        for b in range(n + 1)
        for a in range(max(b - max_length, 0), b)
    }
    min_costs, objectives = {0: 0.0}, []
    for change_count in range(n):
        options = [(b, min_costs[a] + value) for (a, b), value in cost.items() if a in min_costs]
        min_costs = dict(sorted(options, key=lambda option: -option[1]))
        objectives.append(min_costs.get(n, math.inf) + compute_penalty(change_count, n, vmax))
    return min(objectives), cost


def compute_penalty(change_count, n, vmax):
    return change_count and vmax * change_count / 2 * (math.log(n / change_count) + 1)


@settings(max_examples=150)
@given(
    st.integers(1, 40),
    st.integers(1, 40),
    st.sampled_from([0.05, 0.3, 1.0]),
    st.sampled_from([0, 0.1, 0.5]),
    st.integers(0, 999),
)
def test_kts_finds_the_usual_programmes_optimum(n, max_length, vmax, noise, seed):
    rng = np.random.default_rng(seed)
    centres, shots = rng.normal(size=(n, 3)), np.cumsum(rng.random(n) < 0.2).clip(0, n - 1)
    descriptors = centres[shots] + rng.normal(0, noise, (n, 3))
    descriptors /= np.linalg.norm(descriptors, axis=1, keepdims=True)
    best, cost = solve_reference_kts(descriptors, max_length, vmax)
    edges = kts.segment_sequence(descriptors, max_length, vmax)
    assert sum(cost[pair] for pair in itertools.pairwise(edges)) + compute_penalty(
        len(edges) - 2, n, vmax
    ) == pytest.approx(best, abs=1e-9)


def test_kts_handles_an_hour():
    rng = np.random.default_rng(0)
    descriptors = rng.normal(size=(600, 72)).repeat(12, axis=0) + rng.normal(0, 0.2, (7200, 72))
    assert kts.segment_sequence(
        descriptors / np.linalg.norm(descriptors, axis=1, keepdims=True), 120
    ) == list(range(0, 7201, 12))


@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(1, 12)), min_size=1, max_size=8),
    st.integers(0, 30),
)
def test_the_knapsack_is_exact(items, capacity):
    values, lengths = map(np.array, zip(*items, strict=True))
    subsets = (np.array(subset) for subset in itertools.product((0, 1), repeat=len(items)))
    selected = keyshots.solve_knapsack(values, lengths, capacity)
    assert (
        lengths[selected].sum()
        <= capacity
        >= lengths[keyshots.select_greedily(values, lengths, capacity)].sum()
    )
    assert values[selected].sum() == max(
        values @ subset for subset in subsets if lengths @ subset <= capacity
    )


@given(st.floats(0.1, 200), st.floats(0.01, 1), st.integers(0, 99))
def test_excerpts_fill_the_budget_in_order(duration, fraction, seed):
    rng, times = np.random.default_rng(seed), np.arange(0, duration, 0.5)
    keyframes, cuts = (
        [0.0, *np.sort(rng.uniform(0, duration, rng.integers(20)))] for _ in range(2)
    )
    pairs, gaps = np.arange(0, duration, 0.2), [(cut, cut) for cut in cuts]
    activity = np.convolve(rng.exponential(size=len(pairs)) ** 2, np.ones(5) / 9)[: len(pairs)]
    analysis = VideoAnalysis(
        times, rng.random((len(times), 4)), pairs, activity, keyframes, gaps, duration
    )
    selected = np.array(excerpts.select_excerpts(analysis, fraction * duration))
    assert np.diff([0, *selected.ravel(), duration]).min() > -1e-9
    assert np.diff(selected).min() > 0
    unspent = fraction * duration - np.diff(selected).sum()
    assert -1e-9 < unspent <= 1.25
    if unspent > 1e-9:  # then only complete shots are included, and another would be too short
        edges = np.array([*cuts, duration, *selected.ravel()])
        assert (np.abs(selected.reshape(-1, 1) - edges) < 1e-9).sum(axis=1).min() > 1


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 3)), min_size=2, max_size=30))
def test_rank_correlations_equal_scipy(items):
    scores, user = np.array(items, float).T
    expected = {}
    if np.ptp(scores) and np.ptp(user):
        expected = {
            "kendall": 100 * stats.kendalltau(scores, user)[0],
            "spearman": 100 * stats.spearmanr(scores, user)[0],
        }
    assert compute_correlations([(scores, user)]) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("rule", "expected"), [("best", 100), ("mean", 50)])
def test_two_annotators(rule, expected):
    frames = np.arange(100)
    users = np.array([frames < 15, (frames >= 50) & (frames < 65)], float)
    assert (
        Annotations(users, True, [0, 15, 50, 65, 100], rule).compute_f_score(users[0]) == expected
    )


@pytest.fixture(scope="module", params=["summe", "tvsum"])
def annotated(request, shared):
    videos = benchmarks.READERS[request.param](shared / "summarization")
    return request.param, [
        Annotations(v.scores(None), v.annotation_type == "ranges", v.boundaries, v.rule)
        for v in videos
    ]


def test_published_selections_and_f_scores(shared, annotated):
    name, videos = annotated
    reference = json.loads((shared / f"summarization/{name}/reference_scoring.json").read_text())
    assert len(videos) == len(reference) == {"summe": 25, "tvsum": 50}[name]
    for k, annotations in enumerate(videos, 1):
        expected = reference[f"video_{k}"]
        scores = np.repeat(expected["frame_scores_every_15"], 15)[: annotations.boundaries[-1]]
        assert (
            keyshots.select_segments(scores, annotations.boundaries)
            == expected["selected_segments"]
        )
        assert annotations.compute_f_score(scores) == pytest.approx(expected["fscore"], abs=1e-4)


@pytest.mark.slow
def test_known_human_and_random_metrics(annotated):
    name, videos = annotated
    human, random, kendall, spearman = {
        "summe": (54.33, 40.1, 21.15, 21.15),
        "tvsum": (53.84, 56.4, 17.74, 20.42),
    }[name]
    annotators, rng = (
        average_metrics([annotations.score_human_baseline() for annotations in videos]),
        np.random.default_rng(0),
    )
    assert annotators == pytest.approx(
        {"f_score": human, "kendall": kendall, "spearman": spearman}, abs=0.006
    )
    random_metrics = [
        annotations.score_random_baseline(500 if name == "summe" else 10, rng)
        for annotations in videos
    ]
    assert average_metrics(random_metrics)["f_score"] == pytest.approx(random, abs=0.6)
