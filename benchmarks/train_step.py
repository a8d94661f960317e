"""A full training step, batching included, on THUMOS-shaped batches, beside PyTorch.

    python benchmarks/train_step.py [HIDDEN_SIZE=1024] [BATCHES=10]

All variants take the same videos through the same losses and Adam. `released` loops an LSTMCell
over the padded batch; `nn_lstm` gives that batch to torch.nn.LSTM (cuDNN on a GPU); `packed` gives
torch.nn.LSTM only the real steps. The features are generated. Video lengths are THUMOS'14's with
WOAD_SHARED set, and otherwise drawn from a log-normal of about that spread.

A CPU's peak is a float32 product of two 4096x4096 matrices, by the library that the step uses. A
step's work is that of its large products on real steps, so padding, dropout, the losses and Adam
count only as time.

On a GPU every implementation rounds its operands to bfloat16. Training there builds the next batch
during a step, so `ours` and `packed` are also timed on prebuilt batches.
"""

import functools
import math
import os
import sys
from pathlib import Path

import common
import jax
import numpy as np
import torch
from torch import nn
from torch.nn import functional

from video_jax.cache import cache_compilations
from video_jax.networks.matmul import jit_matmul_function
from video_jax.training import devices
from woad_jax import config
from woad_jax.datasets.checks import check_features
from woad_jax.datasets.features import Features, wrap_array_stream
from woad_jax.datasets.records import Dataset, Segment, Video
from woad_jax.labeling import pseudo_labels
from woad_jax.methods.woad import WoadMethod

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WINDOW, CLASSES, RATE, MATRIX_SIZE = 64, 20, 25 / 16, 4096


def generate_thumos_dataset():
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(5.45, 0.9, 200).clip(14, 2600)
    if shared := os.environ.get("WOAD_SHARED"):
        directory = Path(shared, "data/annotations/thumos14/Thumos14reduced-Annotations")
        is_training = np.load(directory / "subset.npy") == b"validation"
        lengths = np.load(directory / "duration.npy").ravel()[is_training] * RATE
    noise, videos = rng.random((3000, 2048), np.float32), []
    for index, steps in enumerate(lengths.astype(int)):
        segments = tuple(
            Segment(index % CLASSES, t, t + 4) for t in range(1, int(steps / RATE), 14)
        )
        features = Features([wrap_array_stream(noise[index : index + steps], "")])
        videos.append(
            Video(str(index), (index % CLASSES,), segments, None, RATE, features=features)
        )
    return Dataset(tuple(map(str, range(CLASSES))), tuple(videos), ())


class Peer(nn.Module):
    def __init__(self, hidden, mode):
        super().__init__()
        self.mode, self.trunk, self.scores = mode, nn.Linear(2048, 2048), nn.Linear(2048, CLASSES)
        self.lstm = (nn.LSTMCell if mode == "released" else nn.LSTM)(2048, hidden)
        self.action, self.start = nn.Linear(hidden, CLASSES + 1), nn.Linear(hidden, 2)
        self.optimizer = torch.optim.Adam(
            self.to(DEVICE).parameters(), 1e-4, weight_decay=5e-4, fused=True
        )

    def run_padded_step(self, plan, videos, labels):
        """Pad to the longest video and, as the release does, drop the last partial window."""
        lengths = [min(videos[i].num_steps, 750) for i in plan.videos]
        x = np.zeros((len(lengths), max(lengths), 2048), np.float32)
        action = np.zeros((*x.shape[:2], CLASSES + 1), np.float32)
        start = np.zeros(x.shape[:2], bool)
        for slot, (index, crop, length) in enumerate(
            zip(plan.videos, plan.crops, lengths, strict=True)
        ):
            videos[index].stored.read_into(x[slot, :length], crop)
            action[slot, :length] = labels[index].to_dense(slice(crop, crop + length), CLASSES)
            start[slot, :length] = labels[index].starts[crop : crop + length]
        x, action, start = (torch.from_numpy(array).to(DEVICE) for array in (x, action, start))
        embedded = functional.dropout(self.trunk(x).relu(), 0.7)
        stop = x.shape[1] // WINDOW * WINDOW
        rows = (
            array[:, :stop].reshape(-1, WINDOW, *array.shape[2:])
            for array in (embedded, action, start)
        )
        embeddings = [embedded[slot, :length] for slot, length in enumerate(lengths)]
        tags = [videos[i].tags[0] for i in plan.videos]
        self.update_weights(self.compute_oar_loss(*rows), embeddings, tags)

    def run_packed_step(self, batch):
        """Our rows. torch.nn.LSTM can't reset within a row, which costs nothing to leave out."""
        arrays = batch.targets.action, batch.targets.start, batch.layout.indices
        action, start, index = (torch.from_numpy(array).to(DEVICE) for array in arrays)
        x = torch.from_dlpack(batch.features)
        embedded = functional.dropout(self.trunk(x).relu(), 0.7)
        embeddings = embedded.flatten(0, 1)[index[index >= 0]].split((index >= 0).sum(1).tolist())
        tags = batch.tags.argmax(1).tolist()
        self.update_weights(self.compute_oar_loss(embedded, action, start), embeddings, tags)

    def compute_oar_loss(self, embedded, action, start):
        inputs = functional.dropout(embedded, 0.1).transpose(0, 1)
        if self.mode == "released":
            carry, outputs = None, []
            for step in inputs:
                carry = self.lstm(step, carry)
                outputs.append(carry[0])
            hidden = torch.stack(outputs, 1)
        else:
            hidden = self.lstm(inputs)[0].transpose(0, 1)
        pooled = functional.max_pool2d(functional.pad(hidden, (0, 0, 3, 0)), (4, 1), 1)
        frame = (
            -(action * self.action(functional.dropout(hidden, 0.1)).log_softmax(2)).sum(2).mean()
        )
        log_p = self.start(functional.dropout(pooled, 0.1)).log_softmax(2).flatten(0, 1)
        start = start.flatten()
        others = log_p[~start, 0]
        log_p_true = torch.cat(
            [log_p[start, 1], others[torch.randperm(len(others))[: 3 * int(start.sum())]]]
        )
        return frame - ((1 - log_p_true.exp()) ** 2 * log_p_true).mean()

    def update_weights(self, recognizer_loss, embeddings, tags):
        scores = [self.scores(steps) for steps in embeddings]
        pooled = torch.stack([s.topk(math.ceil(len(s) / 8), 0)[0].mean(0) for s in scores])
        mil, cas = functional.cross_entropy(pooled, torch.tensor(tags, device=DEVICE)), 0
        for a in (0, 2, 4):
            attention = [scores[i][:, tags[a]].softmax(0) for i in (a, a + 1)]
            high, low = (
                [w @ embeddings[a + i] for i, w in enumerate(ws)]
                for ws in (attention, [1 - w for w in attention])
            )
            cosine = functional.cosine_similarity
            cas += (
                sum(
                    (cosine(high[i], low[1 - i], 0) - cosine(*high, 0) + 0.5).relu() for i in (0, 1)
                )
                / 6
            )
        with torch.autocast(DEVICE, enabled=False):
            self.optimizer.zero_grad()
            (loss := recognizer_loss + 0.5 * (mil + cas)).backward()
            self.optimizer.step()
        loss.item()


