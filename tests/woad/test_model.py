"""The networks against PyTorch, and the equalities: streamed = whole, packed = alone."""

import dataclasses

import flax.linen as nn
import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from video_jax.networks.dropout import Dropout
from video_jax.training.devices import create_mesh
from woad_jax import OnlineModel, config, export_step
from woad_jax.datasets.features import Features, wrap_array_stream
from woad_jax.datasets.records import FeatureSpec, Video
from woad_jax.models import cores, losses
from woad_jax.models.cores import Core
from woad_jax.models.tpg import BasNet
from woad_jax.models.two_stream import TwoStream
from woad_jax.models.woad import Woad
from woad_jax.run import Run
from woad_jax.scoring import inference
from woad_jax.training import packing


class Gru(Core):
    """A core whose state is neither the LSTM's, nor zero at first, nor all floats."""

    @nn.nowrap
    def initial_state(self, batch):
        return {"hidden": jnp.ones((batch, self.hidden_size)), "age": jnp.ones((batch, 1), int)}

    @nn.compact
    def __call__(self, state, inputs, reset):
        def step(cell, state, row, reset):
            initial = self.initial_state(row.shape[0])
            state = jax.tree.map(lambda a, b: jnp.where(reset[:, None], a, b), initial, state)
            hidden, _ = cell(state["hidden"], row + 1 / state["age"])
            return {"hidden": hidden, "age": state["age"] + 1}, hidden

        scan = nn.scan(
            step, variable_broadcast="params", split_rngs={"params": False}, in_axes=1, out_axes=1
        )
        return scan(nn.GRUCell(self.hidden_size), state, inputs, reset)


class GruRun(Run):
    @property
    def model(self):
        return super().model.clone(core=Gru)


class TwoStreamSpec(FeatureSpec):
    @property
    def stream_sizes(self):
        return {"motion": 2, "appearance": self.size - 2}


PRESETS = {
    "compact": config.compact(),
    "paper": config.paper(),
    "a core of one's own": config.compact(),
    "two streams": config.compact(),
    "basnet, no RNN, no pooling": config.paper(
        model={"proposals": "basnet", "core": "dense", "pool_steps": 0}
    ),
}


@pytest.fixture(scope="module", params=PRESETS)
def run(request):
    preset = PRESETS[request.param]
    run_class = GruRun if "core" in request.param else Run
    features = (TwoStreamSpec if request.param == "two streams" else FeatureSpec)(5)
    preset.model.update(trunk_size=8, hidden_size=6)
    run, rng = run_class(preset, ("a", "b", "c"), features, {}), np.random.default_rng(0)
    shapes = jax.eval_shape(run.model.initial_weights, jax.random.key(0))
    weights = jax.tree.map(lambda leaf: rng.normal(0, 0.5, leaf.shape).astype("f4"), shapes)
    return dataclasses.replace(run, weights=weights)


def to_videos(arrays):
    return [Video("", (), features=Features([wrap_array_stream(array, "")])) for array in arrays]


def make_arrays(*lengths):
    return [
        np.random.default_rng(length).normal(size=(length, 5)).astype("f4") for length in lengths
    ]


def score_online(run, arrays):
    inputs = run.model, run.weights, to_videos(arrays), create_mesh()
    pairs = zip(
        inference.compute_oar_scores(*inputs),
        inference.compute_online_tpg_scores(*inputs),
        strict=True,
    )
    return [np.concatenate([oar.to_rows(), tpg], axis=1) for oar, tpg in pairs]


def test_the_paper_model_has_the_published_size():
    shapes = jax.eval_shape(
        Woad(2048, 20, **config.paper().model).initial_weights, jax.random.key(0)
    )
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes["params"])) == 105_027_627


def test_streamed_equals_whole(run):
    (features,) = make_arrays(150)
    online, streamed = OnlineModel(run), []
    state = online.initial_state()
    for row in features:
        state, scores = online.step(state, row[None])
        streamed.append(scores[0])
    assert_allclose(streamed, score_online(run, [features])[0][:, :5], atol=1e-5)


def test_no_output_changes_when_later_input_does(run):
    (features,) = make_arrays(100)
    changed = np.concatenate([features[:70], -features[70:]])
    before, after = score_online(run, [features])[0], score_online(run, [changed])[0]
    assert_array_equal(before[:70], after[:70])
    assert not np.allclose(before[70], after[70])


def test_scores_do_not_depend_on_other_videos_in_the_batch(run):
    arrays = make_arrays(2040, 17, 2100, *range(1, 40))  # across lanes and chunks
    for array, batched in zip(arrays, score_online(run, arrays), strict=True):
        assert_allclose(batched, score_online(run, [array])[0], atol=1e-5)


def test_packed_training_rows_equal_each_video_alone(run):
    model, weights = run.model, run.weights
    if isinstance(model, TwoStream):  # its branches train one at a time
        model, weights = model.motion, {c: weights[c]["motion"] for c in ("params", "statistics")}

    @jax.jit
    def forward(features, layout):
        features = features[..., : model.num_features]
        _, scores, logits = model.apply(
            weights, features, layout.reset, layout.neighbours, layout.video, 5, False
        )
        flat = [leaf.reshape(len(scores.logits), -1) for leaf in (scores.logits, *logits[:2])]
        return jnp.concatenate(flat, axis=1)[layout.indices]

    def run_packed(arrays):
        layout = packing.build_layout(packing.pack_windows(map(len, arrays), 8, 8), (8, 8), (5, 19))
        features = np.full((64, 5), 99, np.float32)  # padding must not matter
        for indices, array in zip(layout.indices, arrays, strict=False):
            features[indices[: len(array)]] = array
        return forward(features.reshape(8, 8, 5), layout)

    arrays = make_arrays(19, 1, 10, 2, 8)
    for array, batched in zip(arrays, run_packed(arrays), strict=True):
        assert_allclose(batched[: len(array)], run_packed([array])[0, : len(array)], atol=1e-4)


