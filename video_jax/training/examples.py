"""Batches of independent examples."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Bool

from video_jax.training import devices


class ExampleBatch(NamedTuple):
    """Stacked examples, padded to a multiple of the device count."""

    examples: Any
    mask: Bool[Any, " batch"]  # False on the padding


@dataclasses.dataclass
class ExampleSampler:
    """Samples and gathers a `Trainer`'s batches. Any process can create any row from its seed."""

    create_example: Callable[[np.random.Generator], Any]
    batch_size: int
    seed: int
    mesh: Mesh = dataclasses.field(default_factory=devices.create_mesh)
    map_examples: Callable[..., Iterable[Any]] = map  # or a thread pool's, for slow examples

    def sample_plan(self, iteration: int) -> list[list[int]]:
        """Return the seed of each row."""
        row_count = devices.round_up(self.batch_size, self.mesh.size)
        return [[self.seed, iteration, row] for row in range(row_count)]

    def gather_batch(self, seeds: list[list[int]], labels: None = None) -> ExampleBatch:
        """Create the examples of this process's rows, which hold their own labels."""

        def create_rows(rows: list[int]) -> Iterable[Any]:
            generators = (np.random.default_rng(seeds[row]) for row in rows)
            return self.map_examples(self.create_example, generators)

        examples = devices.stack_rows(create_rows, len(seeds), self.mesh)
        return ExampleBatch(examples, np.arange(len(seeds)) < self.batch_size)