def create_peak_matmul():
    """It writes over its last result, since new memory would slow it down and lower the peak."""
    square, result = jax.random.normal(jax.random.key(0), (2, MATRIX_SIZE, MATRIX_SIZE))
    multiply = jit_matmul_function(
        lambda old, values: values @ values, donate_argnums=0, keep_unused=True
    )

    def run_matmul(index):
        nonlocal result
        result = multiply(result, square).block_until_ready()

    return run_matmul


def count_flops(hidden):
    """Floating-point operations for a real step. The trunk's input needs no gradient."""
    return 2 * (2 * 2048 * 2048 + 3 * (2048 + hidden) * 4 * hidden)


def main(hidden=1024, batches=10):
    cache_compilations()
    dataset, preset = generate_thumos_dataset(), config.paper(model={"hidden_size": hidden})
    trainer = WoadMethod(
        preset, dataset, check_features(dataset), devices.create_mesh()
    ).create_trainer()
    labels = dict(enumerate(map(pseudo_labels.get_true_labels, dataset.train)))
    plans = list(map(trainer.sample_plan, range(batches)))
    details, state = [plan.details for plan in plans], trainer.create_state()
    train_step, gather = trainer.compile_step(), trainer.create_gather()
    peers = {mode: Peer(hidden, mode) for mode in ("released", "nn_lstm", "packed")}

    def run_jax_step(batch):
        nonlocal state
        with devices.use_precision("auto"):
            state, _ = jax.block_until_ready(train_step(state, batch))

    def gather_batch(index):
        return gather(plans[index], labels)

    steps = {
        "ours": lambda n: run_jax_step(gather_batch(n)),
        "released": lambda n: peers["released"].run_padded_step(details[n], dataset.train, labels),
        "nn_lstm": lambda n: peers["nn_lstm"].run_padded_step(details[n], dataset.train, labels),
        "packed": lambda n: peers["packed"].run_packed_step(gather_batch(n)),
    }
    first_pass_seconds = common.time_job(lambda: [steps["ours"](n) for n in range(batches)])
    if DEVICE == "cuda":
        ready = list(map(gather_batch, range(batches)))
        steps["ours_ready"] = lambda n: run_jax_step(ready[n])
        steps["packed_ready"] = lambda n: peers["packed"].run_packed_step(ready[n])
        steps = {name: torch.autocast(DEVICE, torch.bfloat16)(steps[name]) for name in steps}
    else:
        steps["peak"] = create_peak_matmul()
    for index in range(batches if DEVICE == "cuda" else 1):  # cuDNN plans for each shape
        for step in steps.values():
            step(index)
    times = [
        {name: common.time_job(functools.partial(step, index)) for name, step in steps.items()}
        for index in range(batches)
    ]
    mean = {name: np.mean([row[name] for row in times]) for name in steps}
    real_steps = np.mean([sum(window.length for window in plan.windows) for plan in details])
    packed_steps = np.mean([math.prod(plan.shape) for plan in plans])
    shapes = len({plan.shape for plan in plans})
    compiling = first_pass_seconds - batches * mean["ours"]
    print(f"{real_steps:.0f} real steps a batch, in {packed_steps:.0f} packed slots.")
    print(f"Compiling {shapes} shapes took {compiling:.1f} s, once.")
    ratios, extra = {name: mean[name] / mean["ours"] for name in peers}, {}
    if DEVICE == "cuda":
        ratios["packed_ready"] = mean["packed_ready"] / mean["ours_ready"]
    else:
        peak = 2 * MATRIX_SIZE**3 / mean.pop("peak")
        reached = real_steps * count_flops(hidden) / mean["ours"]
        print(f"Ours reaches {reached / 1e9:.0f} GFLOP/s, of a peak of {peak / 1e9:.0f}.")
        extra["share_of_peak"] = round(reached / peak, 3)
    rows = [("", "ms a step"), *((name, 1000 * value) for name, value in mean.items())]
    common.print_results(rows, ratios, **extra)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
