"""Several devices or processes equal one, for each of the trainers."""

import contextlib
import functools
import json
import os
import socket
import subprocess
import sys
import time
import types

import jax
import jax.export
import numpy as np
import pytest

import okfem_jax
import woad_jax
from tests import helpers
from video_jax.networks import matmul
from video_jax.training import checkpoints, devices
from video_jax.training.metric_log import read_metrics
from woad_jax.live.step import flat_step, get_flat_state_size
from woad_jax.scoring.scorer import select_device

pytestmark = pytest.mark.integration

ON_CPU = {"JAX_PLATFORMS": "cpu"}


@pytest.fixture(
    scope="module",
    params=[
        "woad",
        "staged",
        pytest.param("module", marks=pytest.mark.slow),
        pytest.param("recognizer", marks=pytest.mark.slow),
    ],
)
def job(request, feature_folder, tmp_path_factory):
    """A package, its config and overrides, and a finished run on one device. Batches are of 10."""
    directory = tmp_path_factory.mktemp("devices")
    package, name, overrides = {
        "woad": (woad_jax, "thumos", {**helpers.SMALL, "data.root": feature_folder, "data.layout": "folder", "train.steps": 25, "train.batch_steps": 1024, "train.learning_rate": 1e-3, "model.paper_init": False}),
        "staged": (woad_jax, "folder", {**helpers.STAGED, "data.root": feature_folder, "train.steps": 25, "train.batch_steps": 320}),
        "module": (okfem_jax, "okfem_demo", {"train.steps": 3, "train.batch_size": 10, "train.optimizer": "momentum"}),
        "recognizer": (okfem_jax, "okfem_hmdb51", {
            "data.root": directory, "data.layout": "folder", "model.backbone": "resnet18", "model.plugin": False, "frames.most": 2,
            "frames.width": 32, "frames.height": 32, "train.steps": 3, "train.batch_size": 10,
        }),
    }[request.param]  # fmt: skip
    helpers.write_clip_folder(directory, 5)
    overrides |= {"train.log_every": 1, "train.precision": "float32"}
    package.train_and_evaluate(package.load_config(name, overrides), directory / "one")
    return package, name, overrides, directory / "one"


def launch_job(job, workdir, env, **extra):
    package, name, overrides, _ = job
    arguments = f"--config={name}", f"--workdir={workdir}", *helpers.format_flags(overrides | extra)
    return helpers.start_process(f"{package.__name__}.main", *arguments, env=ON_CPU | env)


def launch_two_processes(job, workdir, **extra):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return [
        launch_job(job, workdir, {"WOAD_DISTRIBUTED": f"127.0.0.1:{port},2,{index}"}, **extra)
        for index in range(2)
    ]


def assert_same_run(workdir, reference):
    losses = (
        [row["loss"] for row in read_metrics(directory)] for directory in (workdir, reference)
    )
    np.testing.assert_allclose(*losses, rtol=1e-3)
    weights = (checkpoints.restore_tree(directory, "weights") for directory in (workdir, reference))
    jax.tree.map(
        lambda actual, expected: np.testing.assert_allclose(actual, expected, atol=2e-4, rtol=1e-3),
        *weights,
    )
    actual, expected = (
        json.loads((directory / "results.json").read_text()) for directory in (workdir, reference)
    )
    key = "f_ap" if "f_ap" in actual else "accuracy"
    assert actual[key] == pytest.approx(expected[key], abs=0.5)


def test_eight_devices_equal_one(job, tmp_path):
    helpers.wait_for_exit(launch_job(job, tmp_path, {"JAX_NUM_CPU_DEVICES": "8"}))
    assert_same_run(tmp_path, job[-1])


def test_two_processes_equal_one(job, tmp_path):
    for process in launch_two_processes(job, tmp_path):
        helpers.wait_for_exit(process)
    assert_same_run(tmp_path, job[-1])


