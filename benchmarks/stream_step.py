"""One streamed step on 2048 features, NumPy in and NumPy out, beside PyTorch.

Ours is `OnlineModel.step`. With a CUDA GPU both sides use it, except that our compact model and
PyTorch's int8 one stay on the CPU.
"""

import warnings

import common
import inputs
import numpy as np
import torch
from torch_woad import Online

from woad_jax import Detector, OnlineModel, config

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ROWS = np.random.default_rng(0).random((500, 1, 2048), np.float32)


def make_model_job(preset, steps):
    model = OnlineModel(inputs.make_untrained_run(preset, 2048))

    def run_steps():
        state = model.initial_state()
        for row in ROWS[:steps]:
            state, _ = model.step(state, row)

    return run_steps, steps


def make_detector_job(steps):
    detector = Detector(inputs.make_untrained_run(config.compact(), 2048))
    return lambda: [detector.push(row[0]) for row in ROWS[:steps]], steps


def make_batch_job(streams, steps):
    model = OnlineModel(inputs.make_untrained_run(config.compact(), 2048))
    state = model.initial_state(streams)
    return lambda: [model.step(state, ROWS[:streams, 0]) for _ in range(steps)], steps


def make_torch_job(model, steps, device=DEVICE):
    model = model.to(device).eval()

    @torch.inference_mode()
    def run_steps():
        state = model.initial_state()
        for row in ROWS[:steps]:
            state, action, start = model(state, torch.from_numpy(row).to(device))
            action.cpu().numpy(), start.cpu().numpy()

    return run_steps, steps


def main():
    sizes, paper = config.compact().model, Online(2048, 2048, 4096)
    with warnings.catch_warnings(action="ignore"):  # PyTorch is moving this call elsewhere
        int8 = torch.ao.quantization.quantize_dynamic(paper, {torch.nn.Linear, torch.nn.LSTMCell})
    jobs = {
        "ours, compact": make_model_job(config.compact(), 500),
        "ours, compact, with events": make_detector_job(500),
        "ours, compact, 256 streams": make_batch_job(256, 20),
        "same_size": make_torch_job(
            Online(2048, sizes.trunk_size, sizes.hidden_size, compact=True), 500
        ),
        "ours, paper size": make_model_job(config.paper(), 20),
        "released": make_torch_job(paper, 20),
        "released_int8": make_torch_job(int8, 50, "cpu"),
    }
    totals = common.time_jobs({name: run_steps for name, (run_steps, _) in jobs.items()}, rounds=9)
    step = {name: total / jobs[name][1] for name, total in totals.items()}
    ratios = {
        name: step[name] / step["ours, compact"]
        for name in ("released", "released_int8", "same_size")
    }
    ratios["paper_size"] = step["released"] / step["ours, paper size"]
    common.print_results(
        [("", "µs a step"), *((name, 1e6 * value) for name, value in step.items())], ratios
    )


if __name__ == "__main__":
    main()
