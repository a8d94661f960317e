"""The CPU implementations of convolution equal PyTorch's, and so do their gradients."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from video_jax.networks.convolution import convolve


@pytest.mark.parametrize(
    ("space", "size", "strides", "dilation"),
    [
        ((9, 8), 3, (2, 2), 1),
        ((4, 6), 3, (1, 1), 2),
        ((2, 5, 6), 3, (2, 2, 2), 1),
        ((4, 8, 8), 5, (1, 2, 2), 1),
        ((7, 3, 5), 3, (2, 1, 1), 1),
        ((3, 4, 4), 1, (1, 1, 1), 1),
    ],
)
def test_values_and_gradients_equal_pytorchs(torch, space, size, strides, dilation):
    rng, axis_count = np.random.default_rng(0), len(space)
    values = rng.normal(size=(2, *space, 3)).astype("f4")
    kernel = rng.normal(size=(*[size] * axis_count, 3, 4)).astype("f4")

    def compute_loss(values, kernel):
        output = convolve(values, kernel, strides, dilation)
        return (output**2).sum(), output

    gradients, output = jax.jit(jax.grad(compute_loss, (0, 1), has_aux=True))(values, kernel)
    x, k = (torch.tensor(array, requires_grad=True) for array in (values, kernel))
    expected = getattr(torch.nn.functional, f"conv{axis_count}d")(
        x.movedim(-1, 1), k.movedim((-1, -2), (0, 1)), None, strides, size // 2 * dilation, dilation
    ).movedim(1, -1)
    (expected**2).sum().backward()
    for actual, reference in zip(
        (output, *gradients), (expected.detach(), x.grad, k.grad), strict=True
    ):
        assert_allclose(actual, reference, atol=1e-5 * reference.abs().max().item())
