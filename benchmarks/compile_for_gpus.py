"""Compile each shipped config's jitted steps, at full size, for a T4 and an A100. It needs no GPU.

    pip install --no-deps --target=XLA jax-cuda12-plugin==V jax-cuda12-pjrt==V \
        nvidia-cuda-nvcc-cu12 nvidia-cuda-runtime-cu12     # V is jaxlib's version; 600 MB
    PYTHONPATH=XLA python benchmarks/compile_for_gpus.py [CONFIG...] [--training] [--dump=FOLDER]

XLA's GPU compiler is given a description of the GPU. That finds unsupported operations and
gives the memory of each step, but runs and times nothing. Configs that share a step compile it
once. The exit status is 1 if a step fails, or needs more memory than JAX may allocate on it.
"""

import argparse
import contextlib
import functools
import hashlib
import json
import os
import sys
from pathlib import Path

# Tuning and the library sort would both ask a real device.
os.environ["XLA_FLAGS"] = "--xla_gpu_autotune_level=0 --xla_gpu_enable_cub_radix_sort=false"
os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import numpy as np
from jax.experimental import topologies

from okfem_jax import stream
from okfem_jax.datasets import rendered
from okfem_jax.datasets.examples import Example
from okfem_jax.extraction import keyframer
from okfem_jax.models.module import KeyframeModule
from okfem_jax.recognition.networks import ClipNetwork, Keyframes
from okfem_jax.recognition.step import create_recognition_trainer
from okfem_jax.training.step import create_module_trainer
from video_jax import config_files
from video_jax.features import backbones
from video_jax.features.extractors.flow import FlowExtractor
from video_jax.features.recipe import Recipe
from video_jax.features.spec import MAX_BATCH_SIZE, MOTION_SIZE
from video_jax.motion.descriptors import FRAME_SIZE, MAP_SHAPE, describe_motion
from video_jax.networks import i3d
from video_jax.training import devices
from video_jax.training.examples import ExampleSampler
from woad_jax.datasets.checks import FeatureStats
from woad_jax.datasets.features import Features, wrap_array_stream
from woad_jax.datasets.records import Dataset, Segment, Video
from woad_jax.live.step import flat_step
from woad_jax.models import woad
from woad_jax.training.experiment import METHODS

GPUS = {  # compute capability, multiprocessors, bytes of shared memory, usable GiB
    "T4": ((7, 5), 40, 65_536, 15),
    "A100": ((8, 0), 108, 166_912, 40),
}
JAX_MEMORY_FRACTION = 0.75
# Features a step and classes, by the start of a config's name. The first match counts.
SIZES = {
    "activitynet12": (2048, 100),
    "activitynet13": (500, 200),
    "thumos_lstr": (3072, 20),
    "thumos_miniroad": (3072, 20),
    "thumos": (2048, 20),
    "tvseries": (3072, 30),
    "folder_i3d": (2048, 20),
    "folder_motion": (MOTION_SIZE, 20),
    "folder": (MOTION_SIZE + 768, 20),
    "demo": (32, 4),
}
CLIP_CLASSES, WORD_SIZE, POOLED_SIZE = 400, 384, 3 * (768 + MOTION_SIZE)


def create_topology_device(name):
    (major, minor), cores, shared, memory_gib = GPUS[name]
    fields = {
        "cuda_compute_capability": f"{{ major: {major} minor: {minor} }}",
        "core_count": cores,
        "device_memory_size": memory_gib << 30,
        "shared_memory_per_block": 49_152,
        "shared_memory_per_block_optin": shared,
        "shared_memory_per_core": shared,
        "threads_per_warp": 32,
        "threads_per_block_limit": 1024,
        "block_dim_limit_x": 2**31 - 1,
        "block_dim_limit_y": 65_535,
        "block_dim_limit_z": 65_535,
        "registers_per_core_limit": 65_536,
        "registers_per_block_limit": 65_536,
        # The rest are a T4's, and steer only the compiler's estimates of cost.
        "threads_per_core_limit": 1024,
        "fpus_per_core": 64,
        "memory_bandwidth": 320 * 10**9,
        "l2_cache_size": 4 << 20,
        "clock_rate_ghz": 1.5,
    }
    info = " ".join(f"{field}: {value}" for field, value in fields.items())
    target = (
        f'gpu_device_info {{ {info} }} platform_name: "CUDA" device_description_str: "{name}"'
        " dnn_version_info { major: 9 minor: 8 } runtime_version { major: 12 minor: 9 }"
    )
    topology = topologies.get_topology_desc(platform="cuda", target_config=target, topology="1x1x1")
    return topology.devices[0]


