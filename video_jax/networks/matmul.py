"""Matrix multiplication with less overhead than XLA's default."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

BFLOAT16 = "BF16_BF16_F32"  # JAX's name for rounded operands with float32 sums

# XLA's default YNNPACK fusions minus matmul, which then uses Eigen.
_BY_EIGEN = {
    "xla_cpu_experimental_ynn_fusion_type": (
        "LIBRARY_FUSION_TYPE_REDUCE,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"
    )
}


def jit_matmul_function(function: Callable[..., Any], **options: Any) -> Any:
    """Apply `jax.jit` to a matmul-bound `function`. The result can't be called in another jit."""
    return jax.jit(function, compiler_options=_get_compiler_options(), **options)


@functools.cache
def _get_compiler_options() -> dict[str, str] | None:
    """Choose Eigen on x86 processors without AVX-512, where it is up to 1.8 times as fast."""
    numpy_config: Any = np.show_config(mode="dicts")
    missing_extensions = numpy_config["SIMD Extensions"].get("not found", ())
    if jax.default_backend() != "cpu" or {"X86_V4", "AVX512F"}.isdisjoint(missing_extensions):
        return None
    try:  # the option is experimental, and not every version of JAX has it
        jax.jit(lambda: None, compiler_options=_BY_EIGEN).lower().compile()
    except jax.errors.JaxRuntimeError:
        return None
    return _BY_EIGEN


def use_full_precision(platform: str | None) -> contextlib.AbstractContextManager[Any]:
    """Return a context with float32 matmul precision on `platform`, or on any if it is None.

    A CPU always uses float32, but "highest" makes a one-row matmul up to 60 times slower there.
    """
    return jax.default_matmul_precision("default" if platform == "cpu" else "highest")


def cast_kernel(kernel: Float[Array, "inputs outputs"]) -> Float[Array, "inputs outputs"]:
    """Cast `kernel` to the matmul precision once, since XLA reads all of it in each loop step."""
    uses_bfloat16 = jax.config.values["jax_default_matmul_precision"] == BFLOAT16
    return kernel.astype(jnp.bfloat16) if uses_bfloat16 else kernel


def multiply_matrices(
    values: Float[Array, "rows inputs"], operand: Float[Array, "inputs outputs"]
) -> Float[Array, "rows outputs"]:
    """Multiply `values` by `operand`, a kernel that is already cast to the matmul precision."""
    return jnp.dot(values.astype(operand.dtype), operand, preferred_element_type=values.dtype)


def transpose_matrix(matrix: Float[Array, "rows columns"]) -> Float[Array, "columns rows"]:
    """Transpose for a matmul. A CPU gets a copy, since it multiplies a view at half the speed."""
    return prevent_fusion(matrix.T)


def prevent_fusion[Values](values: Values) -> Values:
    """On a CPU, prevent XLA from fusing the producers of `values` with their consumers."""
    return jax.lax.platform_dependent(values, cpu=jax.lax.optimization_barrier, default=lambda x: x)


def compute_kernel_gradient(
    values: Float[Array, "rows inputs"], cotangent: Float[Array, "rows outputs"]
) -> Float[Array, "inputs outputs"]:
    """Return `values.T @ cotangent`, transposing whichever moves less memory."""
    (rows, inputs), outputs = values.shape, cotangent.shape[1]
    if rows * inputs <= (rows + inputs) * outputs:
        return transpose_matrix(values) @ cotangent
    return prevent_fusion(transpose_matrix(cotangent) @ values).T


@jax.custom_vjp
def apply_kernel(
    values: Float[Array, "*rows inputs"], kernel: Float[Array, "inputs outputs"]
) -> Float[Array, "*rows outputs"]:
    """Return `values @ kernel`, with gradients that are as fast as that product."""
    return values @ kernel


def _run_backward(residuals: Any, cotangent: Float[Array, "*rows outputs"]) -> tuple[Array, Array]:
    values, kernel = residuals
    rows, flat = values.reshape(-1, len(kernel)), cotangent.reshape(-1, kernel.shape[1])
    values_gradient = (flat @ transpose_matrix(kernel)).reshape(values.shape)
    return values_gradient, compute_kernel_gradient(rows, flat)


def apply_dense_kernel(values: Array, kernel: Array, *layout: Any, **options: Any) -> Array:
    """Multiply `values` by `kernel` with fast gradients, as the `dot_general` of Flax's `Dense`."""
    return apply_kernel(values, kernel)


apply_kernel.defvjp(lambda values, kernel: (values @ kernel, (values, kernel)), _run_backward)
