import gzip
import json
import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose
from scipy.special import softmax

from okfem_jax import (
    InputError,
    evaluate_run,
    load_classifier,
    load_config,
    load_keyframer,
    recognize,
    train_and_evaluate,
)
from okfem_jax.recognition import datasets, pretrained, word_embeddings
from okfem_jax.recognition.config import TEXT_MODEL
from okfem_jax.recognition.inputs import ClipReader
from okfem_jax.recognition.networks import ClipNetwork, KeyFeatures
from tests import helpers
from video_jax.features.backbones import load_backbone
from video_jax.features.extraction import extract_features
from video_jax.features.recipe import Recipe
from video_jax.media.decode import VideoReader
from video_jax.media.write import write_video
from video_jax.networks import i3d, resnet, sentences
from video_jax.training.metric_log import read_metrics

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def data_root(tmp_path_factory):
    root = helpers.write_clip_folder(tmp_path_factory.mktemp("clips"), 5)
    (root / "words.txt").write_text("red 1 0 0 2\nblue 0 1 3 0\n")
    return root


def make_frozen_config(data_root, recipe, **overrides):
    small = {
        "model.weights": recipe["weights"],
        "frames.width": 64,
        "frames.height": 48,
        "train.steps": 40,
        "train.batch_size": 8,
        "data.split_rule": "shuffled",  # one test clip of each class
    }
    return load_config(
        "okfem_folder",
        {"data.root": data_root, "model.words": data_root / "words.txt", **small, **overrides},
    )


def make_i3d_tensors(channels=3):
    return helpers.make_random_tensors(
        jax.eval_shape(i3d.I3d().init, jax.random.key(0), np.zeros((1, 8, 32, 32, channels)))
    )


@pytest.mark.parametrize(
    "name",
    ["i3d", "resnet18", "resnet18 of 2018", pytest.param("resnet152", marks=pytest.mark.slow)],
)
def test_each_network_equals_pytorch_through_its_file(torch, tmp_path, name):
    from tests import torch_networks

    backbone, is_2018 = name.split()[0], "2018" in name
    depth = backbone.removeprefix("resnet")
    tensors = (
        make_i3d_tensors()
        if name == "i3d"
        else helpers.make_resnet_tensors(int(depth), 3, padded_shortcuts=is_2018)
    )
    weights = torch_networks.convert_to_torch(
        {**tensors, "fc.bias": np.zeros(400 if is_2018 else 700, "f4")}
    )
    torch.save(
        weights
        if name == "i3d"
        else {"state_dict": {"module." * is_2018 + k: v for k, v in weights.items()}},
        tmp_path / "a.pth",
    )
    start = pretrained.load_pretrained(backbone, str(tmp_path / "a.pth"), "", with_motion=False)
    clip = np.random.default_rng(0).normal(size=(1, 9, 37, 32, 3)).astype("f4")
    inputs = torch.tensor(clip).permute(0, 4, 1, 2, 3)
    if name == "i3d":
        actual = jax.jit(i3d.I3d().apply)(start.streams["rgb"], clip)
        expected = torch_networks.compute_i3d_features(weights, inputs)
    else:
        actual = jax.jit(resnet.ResNet(int(depth), start.fields["padded_shortcuts"]).apply)(
            start.streams["rgb"], clip
        )[-1]
        expected = torch_networks.compute_resnet_stages(weights, inputs)[-1].permute(0, 2, 3, 4, 1)
        assert (start.fields["pixels"][1][0] == 1 / 255) == is_2018
    assert_allclose(actual, expected, atol=1e-4 * expected.max().item())


def test_an_inflated_resnet_starts_as_the_frame_network(recipe):
    from video_jax.networks.torch_layout import convert_state_dict

    frame = np.random.default_rng(0).normal(size=(1, 32, 32, 3)).astype("f4")
    inflated = pretrained.load_pretrained(
        "resnet18", recipe["weights"], "", with_motion=True
    ).streams["rgb"]
    clip = np.concatenate([frame, frame[..., :2]], axis=-1)[:, None].repeat(4, axis=1)
    apply = jax.jit(resnet.ResNet(18).apply)
    assert_allclose(
        apply(inflated, clip)[-1][:, 0],
        apply(convert_state_dict(helpers.make_resnet_tensors(18)), frame)[-1],
        atol=1e-4,
    )