@pytest.mark.slow
def test_a_run_killed_on_two_processes_resumes_on_one(job, tmp_path):
    package, name, overrides, _ = job
    processes = launch_two_processes(
        job, tmp_path / "killed", **{"train.steps": 9999, "train.checkpoint_every": 2}
    )
    helpers.wait_until(
        lambda: checkpoints.find_latest_iteration(tmp_path / "killed"), processes[0], timeout=300
    )
    for process in processes:
        process.kill()
        process.communicate()
    config = package.load_config(
        name,
        overrides | {"train.steps": checkpoints.find_latest_iteration(tmp_path / "killed") + 2},
    )
    for directory in ("killed", "whole"):
        package.train_and_evaluate(config, tmp_path / directory)
    assert_same_run(tmp_path / "killed", tmp_path / "whole")


@pytest.mark.parametrize(
    "name",
    ["thumos", "folder", "thumos_compact", "thumos_plus", "okfem_compact", "okfem_summe_augmented"],
)
def test_training_steps_lower_for_cuda_and_tpu(name):
    if name.startswith("okfem"):
        from okfem_jax.datasets.examples import Example
        from okfem_jax.training.step import create_module_trainer

        config = okfem_jax.load_config(name, {"train.start_from": ""})
        example = Example(
            np.zeros((2, config.module.height, config.module.width, 3), "u1"),
            np.zeros((1, 3), "i4"),
        )
        trainer = create_module_trainer(config, lambda rng: example, 1)
    else:
        from woad_jax.datasets import generated

        config, dataset = woad_jax.load_config(name), generated.generate_dataset()
        trainer = helpers.create_method(config, dataset).create_trainer()
    step, state = trainer.apply_step, trainer.get_state_shapes()
    batch = helpers.gather_first_batch(trainer)
    shapes = jax.eval_shape(lambda *inputs: inputs, state, batch)
    for platform, precision in [("cuda", "bfloat16"), ("tpu", "bfloat16"), ("cuda", "float32")]:
        with devices.use_precision(precision):
            exported = jax.export.export(jax.jit(step), platforms=[platform])(*shapes)
        lines = exported.mlir_module().splitlines()
        products = [line for line in lines if "stablehlo.dot_general" in line]
        convolutions = [line for line in lines if "stablehlo.convolution" in line]
        assert products or convolutions
        assert all(("bf16" in line) == (precision == "bfloat16") for line in products)
        assert not any("bf16" in line for line in convolutions)
        new_state, _ = jax.tree.unflatten(exported.out_tree, exported.out_avals)
        assert jax.tree.map(np.shape, new_state) == jax.tree.map(np.shape, state)


@pytest.mark.parametrize(
    ("platform", "capability", "choice", "expected"),
    [
        ("cpu", "", "auto", "default"),
        ("gpu", "7.5", "auto", "highest"),
        ("gpu", "7.5", "bfloat16", "highest"),
        ("gpu", "8.0", "auto", "BF16_BF16_F32"),
        ("gpu", "12.0", "auto", "BF16_BF16_F32"),
        ("gpu", "9.0", "float32", "highest"),
        ("tpu", "", "auto", "BF16_BF16_F32"),
    ],
)
def test_precision_follows_the_device(platform, capability, choice, expected):
    device = types.SimpleNamespace(platform=platform, compute_capability=capability, device_kind="")
    with devices.use_precision(choice, device):
        assert jax.config.jax_default_matmul_precision == expected


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the choice is between CPU libraries")
@pytest.mark.parametrize(
    ("missing", "option", "by_eigen"),
    [(["X86_V4"], {}, True), (["AVX512_SPR"], {}, False), (["X86_V4"], {"withdrawn": ""}, False)],
)
def test_products_go_to_eigen_without_avx512_if_jax_has_the_option(
    monkeypatch, missing, option, by_eigen
):
    monkeypatch.setattr(np, "show_config", lambda mode: {"SIMD Extensions": {"not found": missing}})
    monkeypatch.setattr(matmul, "_BY_EIGEN", matmul._BY_EIGEN | option)
    monkeypatch.setattr(matmul, "_get_compiler_options", matmul._get_compiler_options.__wrapped__)
    square = np.random.default_rng(0).random((256, 256), np.float32)
    program = matmul.jit_matmul_function(lambda values: values @ values).lower(square).compile()
    assert ("__ynn" not in program.as_text()) == by_eigen
    np.testing.assert_allclose(program(square), square @ square, rtol=1e-5)


