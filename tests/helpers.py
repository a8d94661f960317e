"""Generated inputs, and ways to call the commands."""

import contextlib
import http.server
import os
import signal
import subprocess
import sys
import threading
import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from video_jax.config_schema import flatten

ROOT = Path(__file__).parent.parent
ODD_LABEL = "<b>=1+1</b>"
STAGED = {
    "model.trunk_size": 32,
    "model.hidden_size": 16,
    "train.steps": 30,
    "train.batch_steps": 256,
    "train.precision": "float32",
    "eval.folds": 0,
}
SMALL = {**STAGED, "train.method": "joint", "mining.first": 10, "mining.every": 10}


def make_joint_config(root, overrides=None, name="folder"):
    """A small model, with joint training whatever the method of the config `name`."""
    from woad_jax import load_config

    return load_config(name, {**SMALL, "data.root": root, **(overrides or {})})


def shrink_config(root, overrides=None, name="folder"):
    """A small model, with the method of the config `name`."""
    from woad_jax import load_config

    fields = flatten(load_config(name))
    defaults = {field: value for field, value in SMALL.items() if field in fields}
    del defaults["train.method"]
    return load_config(name, {**defaults, "data.root": root, **(overrides or {})})


def create_method(config, dataset):
    from video_jax.training.devices import create_mesh
    from woad_jax.datasets.checks import check_features
    from woad_jax.training.experiment import METHODS

    return METHODS[config.train.method](config, dataset, check_features(dataset), create_mesh())


def gather_first_batch(trainer):
    """In joint training it comes before the first mining, which needs no weights."""
    plan = trainer.sample_plan(0)
    return trainer.create_gather()(plan, trainer.label_source.generate_labels(None, 0, [plan]))


def format_flags(overrides):
    return [f"--config.{name}={value}" for name, value in overrides.items()]


def get_error_message(main, *arguments):
    """The message with which a command exits."""
    with pytest.raises(SystemExit) as exit:
        main(list(map(str, arguments)))
    assert str(exit.value.code).startswith("error: ")
    return exit.value.code


def start_process(module, *arguments, env=None, **options):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    env = {**os.environ, **(env or {})}
    with reset_signals():
        return subprocess.Popen(command, env=env, **{**pipes, **options})


@contextlib.contextmanager
def reset_signals():
    """Tests in a shell's background, or under nohup, inherit SIGINT or SIGHUP as ignored."""
    with contextlib.ExitStack() as stack:
        for signum in (signal.SIGINT, signal.SIGHUP):
            stack.callback(signal.signal, signum, signal.signal(signum, signal.default_int_handler))
        yield


def wait_for_exit(process, status=0):
    out, err = process.communicate(timeout=600)
    assert process.returncode == status, err
    assert "Traceback" not in err, err
    return out, err


def wait_until(condition, process=None, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_same_weights(actual, expected):
    """Bit for bit on a CPU. A GPU sums in an order that varies."""
    import jax

    tolerance = 0 if jax.default_backend() == "cpu" else 1e-4
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, 0, tolerance), actual, expected)


def read_files(directory):
    return {path: path.read_bytes() for path in sorted(directory.rglob("*")) if path.is_file()}


def write_feature_folder(root, train=40, test=10):
    from woad_jax.datasets import generated

    dataset = generated.generate_dataset(0, train, test)
    (root / "features").mkdir(parents=True)
    rows = ["video,label,start,end,split,duration"]
    for split, videos in (("train", dataset.train), ("test", dataset.test)):
        for video in videos:
            np.save(root / "features" / f"{video.name}.npy", video.stored.read())
            spans = video.segments or [(tag, "", "") for tag in video.tags]
            spans = [(dataset.classes[label], a, b) for label, a, b in spans] or [("", "", "")]
            rows += [f"{video.name},{c},{a},{b},{split},{video.duration}" for c, a, b in spans]
    (root / "labels.csv").write_text("\n".join(rows) + "\n")
    return root


def write_random_resnet(directory, depth=18):
    import safetensors.numpy

    safetensors.numpy.save_file(make_resnet_tensors(depth), directory / "model.safetensors")
    return directory


def make_resnet_tensors(depth, dimensions=2, channels=3, **options):
    import jax

    from video_jax.networks.resnet import ResNet

    inputs = np.zeros((1, *[32] * dimensions, channels), np.float32)
    shapes = jax.eval_shape(ResNet(depth, **options).init, jax.random.key(0), inputs)
    return make_random_tensors(shapes)