def test_key_features_start_as_the_warped_frame_and_its_motion():
    frames = np.random.default_rng(0).random((1, 1, 2, 8, 8, 3), "f4")
    offsets = np.zeros((1, 1, 2, 2, 2, 2), "f4")
    offsets[:, :, 1, ..., 1] = 0.25  # a cell is four pixels, so one pixel to the right
    (appearance, motion), _ = KeyFeatures().init_with_output(jax.random.key(0), frames, offsets)
    assert_allclose(
        appearance[..., :-1, :], (frames[:, :, 0, :, :-1] + frames[:, :, 1, :, 1:]) / 2, atol=1e-6
    )
    assert_allclose(motion, np.broadcast_to([0, 0.25], motion.shape), atol=1e-6)


def test_batched_itts_equals_a_reference_loop():
    rng, network = np.random.default_rng(0), ClipNetwork("frozen", 6, 0.0, word_size=5)
    visual, labels = rng.normal(size=(20, 7)).astype("f4"), rng.integers(6, size=20)
    weights = jax.tree.map(
        lambda leaf: rng.normal(0, 0.12 if leaf.ndim > 1 else 0.5, leaf.shape).astype("f4"),
        jax.eval_shape(
            lambda: network.init(jax.random.key(0), visual, method="predict_probabilities")
        ),
    )
    weights["params"]["plugin"]["words"] *= 4  # feedback strong enough to change the answer
    p, constants, lengths = weights["params"]["plugin"], weights["constants"], set()

    def iterate_itts(features, vector):
        history = []
        while len(history) < 10 and not (
            len(history) >= 3 and len({row.argmax() for row in history[-3:]}) == 1
        ):
            joined = np.concatenate([(features - constants["mean"]) * constants["scale"], vector])
            hidden = np.maximum(
                joined @ np.concatenate([p["visual"]["kernel"], p["words"]]) + p["visual"]["bias"],
                0,
            )
            vector = hidden @ p["refined"] + p["refined_bias"]
            history.append(softmax((vector @ p["classes"] + p["classes_bias"]).astype("f8")))
        lengths.add(len(history))
        return history

    expected = [
        max((iterate_itts(row, vector)[-1] for vector in constants["words"]), key=max)
        for row in visual
    ]
    assert_allclose(
        network.apply(weights, visual, method="predict_probabilities"), expected, atol=1e-3
    )
    assert len(lengths) > 2  # the stopping rule mattered
    losses = network.apply(
        weights,
        visual,
        labels,
        np.ones(20, bool),
        True,
        method="compute_losses",
        rngs={"dropout": jax.random.key(0)},
    )
    expected_losses = [
        np.mean([-np.log(row[label]) for row in iterate_itts(features, constants["words"][label])])
        for features, label in zip(visual, labels, strict=True)
    ]
    assert_allclose(losses, expected_losses, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("plugin", [False, True])
def test_clips_train_score_and_are_recognised_from_a_moved_run(
    data_root, recipe, tmp_path, capsys, plugin
):
    metrics = train_and_evaluate(
        make_frozen_config(data_root, recipe, **{"model.plugin": plugin}), tmp_path / "run"
    )
    assert metrics["accuracy"] == 100 and metrics["keyframe_ratio"] <= 30
    assert metrics["baselines"]["shuffled_videos"]["accuracy"] == pytest.approx(50, abs=25)
    assert evaluate_run(tmp_path / "run") == metrics
    write_video(tmp_path / "new.mp4", helpers.render_lamp("blue", 0, 9, 1, seed=77), 10)
    moved = shutil.move(tmp_path / "run", tmp_path / "moved")
    assert "gone.mp4" in helpers.get_error_message(
        recognize.main, tmp_path / "gone.mp4", tmp_path / "new.mp4", f"--workdir={moved}"
    )
    top = json.loads(capsys.readouterr().out)["classes"]
    assert [row["label"] for row in top] == ["blue", "red"] and sum(
        row["probability"] for row in top
    ) == pytest.approx(1, abs=1e-3)


def test_the_report_shows_the_confusion_matrix(browser, data_root, recipe, tmp_path):
    train_and_evaluate(make_frozen_config(data_root, recipe), tmp_path)
    (page := browser.new_page()).goto((tmp_path / "report.html").as_uri())
    assert page.locator(".matrix td").all_inner_texts() == ["1", "", "", "1"]


def make_reader(root, recipe, overrides, keyframer=None):
    return ClipReader(make_frozen_config(root, recipe, **overrides), keyframer or load_keyframer())


def test_the_choices_of_frames(recipe, tmp_path):
    write_video(path := tmp_path / "a.mp4", helpers.render_scenes([3, 4], 20, pan=1), 30)
    selected = {
        choice: {
            *make_reader(tmp_path, recipe, {"frames.choice": choice}).select_frames(path).indices
        }
        for choice in ("keyframes", "all", "even", "random", "others")
    }
    assert [len(selected[name]) for name in ("all", "random", "others")] == [40, 12, 12]
    keyframes, even = selected["keyframes"], sorted(selected["even"])
    assert {0, 20} <= keyframes and len(keyframes) <= 12 and not keyframes & selected["others"]
    assert len(even) == len(keyframes) and np.ptp(np.diff(even)) <= 1
    assert abs(even[0] - (39 - even[-1])) <= 1


def test_the_papers_rule_keeps_the_frames_whose_score_is_positive(recipe, tmp_path):
    write_video(path := tmp_path / "a.mp4", helpers.render_scenes([3, 4, 5, 6], 2), 30)
    paper = {"model.backbone": "resnet18", "frames.budget": False, "frames.windows": True}
    keyframer = load_keyframer()
    reader = make_reader(tmp_path, recipe, paper | {"frames.most": 4}, keyframer)
    assert reader.select_frames(path).indices.tolist() == [0, 2, 4, 6]  # more than a budget allows
    with VideoReader(path) as video:
        frames = np.array(
            [video.to_rgb(frame, keyframer.module.size) for frame in video.read_frames()]
        )
    offsets = keyframer.module.encode(keyframer.weights, frames).offsets
    pairs = np.array([[0, 0], [0, 2], [2, 4], [4, 6]])  # the module takes 15 frames a second
    assert_allclose(reader.read_clip(path).load_window(0).offsets, offsets[pairs], atol=1e-5)


@pytest.mark.parametrize("count", [3, 8, 21])
def test_a_3d_network_receives_all_frames_in_windows(recipe, tmp_path, count):
    write_video(path := tmp_path / "a.mp4", map(helpers.render_number, range(count)), 30)
    overrides = {"model.backbone": "resnet18", "model.key_features": False, "frames.choice": "all"}
    overrides |= {"frames.windows": True, "frames.most": 4, "frames.width": 96}
    windows = make_reader(tmp_path, recipe, overrides).read_clip(path)

    def read_numbers(window):
        return [helpers.read_number(pair[-1]) for pair in window.frames]

    indices = [read_numbers(windows.load_window(start)) for start in windows.starts]
    assert len(indices) == -(-count // 4) and np.unique(indices).tolist() == list(range(count))
    rng = np.random.default_rng(0)
    sampled = np.array([read_numbers(windows.sample_window(rng)) for _ in range(100)])
    assert (sampled.min(), sampled.max(), np.diff(sampled).max()) == (0, count - 1, 1)


def test_motion_distinguishes_clips_of_equal_appearance(recipe, tmp_path):
    frames = next(helpers.render_scenes([3], 1))
    for label, sign in (("left", -1), ("right", 1)):
        for index in range(5):
            clip = np.repeat(frames[None], 12, axis=0)
            for time, frame in enumerate(clip):
                left = 60 + 7 * index + sign * 3 * time
                frame[40:80, left : left + 30] = 255 - frames[:40, :30]
            write_video(tmp_path / f"videos/{label}/{index}.mp4", clip, 15)
    # One frame shows no direction.
    config = make_frozen_config(tmp_path, recipe, **{"frames.most": 1})
    assert train_and_evaluate(config, tmp_path / "run")["accuracy"] == 100
    scales = load_classifier(tmp_path / "run").weights["params"]["classes"]["kernel"]
    assert len(scales) == 3 * (768 + 259)


def test_a_focus_picks_the_part_of_the_frame_that_is_pooled(recipe):
    backbone = load_backbone(Recipe(**recipe | {"width": 64, "height": 64}))
    frames = np.random.default_rng(0).integers(256, size=(1, 64, 64, 3), dtype=np.uint8)
    focus = np.ones((1, 4, 4), np.float32)
    assert_allclose(backbone(frames, focus).appearance, backbone(frames).appearance, 1e-4, 1e-5)
    focus[:], focus[0, 1, 3] = 0, 7
    stages = resnet.ResNet(18).apply(backbone.weights, resnet.normalize_pixels(frames))
    assert_allclose(backbone(frames, focus).appearance[0, :256], stages[2][0, 1, 3], 1e-3, 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["i3d", "resnet18", "resnet152"])
def test_each_network_overfits_a_few_clips_end_to_end(data_root, tmp_path, backbone):
    overrides = {
        "data.root": data_root,
        "data.layout": "folder",
        "model.backbone": backbone,
        "model.words": data_root / "words.txt",
        "model.dropout": 0.0,
    }
    overrides |= {
        "frames.most": 2,
        "frames.width": 32,
        "frames.height": 32,
        "train.optimizer": "adamw",
        "train.learning_rate": {"i3d": 1e-4, "resnet18": 3e-4, "resnet152": 1e-4}[backbone],
        "train.steps": {"i3d": 120, "resnet18": 20, "resnet152": 45}[backbone],
        "train.batch_size": 8,
        "train.log_every": 5,
    }
    if backbone == "resnet152":  # statistics of eight tiny clips are too noisy for 150 layers
        overrides |= {"model.frozen_norm": True}
    train_and_evaluate(load_config("okfem_hmdb51", overrides), tmp_path)
    # Once the clips are learnt, Adam can spike, at an iteration that depends on rounding.
    assert min(row["loss"] for row in read_metrics(tmp_path)) < 0.1
    kernel = load_classifier(tmp_path).weights["params"]["key"]["W"]["kernel"]
    assert np.abs(kernel[0, 0]).max() > 0  # W trains with the classifier


def test_i3d_is_an_encoder_too(data_root, tmp_path):
    safetensors.numpy.save_file(make_i3d_tensors(), tmp_path / "rgb.safetensors")
    recipe = {
        "weights": str(tmp_path / "rgb.safetensors"),
        "width": 32,
        "height": 32,
        "steps_per_second": 25 / 16,
    }
    extract_features(data_root / "videos/red/1.mp4", tmp_path / "out", recipe)
    assert np.load(tmp_path / "out/features/1.npy").shape == (3, 2048)  # 1.3 s
    with pytest.raises(InputError, match="encodes clips, but the frozen backbone"):
        train_and_evaluate(make_frozen_config(data_root, recipe), tmp_path / "run")


def test_word_vectors_in_each_format(tmp_path):
    table = {"Hand": [9, 9], "hand": [1, 2], "clapping": [3, 4], "golf": [5, 6], "swing": [-1, 0]}
    text = "".join(f"{word} {x} {y}\n" for word, (x, y) in table.items())
    binary = b"5 2\n" + b"".join(
        word.encode() + b" " + np.array(row, "<f4").tobytes() + b"\n" for word, row in table.items()
    )
    for name, content in {
        "glove.txt": text.encode(),
        "w2v.txt": b"5 2\n" + text.encode(),
        "w2v.bin.gz": gzip.compress(binary),
    }.items():
        (tmp_path / name).write_bytes(content)
        vectors = word_embeddings.embed_from_file(
            ["handclapping", "GolfSwing", "golf_zzz", "zzz"], tmp_path / name
        )
        assert vectors[:3].tolist() == [[2, 3], [2, 3], [5, 6]] and vectors[3].all()
    with pytest.raises(InputError, match="none of the class names"):
        word_embeddings.embed_from_file(["zzz"], tmp_path / "glove.txt")


def test_related_actions_have_nearer_vectors(shared):
    names = ["run", "jogging", "brush_hair", "handclapping", "clap"]
    vectors = word_embeddings.embed_class_names(
        names, str(shared / "videos/word_vectors/actions.txt")
    )
    assert np.argsort(-vectors @ vectors.T, axis=1)[[0, 4], 1].tolist() == [1, 3]


def test_the_text_model_gives_its_published_example_similarities():
    texts = "The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."
    try:
        vectors = sentences.embed_texts(texts, TEXT_MODEL)
    except InputError as error:
        pytest.skip(f"needs the hub: {error}")
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    assert_allclose(
        (vectors @ vectors.T)[np.triu_indices(3, 1)], [0.6660, 0.1046, 0.1411], atol=1e-3
    )


def test_the_benchmarks_real_label_files(shared, tmp_path):
    labels = shared / "videos/labels"
    for split in (1, 2, 3):
        train, test = datasets.read_hmdb51(labels / "hmdb51", split)
        assert (len(dict(train)), len(dict(test)), len({label for _, label in train})) == (
            3570,
            1530,
            51,
        )
    for path in [*labels.glob("something_v1/*"), *labels.glob("kinetics400/*")]:
        shutil.copyfile(path, tmp_path / path.name.replace(".head", ""))
    train, test = datasets.read_something_something(tmp_path)
    assert len(train) == len(test) == 500 and any("," in label for _, label in train)
    shutil.copyfile(tmp_path / "kinetics-400_val.csv", tmp_path / "kinetics-400_train.csv")
    entries = datasets.read_kinetics(tmp_path)[1]
    assert len(entries) == 19906 and {label for _, label in entries} == set(
        (tmp_path / "label_map.txt").read_text().splitlines()
    )


def test_hmdb51_finds_real_files_despite_their_punctuation(shared):
    train, test = datasets.read_hmdb51(shared / "videos/labels/hmdb51", 1)
    files = (shared / "videos/jhmdb/videos").rglob("*.mp4")
    present = {datasets._to_benchmark_name(path.stem, "hmdb51") for path in files}
    assert (len(present & dict(train).keys()), len(present & dict(test).keys())) == (487, 189)
