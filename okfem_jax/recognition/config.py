"""Recognition's config: its fields, the default preset, which suits a CPU, and the paper's."""

from typing import Any

from ml_collections import ConfigDict

from video_jax.config_schema import (
    BELOW_ONE,
    NOT_NEGATIVE,
    POSITIVE,
    SEED,
    Field,
    Schema,
    between,
    one_of,
)
from video_jax.labels.settings import LABEL_FIELDS
from video_jax.training.settings import LOOP_FIELDS, SEED_FIELD

TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

# fmt: off
SCHEMA = Schema("recognition", "okfem_jax", {
    "task": Field("recognition", "The kind of run.", one_of("recognition")),
    "seed": SEED_FIELD,
    "data.layout": Field("folder",
        "The data set. folder is your own.", one_of("folder", "hmdb51", "something", "kinetics")),
    "data.root": Field("data", "The directory that holds it."),
    "data.split": Field(1,
        "HMDB51's split, from 1 to 3, or the seed that draws the test clips if the labels have no"
        " split.", SEED),
    "data.test_share": Field(0.2, "The fraction of the clips that the draw takes.", BELOW_ONE),
    **LABEL_FIELDS,
    "frames.choice": Field("keyframes",
        "The frames to classify. even spaces as many as the keyframes evenly, random is R Set1 in"
        " Table 2, and others is R Set2: random frames that are not keyframes.",
        one_of("keyframes", "all", "even", "random", "others")),
    "frames.share": Field(0.3,
        "The fraction of a clip's frames that random, others and the budget take.",
        between(0.001, 1)),
    "frames.budget": Field(True,
        "Limit the keyframes to that fraction by a running threshold. False is the paper's rule,"
        " S(t) > 0, at the module's frame rate."),
    "frames.most": Field(64,
        "The maximum number of frames. A 3-D network always gets exactly this many.",
        between(1, 4096)),
    "frames.windows": Field(False,
        "Use every selected frame. A 3-D network then trains on random windows of frames.most,"
        " and testing averages its probabilities over windows that cover them all."),
    "frames.module": Field("", "The run directory of a keyframe module. Empty: the bundled one."),
    "frames.width": Field(224, "The width of the backbone's frames.", between(16, 2048)),
    "frames.height": Field(168, "Their height.", between(16, 2048)),
    "model.backbone": Field("frozen",
        "frozen is an image encoder that does not train. The others train end to end.",
        one_of("frozen", "i3d", "resnet18", "resnet152")),
    "model.motion": Field(True,
        "Concatenate optical flow to a frozen backbone's features, and pool those by motion."),
    "model.weights": Field("facebook/dinov2-small",
        "The backbone's weights: a Hugging Face name, a directory, a file, or empty for random."),
    "model.flow_weights": Field("", "Likewise, for I3D's motion stream."),
    "model.key_features": Field(True,
        "A 3-D network takes K_fm and K_fa (Eqs. 4 and 5). With False it takes plain frames."),
    "model.offset_pixels": Field(0.0,
        "The pixels that an offset of 1 moves in K_fa, or 0 for one cell of D. The paper's offsets"
        " are unbounded, and as cells they would move most of the frame out of view.",
        NOT_NEGATIVE),
    "model.frozen_norm": Field(False,
        "Keep the pretrained batch statistics, for small batches or frames."),
    "model.dropout": Field(0.5, "Dropout on the backbone's output.", BELOW_ONE),
    "model.plugin": Field(False,
        "Add the word-vector plugin, trained and tested by ITTS (Algorithms 1 and 2)."),
    "model.words": Field(TEXT_MODEL, "Its vectors: a text model, or a word2vec or GloVe file."),
    "train.steps": Field(0,
        "Iterations. With 0, train.epochs decides, with a minimum of 300.", NOT_NEGATIVE),
    "train.epochs": Field(60, "Passes over the clips, if train.steps is 0.", POSITIVE),
    "train.batch_size": Field(64, "Clips in a batch.", between(1, 65536)),
    "train.optimizer": Field("adamw",
        "adamw has a constant rate. momentum is the paper's: the rate falls 4% every ten epochs."
        " adam, for brief fine-tuning, has a cosine schedule and no weight decay.",
        one_of("adamw", "adam", "momentum")),
    "train.learning_rate": Field(1e-3, "The initial learning rate.", POSITIVE),
    "train.decay_steps": Field(300,
        "Iterations until adam's rate is down to 2%. Raise it with train.steps.", POSITIVE),
    "train.weight_decay": Field(1.0, "The weight decay.", NOT_NEGATIVE),
    "train.leak": Field(False,
        "True is Algorithm 1 as printed: the plugin always gets the true class's word vector,"
        " which leaks the label. False gives it a random class's."),
    **LOOP_FIELDS,
})
# fmt: on


def frozen(**overrides: Any) -> ConfigDict:
    """Return the default preset, with `overrides`: a classifier on a frozen encoder's features."""
    return SCHEMA.override({}, overrides)


def paper(backbone: str, **overrides: Any) -> ConfigDict:
    """Return the paper's preset, with `overrides`: end to end on K_fa and K_fm, with word vectors.

    Of its training settings, the paper gives only the optimiser.
    """
    side_length = 224 if backbone == "i3d" else 112
    config = frozen(
        frames={
            "budget": False,
            "most": 16,
            "windows": True,
            "width": side_length,
            "height": side_length,
        },
        model={
            "backbone": backbone,
            "weights": "" if backbone == "i3d" else f"timm/{backbone}.a1_in1k",
            "motion": False,
            "offset_pixels": 1.0,
            "plugin": True,
        },
        train={
            "epochs": 30,
            "batch_size": 16,
            "optimizer": "momentum",
            "learning_rate": 1e-4,
            "weight_decay": 0.0,
        },
    )
    return SCHEMA.override(config, overrides)