def make_random_tensors(shapes):
    """A PyTorch state dict with the layers of these Flax variables."""
    rng, tensors = np.random.default_rng(0), {}
    for layer, values in shapes["params"].items():
        if "kernel" in values:
            *space, inputs, outputs = values["kernel"].shape
            weight = rng.standard_normal((outputs, inputs, *space), np.float32)
            tensors[f"{layer}.weight"] = weight * np.float32(inputs * np.prod(space)) ** -0.5
        else:
            for name in ("weight", "running_var", "running_mean"):
                mean = name != "running_mean"
                tensor = rng.normal(mean, 0.1, values["scale"].shape)
                tensors[f"{layer}.{name}"] = tensor.astype("f4")
        if "bias" in values:
            tensors[f"{layer}.bias"] = rng.normal(0, 0.1, values["bias"].shape).astype("f4")
    return tensors


def render_lamp(label, start, end, seconds=6, rate=10, seed=0):
    """A grey scene in which a red or a blue lamp is on from `start` to `end`."""
    rng = np.random.default_rng(seed)
    for time_ in np.arange(round(seconds * rate)) / rate:
        frame = rng.integers(110, 130, (48, 64, 3), dtype=np.uint8)
        if label and start <= time_ < end:
            frame[8:40, 12:52] = (250, 20, 20) if label == "red" else (20, 20, 250)
        yield frame


def write_video_folder(root):
    from video_jax.media.write import write_video

    rows = ["video,label,start,end,split"]
    for index in range(15):
        name, label = f"-clip é {index}", ("red", ODD_LABEL, "")[index % 3]
        start_, split = 1 + index % 4 * 0.6, "train" if index < 12 else "test"
        write_video(
            root / "videos" / f"{name}.mp4",
            render_lamp(label, start_, start_ + 1.6, seed=index),
            10,
        )
        times = f"{start_:.1f},{start_ + 1.6:.1f}" if label and split == "test" else ","
        rows.append(f"{name},{label},{times},{split}")
    (root / "labels.csv").write_text("\n".join(rows) + "\n", encoding="utf-8")
    return root


def encode_video(
    path,
    frames,
    times,
    codec="libx264",
    pixels="yuv420p",
    tick=Fraction(1, 90000),
    setup=None,
    **options,
):
    """Write a video with PyAV alone, with exactly these timestamps."""
    with av.open(str(path), "w") as container:
        stream = None
        for rgb, time_ in zip(frames, times, strict=False):
            if stream is None:
                stream = container.add_stream(codec, 30, options=options)
                encoder = stream.codec_context
                encoder.height, encoder.width = rgb.shape[:2]
                encoder.pix_fmt, encoder.time_base = pixels, tick
                stream.time_base = tick
                if setup:
                    setup(stream)
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), format="rgb24")
            frame.pts, frame.time_base = round(time_ / tick), tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def render_number(index, size=(96, 64)):
    """Encode `index` as twelve black or white stripes."""
    bits = np.array([index >> bit & 1 for bit in range(12)], np.uint8) * 255
    return np.ascontiguousarray(
        np.broadcast_to(bits.repeat(size[0] // 12)[:, None], (size[1], size[0], 3))
    )


def read_number(frame):
    stripes = np.array_split(np.asarray(frame).mean(axis=(0, 2)), 12)
    return sum(int(stripe.mean() > 127) << bit for bit, stripe in enumerate(stripes))


@contextlib.contextmanager
def serve_stream(content, seconds, connections=1):
    """Play bytes over `seconds` on loopback to the first few clients, as a camera would."""
    served = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if len(served) >= connections:
                return self.send_error(404)
            served.append(False)
            self.send_response(200)
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                for chunk in np.array_split(np.frombuffer(content, np.uint8), 60):
                    self.wfile.write(chunk.tobytes())
                    time.sleep(seconds / 60)
            served[-1] = True

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/live.ts", served
        server.shutdown()


@contextlib.contextmanager
def count_compilations():
    """Counts programs lowered, whether or not the disk cache then has them."""
    import jax.monitoring

    compilations, listening = [], [True]

    def record_event(event, duration, **details):
        if listening and event.endswith("jaxpr_to_mlir_module_duration"):
            compilations.append(details)

    jax.monitoring.register_event_duration_secs_listener(record_event)
    yield compilations
    listening.clear()


def render_scenes(scenes, frames, noise=0, pan=0.0):
    """192x128 views of generated scenes, each held, or panned across, for some frames."""
    from okfem_jax.datasets import synthetic_scenes

    rng = np.random.default_rng(0)
    for scene in scenes:
        image = np.asarray(synthetic_scenes.render_scene(scene))
        for index in range(frames):
            view = image[100:228, round(2 * pan * index) :][:, :192]
            yield (
                (view + rng.normal(0, noise, view.shape)).clip(0, 255).astype(np.uint8)
                if noise
                else view.copy()
            )


def write_clip_folder(root, count=4):
    """Clips of a red or a blue lamp, as videos/<label>/."""
    from video_jax.media.write import write_video

    for label in ("red", "blue"):
        for index in range(count):
            write_video(
                root / f"videos/{label}/{index}.mp4",
                render_lamp(label, 0.1 * (index % 3), 9, 1.2 + index / 10, seed=index),
                10,
            )
    return root