def list_precisions(text):
    """The precision of each product in a lowered program."""
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert products and "bf16" not in text
    return ["highest" if "HIGHEST" in line else "default" for line in products]


def test_scoring_and_streaming_are_in_float32_whatever_training_uses(feature_run):
    model = woad_jax.OnlineModel(feature_run)
    state = np.zeros((1, get_flat_state_size(model.run.model)), np.float32)
    inputs = state, np.zeros((1, model.num_features), np.float32)
    with devices.use_precision("bfloat16"):
        for platform in (None, "gpu", "tpu"):
            step = functools.partial(flat_step, model.run.model, platform=platform)
            lowered = jax.jit(step).lower(model.run.weights, *inputs)
            assert set(list_precisions(lowered.as_text())) == {"highest"}


def test_a_cpu_uses_the_default_precision(feature_run, tmp_path):
    model = woad_jax.OnlineModel(feature_run)
    row = np.zeros((1, model.num_features), np.float32)
    on_cpu = list_precisions(model._step.lower(model._leaves, model.initial_state(), row).as_text())
    assert set(on_cpu) == {"default"}
    woad_jax.export_step(feature_run, tmp_path / "step")
    exported = jax.export.deserialize(bytearray((tmp_path / "step").read_bytes()))
    portable = list_precisions(exported.mlir_module())
    assert portable.count("default") == len(on_cpu) <= portable.count("highest")


@pytest.mark.parametrize(
    ("num_weights", "backends", "expected"),
    [(300_000, ["gpu", "cpu"], "cpu"), (10**8, ["gpu", "cpu"], "gpu"), (300_000, ["gpu"], "gpu")],
)
def test_a_small_model_streams_on_the_cpu(monkeypatch, num_weights, backends, expected):
    def list_devices(backend="gpu"):
        if backend not in backends:
            raise RuntimeError(f"Unknown backend {backend}")
        return [backend]

    monkeypatch.setattr(jax, "local_devices", list_devices)
    assert select_device([np.broadcast_to(0, num_weights)]) == expected


def test_a_bucket_is_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(woad_jax.InputError, match="gs:// is not supported"):
        woad_jax.train_and_evaluate(woad_jax.load_config("thumos"), "gs://bucket/run")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_process_waits_for_one_that_is_late():
    script = """import os, time, jax
from video_jax.training import devices
devices.join_cluster()
time.sleep(50 * jax.process_index())
devices.wait_for_all("late")
from jax.experimental import multihost_utils
print(multihost_utils.process_allgather(jax.process_index()))"""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environments = (os.environ | {"WOAD_DISTRIBUTED": f"{address},2,{n}"} for n in range(2))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = [
        subprocess.Popen([sys.executable, "-c", script], env=env, **pipes) for env in environments
    ]
    assert all("[0 1]" in helpers.wait_for_exit(process)[0] for process in processes)


def test_the_profiler_switch_writes_a_trace(feature_folder, tmp_path):
    woad_jax.train_and_evaluate(
        helpers.make_joint_config(feature_folder, {"train.steps": 2, "train.profile": True}),
        tmp_path,
    )
    assert list(tmp_path.glob("profile/**/*.xplane.pb"))


def test_sigterm_ends_a_process_that_waits_for_another():
    script = """import time, jax
from video_jax import interrupts
from video_jax.training import devices
with interrupts.exit_on_interrupt():
    devices.join_cluster()
    print(jax.process_index(), flush=True)
    time.sleep(600) if jax.process_index() else devices.wait_for_all("extraction")"""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environments = (
        os.environ | ON_CPU | {"WOAD_DISTRIBUTED": f"{address},2,{n}"} for n in range(2)
    )
    with contextlib.ExitStack() as stack:
        processes = []
        for env in environments:
            processes.append(
                subprocess.Popen([sys.executable, "-c", script], env=env, stdout=subprocess.PIPE)
            )
            stack.callback(processes[-1].kill)
        assert [int(process.stdout.readline()) for process in processes] == [0, 1]
        time.sleep(2)  # for the first to reach the barrier
        for process in processes:
            process.terminate()
        assert [process.wait(20) for process in processes] == [130, 130]