@pytest.mark.parametrize("name", ["Lstm", "Gru"])
def test_a_core_and_its_gradients_equal_pytorch(torch, name):
    rng, core = np.random.default_rng(0), getattr(cores, name)(4)
    reset, mix = rng.random((3, 9)) < 0.25, rng.normal(size=(3, 9, 4)).astype("f4")
    shapes = core.initial_state(3), np.zeros((3, 9, 5))
    shapes = jax.eval_shape(core.init, jax.random.key(0), *shapes, reset)["params"], *shapes
    arguments = jax.tree.map(lambda leaf: rng.normal(0, 0.5, leaf.shape).astype("f4"), shapes)

    def compute_loss(params, state, inputs):
        state, hidden = core.apply({"params": params}, state, inputs, reset)
        return (hidden * mix).sum() + jax.tree.leaves(state)[-1].sum()

    value, gradients = jax.jit(jax.value_and_grad(compute_loss, (0, 1, 2)))(*arguments)
    p, state, inputs = leaves = jax.tree.map(
        lambda leaf: torch.tensor(leaf, requires_grad=True), arguments
    )
    weights = p["input_kernel"].T, p["hidden_kernel"].T, p["input_bias"], p["hidden_bias"]
    state, total = jax.tree.leaves(state), 0
    for step in range(9):
        state = [leaf * torch.tensor(~reset[:, step, None]) for leaf in state]
        if name == "Lstm":
            hidden, _ = state = torch.lstm_cell(inputs[:, step], state, *weights)
        else:
            state = [torch.gru_cell(inputs[:, step], state[0], *weights)]
            hidden = state[0].relu()
        total = total + (hidden * torch.tensor(mix[:, step])).sum()
    (total := total + state[-1].sum()).backward()
    assert_allclose(value, total.item(), atol=1e-5)
    jax.tree.map(
        lambda actual, leaf: assert_allclose(actual, leaf.grad, atol=1e-5), gradients, leaves
    )


@pytest.mark.parametrize("core", [cores.Lstm(4), cores.Gru(4)])
def test_a_core_takes_weights_and_inputs_in_bfloat16(core):
    inputs, reset = jnp.ones((2, 3, 5), jnp.bfloat16), np.zeros((2, 3), bool)
    arguments = core.initial_state(2), inputs, reset
    weights = jax.eval_shape(core.init, jax.random.key(0), *arguments)
    weights = jax.tree.map(lambda leaf: jnp.ones(leaf.shape, jnp.bfloat16), weights)
    gradients = jax.eval_shape(jax.grad(lambda w: core.apply(w, *arguments)[1].sum()), weights)
    assert jax.tree.map(np.shape, gradients) == jax.tree.map(np.shape, weights)


def test_basnet_and_its_loss_equal_pytorch(torch):
    functional, (steps,) = torch.nn.functional, make_arrays(26)
    neighbours = packing.build_layout(
        packing.pack_windows([26], 26, 1), (1, 26), (1, 26)
    ).neighbours
    scores, weights = BasNet(3, None).init_with_output(jax.random.key(0), steps, neighbours, False)
    p = jax.tree.map(lambda leaf: torch.tensor(np.array(leaf)), weights["params"])

    def classify(x):
        for name in ("convolution_0", "convolution_1"):
            kernel = p[name]["kernel"].reshape(3, 5, 5).permute(2, 1, 0)
            x = functional.leaky_relu(functional.conv1d(x.T, kernel, p[name]["bias"], padding=1)).T
        return x @ p["classifier"]["kernel"]

    x = torch.tensor(steps)
    hidden = functional.leaky_relu(x @ p["filter_0"]["kernel"] + p["filter_0"]["bias"])
    suppressed = classify(
        x * torch.sigmoid(hidden @ p["filter_1"]["kernel"] + p["filter_1"]["bias"])
    )
    for actual, reference, background in [
        (scores.logits, suppressed, False),
        (scores.unsuppressed, classify(x), True),
    ]:
        assert_allclose(actual, reference, atol=1e-5)
        target = torch.tensor([float(background), 1, 0, 1])
        expected = functional.binary_cross_entropy(
            reference.topk(3, 0)[0].mean(0).softmax(0), target / target.sum()
        )
        value = losses.compute_suppression_loss(
            actual[None], np.ones((1, 26), bool), np.array([[1.0, 0, 1]]), background
        )
        assert_allclose(value, expected, atol=1e-5)


def test_dropout_keeps_the_mean_and_is_off_outside_training():
    ones = jnp.ones((400, 301))
    dropped = Dropout(0.7).apply({}, ones, True, rngs={"dropout": jax.random.key(0)})
    assert np.mean(dropped == 0) == pytest.approx(0.7, abs=0.01)
    assert np.mean(dropped) == pytest.approx(1, abs=0.02)
    assert_array_equal(Dropout(0.7).apply({}, ones, False), ones)


def test_the_exported_step_begins_from_zeros_with_any_core(run, tmp_path):
    export_step(run, tmp_path / "step.jaxexport")
    exported = jax.export.deserialize(bytearray((tmp_path / "step.jaxexport").read_bytes()))
    (features,) = make_arrays(3)
    state = np.zeros((1, exported.in_avals[0].shape[1]), np.float32)
    for row, expected in zip(features, score_online(run, [features])[0], strict=True):
        state, scores = exported.call(state, row[None])
        assert_allclose(scores[0], expected[:5], atol=1e-5)
