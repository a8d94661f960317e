"""The word-vector plugin, and the iterative training and testing strategy (ITTS) around it."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int
from optax.losses import softmax_cross_entropy_with_integer_labels as cross_entropy

MAX_ITERATIONS, CONVERGENCE_STREAK = 10, 3
_HIDDEN_SIZE = 450

Vectors = Float[Array, "... words"]
# From word vectors to refined ones and the classes' logits, for one clip's visual features.
Refine = Callable[[Vectors], tuple[Vectors, Float[Array, "... classes"]]]


class Plugin(nn.Module):
    """The word-vector plugin of Sec. 3.3, which refines a word vector and classifies the result.

    Visual features and the word vector go through a hidden layer of 450 to the refined vector.
    """

    num_classes: int
    word_size: int

    @nn.compact
    def __call__(self, visual: Float[Array, "*batch features"]) -> Refine:
        """Return the refinement function, with the projection of `visual` computed only once."""
        visual_hidden = nn.Dense(_HIDDEN_SIZE, name="visual")(visual)
        init = nn.initializers.lecun_normal()
        zeros = nn.initializers.zeros
        words = self.param("words", init, (self.word_size, _HIDDEN_SIZE))
        output_kernel = self.param("refined", init, (_HIDDEN_SIZE, self.word_size))
        output_bias = self.param("refined_bias", zeros, self.word_size)
        classes = self.param("classes", init, (self.word_size, self.num_classes))
        classes_bias = self.param("classes_bias", zeros, self.num_classes)

        def refine(vectors: Vectors) -> tuple[Vectors, Float[Array, "... classes"]]:
            refined = nn.relu(visual_hidden + vectors @ words) @ output_kernel + output_bias
            return refined, refined @ classes + classes_bias

        return refine


class _State(NamedTuple):
    iteration: Int[Array, ""]
    vectors: Float[Array, "*batch words"]
    logits: Float[Array, "*batch classes"]
    streak: Int[Array, "*batch"]  # consecutive equal predictions


def _initialize_state(refine: Refine, vectors: Vectors) -> _State:
    refined, logits = refine(vectors)
    return _State(jnp.ones((), int), refined, logits, jnp.ones(logits.shape[:-1], int))


def _advance_state(refine: Refine, state: _State) -> _State:
    """Refine once more, and freeze the logits of the rows that have converged."""
    refined, logits = refine(jax.lax.stop_gradient(state.vectors))
    agrees = logits.argmax(axis=-1) == state.logits.argmax(axis=-1)
    streak = jnp.where(agrees, state.streak + 1, 1)
    is_active = state.streak < CONVERGENCE_STREAK
    return _State(
        state.iteration + 1,
        refined,
        jnp.where(is_active[..., None], logits, state.logits),
        jnp.where(is_active, streak, state.streak),
    )


def compute_training_loss(
    refine: Refine, vectors: Float[Array, "batch words"], labels: Int[Array, " batch"]
) -> Float[Array, " batch"]:
    """Return each clip's mean cross-entropy with `labels` as `refine` iterates on `vectors`.

    The iteration stops at convergence (Algorithm 1).
    """

    def compute_loss(state: _State) -> Float[Array, " batch"]:
        return cross_entropy(state.logits, labels)

    def step(state: _State, _: None) -> tuple[_State, tuple[Array, Array]]:
        next_state = _advance_state(refine, state)
        return next_state, (compute_loss(next_state), state.streak < CONVERGENCE_STREAK)

    initial_state = _initialize_state(refine, vectors)
    losses, was_active = jax.lax.scan(step, initial_state, length=MAX_ITERATIONS - 1)[1]
    return (compute_loss(initial_state) + (losses * was_active).sum(axis=0)) / (
        1 + was_active.sum(axis=0)
    )


def predict_probabilities(
    refine: Refine, class_vectors: Float[Array, "classes 1 words"]
) -> Float[Array, "batch classes"]:
    """Refine every class's vector, and return the most confident probabilities (Algorithm 2)."""
    final = jax.lax.while_loop(
        lambda state: (
            (state.iteration < MAX_ITERATIONS) & (state.streak < CONVERGENCE_STREAK).any()
        ),
        lambda state: _advance_state(refine, state),
        _initialize_state(refine, class_vectors),
    )
    log_p = jax.nn.log_softmax(final.logits)  # [trials, batch, classes]
    best_trial = log_p.max(axis=-1).argmax(axis=0)
    return jnp.exp(log_p[best_trial, jnp.arange(len(best_trial))])
