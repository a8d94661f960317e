"""The config fields that every kind of run has."""

from video_jax.config_schema import NOT_NEGATIVE, POSITIVE, SEED, Field, one_of

SEED_FIELD = Field(0, "The seed of the weights, the batches and the noise.", SEED)
LOOP_FIELDS = {
    "train.precision": Field(
        "auto",
        "The operand type of training's matrix products. auto is bfloat16 on accelerators that"
        " have it.",
        one_of("auto", "float32", "bfloat16"),
    ),
    "train.log_every": Field(20, "Iterations between log entries.", POSITIVE),
    "train.checkpoint_every": Field(1000, "Iterations between checkpoints.", POSITIVE),
    "train.keep_checkpoints": Field(
        1, "The number of recent checkpoints to keep. 0 keeps all.", NOT_NEGATIVE
    ),
    "train.profile": Field(False, "Write a JAX profiler trace to <workdir>/profile."),
}
