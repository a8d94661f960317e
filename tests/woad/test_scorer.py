"""A detector over a hand-written `Scorer`, and the batched state that it keeps on the device."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import helpers
from woad_jax import Detector, Event, InputError, OnlineModel, Recipe, detect_events
from woad_jax.live.step import StatePool


class Accumulator:
    """Scores a weighted sum of all the features so far. Its initial state is not zero."""

    class_names = ("up",)
    num_features = 1

    def __init__(self):
        self.weights = {"gain": np.float32(2)}

    def initial_state(self, streams):
        return {"total": jnp.full((streams, 1), -1.0), "steps": jnp.zeros((streams, 1), int)}

    def step(self, weights, state, features):
        total, steps = state["total"] + weights["gain"] * features, state["steps"] + 1
        return {"total": total, "steps": steps}, jnp.hstack([1 - total, total, steps])


def test_a_scorer_gives_events_from_files(tmp_path):
    np.save(path := tmp_path / "a.npy", np.float32([[0.5], [0.5], [0], [-0.5], [0]]))
    detector = Detector(Accumulator(), steps_per_second=1)
    assert detector.thresholds == {"up": 0.5}
    assert list(detect_events(detector, [path], report=tmp_path / "a.html")) == [
        Event(str(path), "start", 2, "up", 1),
        Event(str(path), "end", 4, "up", 1, start=2),
    ]


def test_a_scorer_reads_video_through_a_recipe(clip):
    class Constant(Accumulator):
        num_features = 259  # of optical flow

        def step(self, weights, state, features):
            return state, jnp.ones((len(features), 3))

    events = detect_events(Detector(Constant(), recipe=Recipe(weights="")), [clip])
    assert [(event.event, round(event.time, 1)) for event in events] == [("start", 0.2), ("end", 6)]


@pytest.fixture(scope="module")
def detectors():
    """One for each range of source counts, since a pool's capacity only grows."""
    return {count: Detector(Accumulator(), steps_per_second=1) for count in (1, 3, 8, 70)}


@pytest.mark.parametrize("source_count", [1, 3, 8, 70])
@given(data=st.data())
def test_each_source_keeps_its_own_state(detectors, source_count, data):
    detector, names = detectors[source_count], [str(index) for index in range(source_count)]
    expected = {}
    for _ in range(6):
        order = data.draw(st.permutations(names))
        sources = order[: data.draw(st.sampled_from([1, source_count // 2 + 1, source_count]))]
        features = np.float32([[int(source) + 1] for source in sources])
        for source, (value,) in zip(sources, features, strict=True):
            total, steps = expected.get(source, (-1, 0))
            expected[source] = total + 2 * value, steps + 1
        scores = detector.step(sources, features).scores
        assert [tuple(row[1:]) for row in scores] == [expected[source] for source in sources]
        source = data.draw(st.sampled_from(names))
        data.draw(st.sampled_from([detector.flush, detector.interrupt]))(source)
        expected.pop(source, None)
    for source in names:
        detector.flush(source)


def test_warming_up_changes_no_state_and_compiles_every_step():
    detector, names = Detector(Accumulator(), steps_per_second=1), list("abcdefghij")
    detector.push(np.ones(1), "a")
    detector.warm_up(len(names))
    with helpers.count_compilations() as compilations:
        for count in (1, 3, 10, 2):
            detector.push_many(names[:count], np.ones((count, 1)))
        detector.flush("b")
    assert not compilations and detector.scores("a")[1:].tolist() == [9, 5]


def test_a_pool_updates_its_state_in_place_and_a_model_does_not():
    pool, features = StatePool(Accumulator()), np.ones((1, 1), np.float32)
    index = pool.acquire_row()
    before = jax.tree.leaves(pool._state)
    pool.step([index], features)
    assert all(leaf.is_deleted() for leaf in before)
    model = OnlineModel(Accumulator())
    state = model.initial_state()
    assert [model.step(state, features)[1].tolist() for _ in range(2)] == [[[0, 1, 1]]] * 2


def test_bad_scorers_and_options_are_rejected():
    class TwoClasses(Accumulator):
        class_names = "up", "down"

    with pytest.raises(InputError, match=r"scores of shape \(1, 4\).*got \(1, 3\)"):
        Detector(TwoClasses(), steps_per_second=1).push(np.ones(1))
    with pytest.raises(InputError, match="each of the 2 streams"):
        (model := OnlineModel(Accumulator())).step(model.initial_state(1), np.ones((2, 1)))
    with pytest.raises(InputError, match="NaN or infinity"):
        Detector(Accumulator(), steps_per_second=1).push(np.array([np.inf]))
    with pytest.raises(InputError, match="needs a trained run"):
        Detector(Accumulator(), steps_per_second=1, false_alarms_per_hour=1)
    with pytest.raises(InputError, match="steps-per-second"):
        Detector(Accumulator())
