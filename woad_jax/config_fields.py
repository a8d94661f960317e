"""The fields of WOAD's config. Their defaults are the compact preset.

A step is a time step of a video, with one feature vector. An iteration is one update of the
weights. TPG is the paper's temporal proposal generator, and OAR its online action recognizer.
"""

from video_jax.config_schema import (
    ANY,
    BELOW_ONE,
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    SEED,
    DependentDefault,
    Field,
    Schema,
    between,
    one_of,
    zero_or,
)
from video_jax.features.recipe import RATE_OR_UNKNOWN, RECIPE_RULES, Recipe
from video_jax.labels.settings import LABEL_FIELDS
from video_jax.training.settings import LOOP_FIELDS, SEED_FIELD

_JOINT = {"train.method": ("joint",)}
_NOT_STAGED = {"train.method": ("joint", "miniroad")}
_NOT_MINIROAD = {"train.method": ("joint", "staged")}
_BRANCH = {"motion.branch": (True,)}
_CORES = one_of("lstm", "gru", "convolutions", "dense", "custom")


def _select_by_method(staged: object, others: object) -> DependentDefault:
    return DependentDefault("train.method", {"staged": staged, "joint": others, "miniroad": others})


# fmt: off
_DATA = {
    "data.layout": Field("folder", "The layout of the files.",
        one_of("folder", "wtalc", "activitynet", "lstr", "tfds", "generated")),
    "data.root": Field("data", "The directory that holds them."),
    "data.annotations": Field("", "A benchmark's annotation file or directory, in data.root."),
    "data.features": Field((),
        "A benchmark's feature files, in data.root. {video} and {split} are filled in."),
    "data.train_subsets": Field(("training",), "The benchmark's subsets to train on."),
    "data.test_subsets": Field(("validation",), "The benchmark's subsets to test on."),
    "data.steps_per_second": Field(0.0,
        "The features' rate. With 0, it is each video's step count over its duration.",
        RATE_OR_UNKNOWN),
    "data.test_share": Field(0.2,
        "About this fraction of the videos is held out, if the labels have no split.", BELOW_ONE),
    "data.split_seed": Field(0, "The seed of that split, which runs of any seed share.", SEED),
    "data.validation_share": Field(0.0,
        "The fraction of the training videos that is held out to monitor training and choose"
        " thresholds.", BELOW_ONE),
    "data.split_from": Field("",
        "An earlier run's directory. Its test videos are kept, and it is scored as a baseline."),
    **LABEL_FIELDS,
    "data.skip_bad_videos": Field(False, "Skip the videos that can't be read, naming each."),
    "data.source": Field("", "Where to get the files. It is printed when they are missing."),
}
_ENCODER = {
    f"encoder.{name}": Field(getattr(Recipe, name), text, RECIPE_RULES.get(name, ANY))
    for name, text in {
        "weights": "The pretrained DINOv2, ResNet or I3D: a Hugging Face name, a directory or a"
            " file. A name may end in @revision, and a run pins its commit. With flow it may be"
            " empty, for motion alone.",
        "steps_per_second": "The number of feature vectors for a second of video.",
        "width": "The width of the network's frames, whatever the video's aspect ratio.",
        "height": "The height of the network's frames.",
        "picture_rate": "The frame rate of videos that are image directories, or 0 if unknown.",
        "motion": "flow describes optical flow, and runs the network only at keyframes. backbone"
            " runs it at every step, and takes the change in its maps, as I3D's RGB stream alone"
            " always does. tvl1 is the paper's two-stream I3D, with both streams' weights in the"
            " directory encoder.weights.",
    }.items()
}
_MODEL = {
    "model.core": Field(_select_by_method("convolutions", "lstm"),
        "The OAR's core. lstm is Eq. 2, gru is MiniROAD's, convolutions are causal, dense has no"
        " memory (Table 9), and custom is Extensions.core. The default follows train.method.",
        _CORES),
    "model.head": Field(_select_by_method("sigmoid", "softmax"),
        "The action head of every branch: sigmoid in staged training, else softmax (Eq. 4).",
        one_of("softmax", "sigmoid")),
    "model.input_limit": Field(_select_by_method(1.2, 0.0),
        "The maximum root mean square of a step's standardised features, so that novel input"
        " gives no extreme scores. 0: no limit. The default follows train.method.", NOT_NEGATIVE),
    "model.trunk_size": Field(128,
        "D, the width of the dense layer that feeds the TPG and the OAR.", between(1, 16384)),
    "model.hidden_size": Field(64, "The width of the core.", between(1, 16384)),
    "model.proposals": Field("wtalc",
        "The TPG. basnet gives WOAD+.", one_of("wtalc", "basnet"), _NOT_STAGED),
    "model.layer_norm": Field(False, "Layer normalization in the trunk, as in MiniROAD."),
    "model.anticipation": Field(0,
        "Not in the paper: the number of future steps to score.", between(0, 64), _NOT_STAGED),
    "model.pool_steps": Field(3, "M in Eq. 3. 0 disables temporal pooling.", between(0, 64)),
    "model.shortcut": Field(True,
        "Not in the paper: the action head reads the trunk's output as well as the core's."),
    "model.blend": Field(True,
        "Not in the paper: online scores combine the OAR's with the TPG's.", ANY, _NOT_STAGED),
    "model.paper_init": Field(False,
        "The authors' initialisation: dense weights from N(0, 0.001²), LSTM biases from N(0, 1)."),
    "model.video_shift": Field(1.2,
        "Not in the paper: the standard deviation of a Gaussian vector that training adds to all"
        " of a video's features, so that the scene does not identify the video.", NOT_NEGATIVE),
    "model.input_dropout": Field(0.7, "Dropout on the input features.", BELOW_ONE),
    "model.trunk_dropout": Field(0.5, "Dropout on the trunk's output.", BELOW_ONE),
    "model.lstm_dropout": Field(0.0, "Further dropout on the core's input.", BELOW_ONE),
    "model.head_dropout": Field(0.5, "Dropout on the inputs of both heads.", BELOW_ONE),
}
_MOTION = {
    "motion.branch": Field(True,
        "Not in the paper: optical flow, where the encoder gives it, has its own model with no"
        " shortcut, blending or input limit, whose scores are fused with those of appearance."
        " False concatenates the two streams, as the paper does."),
    "motion.core": Field("convolutions", "That branch's model.core.", _CORES, _BRANCH),
    "motion.video_shift": Field(0.3, "That branch's model.video_shift.", NOT_NEGATIVE, _BRANCH),
    "motion.input_dropout": Field(0.4, "That branch's model.input_dropout.", BELOW_ONE, _BRANCH),
    "motion.average": Field(0.99, "That branch's train.average, unless train.average is 0.",
        between(0.001, 0.9999), _BRANCH | _NOT_MINIROAD),
    "motion.window": Field(128,
        "Replaces train.window where there is a motion branch. train.batch_steps grows in"
        " proportion, and a batch takes one window of a video with segments.",
        POSITIVE, _BRANCH | _NOT_MINIROAD),
    "motion.weight": Field(0.5,
        "Motion's weight in the fused scores, until motion.choose_weight replaces it.",
        FRACTION, _BRANCH | _NOT_MINIROAD),
    "motion.choose_weight": Field(True,
        "Cross-validate that weight on the training videos, at the first mining.",
        ANY, _BRANCH | _NOT_MINIROAD),
}
_LABELS = {
    "supervision.segment_share": Field(1.0,
        "The fraction of the videos with segments that may use them. 0 is weak supervision, 1 is"
        " strong, and values between are the mixed supervision of Tables 7 and 8.", FRACTION),
    "supervision.truth_share": Field(1.0,
        "The fraction of those that train the OAR on their segments, drawn at each mining. The"
        " others train it on the TPG's proposals.", FRACTION, _JOINT),
    "mining.rule": Field("soft",
        "How the TPG's scores become labels. wtalc is the paper's thresholds, basnet is WOAD+'s,"
        " and soft gives smoothed labels.", one_of("soft", "wtalc", "basnet"), _JOINT),
    "mining.first": Field(150,
        "Iterations before the first mining. Until then the OAR needs segments.", POSITIVE, _JOINT),
    "mining.every": Field(50, "N, the iterations between minings.", POSITIVE, _JOINT),
}
_TRAIN = {
    "train.method": Field("joint",
        "joint is the paper's algorithm: the TPG and the OAR learn together, with mining between"
        " rounds. staged mines labels of any shape once, and then trains the OAR. miniroad trains"
        " on segments as MiniROAD does. See docs/departures.md.",
        one_of("joint", "staged", "miniroad")),
    "train.steps": Field(0,
        "Iterations. 0 gives about ten epochs, from 600 to 30,000 iterations.", NOT_NEGATIVE),
    "train.batch_videos": Field(64,
        "The maximum number of videos in a batch, or MiniROAD's number of windows.",
        between(1, 4096), _NOT_STAGED),
    "train.batch_steps": Field(768,
        "The approximate number of time steps in a batch. With 0, joint training takes"
        " train.batch_videos videos, and staged training 12 windows.", NOT_NEGATIVE, _NOT_MINIROAD),
    "train.pairs": Field(0,
        "Pairs of videos with a common class in each batch, for the CAS loss (Eq. 1).",
        NOT_NEGATIVE, _JOINT),
    "train.max_steps": Field(750, "Longer videos are cropped at random.", POSITIVE, _JOINT),
    "train.window": Field(64, "The time steps in each training sequence of the OAR.", POSITIVE),
    "train.standardize": Field(True,
        "Give each feature mean 0 and about unit variance on the training set."),
    "train.background": Field(True,
        "Add a background class to the MIL loss, for videos without tags.", ANY, _JOINT),
    "train.balance": Field(0.7,
        "A class with n steps has a loss weight of about n^-balance.", FRACTION, _NOT_MINIROAD),
    "train.scale_to_data": Field(True,
        "Scale video_shift, input_dropout, head_dropout and balance down for over 200 videos, or"
        " under 128 features. The log gives the resulting values.", ANY, _NOT_MINIROAD),
    "train.proposal_weight": Field(1.0,
        "λ in Eq. 6, the weight of the TPG's loss.", NOT_NEGATIVE, _JOINT),
    "train.self_training": Field(1.0,
        "Not in the paper: the weight of a frame loss that trains the TPG on the OAR's labels.",
        NOT_NEGATIVE, _JOINT),
    "train.learning_rate": Field(2e-3, "Adam's constant learning rate.", POSITIVE),
    "train.weight_decay": Field(0.05, "The weight decay.", NOT_NEGATIVE),
    "train.decoupled_decay": Field(True,
        "True is AdamW. False adds the decay to Adam's gradient.", ANY, _NOT_MINIROAD),
    "train.average": Field(0.98,
        "The decay of a moving average of the weights, which mines and is the result. 0: none.",
        BELOW_ONE, _NOT_MINIROAD),
    **LOOP_FIELDS,
}
_EVAL = {
    "eval.ambiguous": Field("background",
        "THUMOS's Ambiguous steps count as background, or are dropped as in LSTR.",
        one_of("background", "drop")),
    "eval.start_protocol": Field("starts_only_reset",
        "The candidates for P-AP. starts_only_reset takes the generated starts. stable is the"
        " authors' code: every other step is a candidate with score 0, and a video's last class"
        " carries over to the next video.", one_of("starts_only_reset", "stable")),
    "eval.start_score": Field(True, "False generates starts from action scores alone (Table 9)."),
    "eval.every": Field(200,
        "Iterations between measuring the validation videos and the pseudo labels. 0: never.",
        NOT_NEGATIVE),
    "eval.folds": Field(2,
        "The folds in which thresholds are cross-validated, which doubles the training time."
        " With 0 they are chosen on the training videos.", zero_or(between(2, 20))),
    "eval.false_alarms_per_hour": Field(0.0,
        "A false-alarm budget for the thresholds. 0 maximises event F1.", NOT_NEGATIVE),
}
# fmt: on

SCHEMA = Schema(
    "woad",
    "woad_jax",
    {"seed": SEED_FIELD} | _DATA | _ENCODER | _MODEL | _MOTION | _LABELS | _TRAIN | _EVAL,
    replacements={
        "train.joint": "Set config.train.method to joint or staged.",
        "train.miniroad": "Set config.train.method to miniroad.",
        "model.rnn": "Set config.model.core to lstm or gru.",
        "model.recurrent": "For no RNN, set config.model.core to dense.",
    },
)