def make_shape(*sizes, dtype=np.float32):
    return jax.ShapeDtypeStruct(sizes, dtype)


def generate_woad_steps(name, config):
    """Yield each step's name, function and arguments, on videos as long as training takes."""
    size, classes = next(sizes for start, sizes in SIZES.items() if name.startswith(start))
    recipe = Recipe(**config.encoder) if name.startswith("folder") else None
    noise = np.random.default_rng(0).random((config.train.get("max_steps", 750), size), np.float32)
    features, videos = Features([wrap_array_stream(noise, "")]), []
    for index in range(4):
        segments = (Segment(tag := index % 2, 1, 9),)
        videos.append(Video(str(index), (tag,), segments, None, 5.0, features=features))
    dataset = Dataset(tuple(map(str, range(classes))), tuple(videos), (), recipe)
    config.supervision.segment_share = 1.0
    stats = FeatureStats(noise[0], noise[1], [])
    method = METHODS[config.train.method](config, dataset, stats, devices.create_mesh())
    weights, _ = yield from generate_gradient_steps(method.create_trainer())
    model = method.model
    lanes = model.initial_state(32), make_shape(32, 64, size), make_shape(32, 64, dtype=bool)
    yield "score", functools.partial(woad.step, model), (weights, *lanes)
    steps = make_shape(2048, size), make_shape(2048, 2, dtype=np.int32)
    yield "mine", functools.partial(model.apply, method="propose"), (weights, *steps)
    width = 1 + sum(leaf.size for leaf in jax.tree.leaves(model.initial_state(1)))
    for streams in (1, 64):
        rows = make_shape(streams, width), make_shape(streams, size)
        yield f"detect {streams}", functools.partial(flat_step, model), (weights, *rows)
    if recipe:
        yield from generate_encoder_steps(recipe)


def generate_encoder_steps(recipe):
    if recipe.motion == "tvl1":
        clips = (make_shape(1, i3d.FRAMES, *recipe.size[::-1], channels) for channels in (3, 2))
        weights = [jax.eval_shape(i3d.I3d().init, jax.random.key(0), clip) for clip in clips]
        spec = backbones.TWO_STREAM_SPEC
        frames = make_shape(
            1, spec.clip_length, *spec.compute_frame_size(recipe)[::-1], 3, dtype=np.uint8
        )
        yield (
            "two-stream I3D",
            functools.partial(backbones._run_two_stream_i3d, recipe.size),
            (weights, frames),
        )
        return
    count, steps = FlowExtractor(recipe).stride, FlowExtractor.chunk_size
    grey = make_shape(steps, count + 1, *FRAME_SIZE[::-1], dtype=np.uint8)
    yield "flow", describe_motion, (grey, make_shape(steps, count), make_shape(steps))
    if recipe.weights:
        yield create_backbone_step(recipe)


def create_backbone_step(recipe, *focus):
    backbone = backbones.load_backbone(recipe)  # downloaded the first time
    frames = make_shape(MAX_BATCH_SIZE, *recipe.size[::-1], 3, dtype=np.uint8)
    return "appearance", backbone.forward.__wrapped__, (backbone.weights, frames, *focus)


def generate_gradient_steps(trainer):
    state, plan = trainer.get_state_shapes(), trainer.sample_plan(0)
    batch = trainer.create_gather()(plan, trainer.label_source.generate_labels(None, 0, [plan]))
    yield "train", trainer.apply_step, (state, batch)
    yield "initialise", trainer.initialize_state, (trainer.seed, trainer.constants)
    return state.weights, batch


def generate_module_steps(name, config):
    module, length = KeyframeModule(**config.module), config.train.run_length
    config.train.start_from = ""
    frames = np.zeros((length, module.height, module.width, 3), np.uint8)
    example = Example(frames, np.zeros((length - 1, 3), np.int32))
    is_rendered = config.data.layout == "rendered"
    render = rendered.get_example_renderer(module.network) if is_rendered else lambda rng: example
    weights, _ = yield from generate_gradient_steps(create_module_trainer(config, render, 100))
    state = stream.initial_state(module, 256)
    pixels = make_shape(keyframer.BATCH, *frames.shape[1:], dtype=np.uint8)
    frames = pixels, make_shape(keyframer.BATCH)
    policy = stream.Policy(module.min_gap, 1.0)
    yield "select", functools.partial(stream.step, module), (weights, policy, state, *frames)
    pixels = make_shape(2, module.height, module.width, 3, dtype=np.uint8)
    pair = pixels, make_shape(), make_shape(dtype=bool)
    yield "judge", functools.partial(stream.decide_frame, module), (weights, policy, state, *pair)


