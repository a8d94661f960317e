"""The LCDC layer of the paper (512 channels, 14x14, dilation 2), forward and backward.

`torchvision` is torchvision.ops.deform_conv2d on the same offsets, tied. The results are compared.
"""

import common
import jax
import numpy as np
import torch
from torch.nn import functional
from torchvision.ops import deform_conv2d

from okfem_jax.models.deformable import convolve_locally_consistent

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def time_batch(batch):
    rng = np.random.default_rng(0)
    shapes = (batch, 14, 14, 512), (batch, 14, 14, 2), (3, 3, 512, 512), (batch, 14, 14, 512)
    values, offsets, kernel, loss_weights = (
        rng.standard_normal(shape, np.float32) for shape in shapes
    )
    run_jax = jax.jit(
        jax.value_and_grad(
            lambda x, d, w, m: (convolve_locally_consistent(x, d, w, 2) * m).mean(), (0, 1, 2)
        )
    )
    device_arrays = jax.device_put((values, offsets, kernel, loss_weights))
    arrays = (
        *(array.transpose(0, 3, 1, 2) for array in (values, offsets, loss_weights)),
        kernel.transpose(3, 2, 0, 1),
    )
    x, d, m, w = (
        torch.tensor(np.ascontiguousarray(array), device=DEVICE, requires_grad=True)
        for array in arrays
    )

    def run_torchvision():
        tied = (
            functional.unfold(d, 3, 2, 2).reshape(batch, 2, 9, 14, 14).transpose(1, 2).flatten(1, 2)
        )
        loss = (deform_conv2d(x, tied, w, padding=2, dilation=2) * m.detach()).mean()
        return torch.autograd.grad(loss, (x, d, w))[1].permute(0, 2, 3, 1).cpu().numpy()

    np.testing.assert_allclose(
        run_jax(*device_arrays)[1][1],
        reference := run_torchvision(),
        atol=1e-2 * np.abs(reference).max(),
    )
    return common.time_jobs(
        {
            "ours": lambda: jax.block_until_ready(run_jax(*device_arrays)),
            "torchvision": run_torchvision,
        },
        rounds=5,
    )


def main():
    times = {batch: time_batch(batch) for batch in (1, 16)}
    rows = [
        (f"batch of {batch}", *(1e3 * value for value in row.values()))
        for batch, row in times.items()
    ]
    ratio = min(row["torchvision"] / row["ours"] for row in times.values())
    common.print_results([("ms", "ours", "torchvision"), *rows], {"torchvision": ratio})


if __name__ == "__main__":
    main()
