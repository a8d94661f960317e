"""A config describes the model and the method that train, and every field in it is read."""

import jax
import numpy as np
import pytest
from ml_collections import ConfigDict

import woad_jax
from tests import helpers
from video_jax.config_files import list_shipped_configs
from video_jax.config_schema import flatten
from video_jax.features.recipe import Recipe
from video_jax.features.spec import MOTION_SIZE
from video_jax.training import run_directory
from video_jax.training.settings import LOOP_FIELDS
from video_jax.training.table_rows import list_sweep_rows
from video_jax.training.tables import Experiments
from woad_jax import Dataset, Extensions, InputError, Video, load_config
from woad_jax.config import SCHEMA, check, compact, paper
from woad_jax.datasets.checks import check_features
from woad_jax.methods.woad import WoadMethod
from woad_jax.training import experiment

SHIPPED = [name for name in list_shipped_configs() if not name.startswith("okfem")]
CORE_PARAMETERS = {"lstm": "hidden_kernel", "convolutions": "convolution_1", "dense": "dense_0"}


def generate_dataset(size, encoder=None):
    features = np.random.default_rng(0).normal(size=(4, 30, size)).astype("f4")
    videos = [Video.of(str(i), features[i], [], [(i % 2, 1, 3)], 5) for i in range(4)]
    return Dataset(("a", "b"), tuple(videos), (), encoder)


def get_trained_shapes(config, dataset):
    trainer = helpers.create_method(config, dataset).create_trainer()
    return jax.tree.map(np.shape, trainer.get_state_shapes().final_weights)


@pytest.mark.parametrize("name", SHIPPED)
def test_the_stored_config_builds_the_model_that_trains(name):
    config, dataset = load_config(name, {"supervision.segment_share": 1}), generate_dataset(8)
    stored = SCHEMA.restore(config.to_dict())
    model = woad_jax.new_model(stored, 8, 2)
    assert stored == config and model == helpers.create_method(config, dataset).model
    assert {field: getattr(model, field) for field in stored.model} == dict(stored.model)
    shapes = jax.eval_shape(model.initial_weights, jax.random.key(0))
    assert jax.tree.map(np.shape, shapes) == get_trained_shapes(config, dataset)


@pytest.mark.parametrize("method", ["joint", "staged"])
@pytest.mark.parametrize(
    ("model_core", "motion_core"), [("lstm", "dense"), ("convolutions", "lstm")]
)
def test_each_branch_has_the_core_that_its_field_names(method, model_core, motion_core):
    overrides = {"train.method": method, "model.core": model_core, "motion.core": motion_core}
    config = load_config("folder", overrides)
    params = get_trained_shapes(config, generate_dataset(MOTION_SIZE + 8, Recipe()))["params"]
    for branch, core in {"appearance": model_core, "motion": motion_core}.items():
        names = params[branch]["recognizer"]
        assert [c for c, name in CORE_PARAMETERS.items() if name in names] == [core]


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("folder", {"train.batch_videos": 64}, "train.method=staged.*to joint or miniroad"),
        ("folder", {"model.blend": False}, "model.blend: is not read with config.train.method"),
        ("thumos", {"motion.core": "gru"}, "motion.branch=False.*motion.branch to True"),
        ("thumos", {"train.method": "staged", "mining.every": 5}, "mining.every: is not read"),
        ("thumos_miniroad", {"train.average": 0.9}, "train.method to joint or staged"),
        ("folder", {"model.head": "softmax"}, "must be sigmoid with config.train.method=staged"),
        ("folder", {"train.joint": True}, "Set config.train.method to joint or staged"),
        ("thumos", {"model.recurrent": False}, "set config.model.core to dense"),
        ("thumos", {"train.steps": 1.5}, "expected int"),
    ],
)
def test_an_unread_or_contradictory_field_is_refused(name, overrides, message):
    with pytest.raises(InputError, match=message):
        load_config(name, overrides)


def test_a_method_set_as_an_attribute_is_checked_too():
    config = compact(mining={"every": 7})
    config.train.method = "miniroad"
    with pytest.raises(InputError, match=r"mining\.every: is not read"):
        check(config)


def test_another_method_brings_its_fields_and_keeps_a_chosen_core():
    assert load_config("folder", {"train.method": "joint"}) == load_config("demo", {
        "data.layout": "folder", "eval.folds": 2,
    })  # fmt: skip
    assert check(compact(model={"core": "gru"}), {"train.method": "staged"}).model.core == "gru"