def generate_recognition_steps(name, config):
    frames = config.frames
    if config.model.backbone == "frozen":
        yield from generate_clip_steps(config, "frozen", np.zeros(POOLED_SIZE, np.float32))
        recipe = Recipe(config.model.weights, width=frames.width, height=frames.height)
        yield create_backbone_step(recipe, make_shape(MAX_BATCH_SIZE, *MAP_SHAPE))
        return
    # The tables run the ResNets on these configs too, with smaller frames.
    sizes = {config.model.backbone: (frames.height, frames.width)}
    if config.model.backbone == "i3d":
        sizes |= dict.fromkeys(("resnet18", "resnet152"), (112, 112))
    for backbone, size in sizes.items():
        pixels = np.zeros((frames.most, 2, *size, 3), np.uint8)
        inputs = Keyframes(pixels, np.zeros((frames.most, 2, 4, 6, 2), np.float32))
        for step, *rest in generate_clip_steps(config, backbone, inputs):
            yield f"{step} {backbone}", *rest


def generate_clip_steps(config, backbone, inputs):
    words = WORD_SIZE * config.model.plugin
    fields = {name: config.model[name] for name in ("frozen_norm", "offset_pixels")}
    network = ClipNetwork(backbone, CLIP_CLASSES, config.model.dropout, words, **fields)
    start = {"streams": {}, "constants": {}, "keyframer": {}}
    sampler = ExampleSampler(lambda rng: (inputs, np.int32(0)), config.train.batch_size, 0)
    trainer = create_recognition_trainer(config, network, start, sampler, 100)
    weights, batch = yield from generate_gradient_steps(trainer)
    yield (
        "recognise",
        functools.partial(network.apply, method="predict_probabilities"),
        (weights, batch.examples[0]),
    )


def lower_step(function, arguments, device, precision):
    """Lower a step as the product does. A training step may overwrite its state."""
    sharding = jax.sharding.make_single_device_sharding(device)
    shapes = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
        jax.eval_shape(lambda *a: a, *arguments),
    )
    jitted = jax.jit(lambda *a: function(*a), donate_argnums=0 if precision else ())
    with devices.use_precision(precision, device) if precision else contextlib.nullcontext():
        return jitted.lower(*shapes)


def compute_memory_gib(program):
    analysis = program.memory_analysis()
    total = analysis.argument_size_in_bytes + analysis.output_size_in_bytes
    return (total - analysis.alias_size_in_bytes + analysis.temp_size_in_bytes) / 2**30


def check_program(program, label, cache, dump):
    """Return whether a step compiles and fits the GPU, and its memory use or error message."""
    if (key := (label, hashlib.sha256(program.as_text().encode()).digest())) not in cache:
        try:
            result = program.compile()
        except jax.errors.JaxRuntimeError as error:
            return False, str(error).splitlines()[0]
        memory_gib = compute_memory_gib(result)
        fits = memory_gib <= JAX_MEMORY_FRACTION * GPUS[label][-1]
        cache[key] = fits, f"{memory_gib:6.2f} GiB{'' if fits else ', too much'}"
        if dump:
            dump.parent.mkdir(exist_ok=True)
            dump.write_text(result.as_text())
    return cache[key]


def main():
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("configs", nargs="*", default=list(config_files.list_shipped_configs()))
    flags.add_argument("--training", action="store_true", help="only the training steps")
    flags.add_argument("--dump", type=Path, help="write the optimised programs there")
    options = flags.parse_args()
    jax.devices()  # which loads the plugin
    gpus = {name: create_topology_device(name) for name in GPUS}
    cache, outcome = {}, {"compiled": [], "failed": []}
    for name in options.configs:
        config = config_files.run_config_file(name)
        steps = {"keyframes": generate_module_steps, "recognition": generate_recognition_steps}
        config_steps = steps.get(config.get("task"), generate_woad_steps)(name, config)
        if options.training and "task" not in config:
            config_steps = [next(config_steps)]  # so that no encoder is downloaded
        for step, function, arguments in config_steps:
            is_training = step.startswith("train")
            for label, device in gpus.items() if is_training or not options.training else ():
                title = f"{name}: {step} on {label}"
                precision = is_training and config.train.precision
                program = lower_step(function, arguments, device, precision)
                dump = options.dump and options.dump / f"{title.replace(':', '')}.txt"
                fits, message = check_program(program, label, cache, dump)
                outcome["compiled" if fits else "failed"].append(title)
                print(f"{title:55}{message}", flush=True)
    print(json.dumps(outcome))
    sys.exit(bool(outcome["failed"]))


if __name__ == "__main__":
    main()