@pytest.mark.parametrize(
    ("size", "encoder", "field", "other"),
    [(8, None, "motion.core", "model.core"), (MOTION_SIZE, Recipe(), "model.core", "motion.core")],
)
def test_a_field_of_an_absent_branch_is_refused(tmp_path, size, encoder, field, other):
    config, dataset = load_config("folder", {field: "lstm"}), generate_dataset(size, encoder)
    with pytest.raises(InputError, match=f"{field}: is not read.*Set config.{other}"):
        woad_jax.train_and_evaluate(config, tmp_path / "run", dataset=dataset)
    assert not (tmp_path / "run").exists()


def test_a_mining_extension_needs_joint_training(tmp_path):
    with pytest.raises(InputError, match=r"Extensions\.mine.*train\.method to joint"):
        woad_jax.train_and_evaluate(
            load_config("folder"), tmp_path, extensions=Extensions(mine=min)
        )


def test_the_rows_of_a_sweep_differ_only_in_their_field():
    def plan_jobs(name, varied):
        return Experiments.plan(
            experiment.METHOD, list_sweep_rows(name, [varied], []), [0], "runs", {}
        ).jobs

    gru, lstm = (flatten(job.config) for job in plan_jobs("folder", "model.core=gru,lstm"))
    assert gru.items() ^ lstm.items() == {("model.core", "gru"), ("model.core", "lstm")}
    with pytest.raises(InputError, match="is not read"):
        plan_jobs("folder", "train.batch_videos=32,64")


@pytest.mark.parametrize("method", ["joint", "staged", "miniroad"])
def test_a_method_reads_each_of_its_fields(monkeypatch, tmp_path, method):
    has_branch = method != "miniroad"
    config = compact(train={"method": method}, motion={"branch": has_branch})
    dataset, visited = generate_dataset(MOTION_SIZE + 8, Recipe()), set()
    sections = {
        id(config[name]): name
        for name in ("train", "motion", "mining", "supervision")
        if name in config
    }
    expected = {name for name in flatten(config) if name.partition(".")[0] in sections.values()}

    def record_access(section, key, get_item=ConfigDict.__getitem__):
        visited.add(f"{sections.get(id(section))}.{key}")
        return get_item(section, key)

    monkeypatch.setattr(ConfigDict, "__getitem__", record_access)
    trainer = helpers.create_method(config, dataset).create_trainer()
    trainer.label_source.get_round(0)
    jax.eval_shape(
        trainer.apply_step, trainer.get_state_shapes(), helpers.gather_first_batch(trainer)
    )
    read_elsewhere = {*LOOP_FIELDS, "train.steps"}
    assert expected - visited <= read_elsewhere


def test_the_paper_preset_trains_by_the_paper_module_alone():
    config = paper(model={"trunk_size": 8, "hidden_size": 4}, supervision={"segment_share": 1.0})
    dataset = generate_dataset(8)
    extended = helpers.create_method(config, dataset)
    states = []
    for method in extended, WoadMethod(config, dataset, check_features(dataset), extended.mesh):
        trainer = method.create_trainer()
        states.append(
            trainer.compile_step()(trainer.create_state(), helpers.gather_first_batch(trainer))
        )
    helpers.assert_same_weights(*states)


@pytest.mark.parametrize(
    ("core", "message"), [({"core": "other"}, "must be one of"), ({}, "KeyError")]
)
def test_a_damaged_stored_config_names_its_file(tmp_path, core, message):
    metadata = run_directory.create_metadata(SCHEMA, compact(), {})
    del metadata["config"]["model"]["core"]
    metadata["config"]["model"] |= core
    run_directory.write_metadata(tmp_path, metadata)
    with pytest.raises(InputError, match=rf"run\.json: .*{message}"):
        woad_jax.load_run(tmp_path)


def test_the_cluster_is_joined_before_a_custom_core_runs(monkeypatch, tmp_path):
    calls = []
    monkeypatch.setattr(experiment.devices, "join_cluster", lambda: calls.append("join"))
    monkeypatch.setattr(experiment, "check_causality", lambda *_: calls.append("run core"))
    config, extensions = compact(data={"root": tmp_path}), Extensions(core=woad_jax.Core)
    with pytest.raises(InputError, match=r"labels\.csv"):
        woad_jax.train_and_evaluate(config, tmp_path / "run", extensions=extensions)
    assert calls == ["join", "run core"]
