"""The ResNet, the encoder and the feature store."""

import dataclasses
import shutil

import filelock
import jax
import numpy as np
import pytest
import safetensors.numpy

from tests import helpers
from video_jax.errors import InputError
from video_jax.features import store, store_writer
from video_jax.features.backbones import BackboneOutput
from video_jax.features.encoder import load_encoder
from video_jax.features.extraction import extract_features
from video_jax.features.recipe import Recipe
from video_jax.features.spec import BackboneSpec
from video_jax.features.store_writer import StoreWriter
from video_jax.files import compute_digest, read_json, write_json
from video_jax.media.decode import VideoReader
from video_jax.media.sources import find_videos
from video_jax.media.write import write_video
from video_jax.networks import hub, resnet, torch_layout
from woad_jax import extract
from woad_jax.datasets import gestures

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def encoder(recipe):
    return load_encoder(Recipe(**recipe, motion="backbone"))


def encode_frames(encoder, frames, state=None):
    inputs = [encoder.convert_image(frame, 0.0) for frame in frames]
    return encoder.encode([(state or encoder.initial_state(), inputs)])[0]


@pytest.fixture
def videos(video_folder, tmp_path):
    (tmp_path / "videos").mkdir()
    for path in sorted((video_folder / "videos").iterdir())[:3]:
        shutil.copy(path, tmp_path / "videos")
    return tmp_path / "videos"


@pytest.mark.parametrize("depth", [18, 50])
def test_resnet_equals_pytorch(torch, depth):
    from tests import torch_networks

    tensors = helpers.make_resnet_tensors(depth)
    frames = np.random.default_rng(0).integers(0, 255, (2, 45, 64, 3), dtype=np.uint8)
    model = resnet.ResNet(resnet.infer_depth(tensors, ""))
    actual = jax.jit(model.apply)(
        torch_layout.convert_state_dict(tensors), resnet.normalize_pixels(frames)
    )
    expected = torch_networks.compute_resnet_stages(
        torch_networks.convert_to_torch(tensors), torch_networks.normalize_frames(frames)
    )
    for stage, reference in zip(actual, expected, strict=True):
        np.testing.assert_allclose(
            stage, reference.permute(0, 2, 3, 1), atol=1e-4 * reference.max().item()
        )


def test_the_encoder_equals_pytorch_whether_batched_or_streamed(torch, encoder):
    from tests import torch_networks

    frames = list(helpers.render_lamp("red", 1, 1.5, seconds=2))
    weights = torch_networks.convert_to_torch(helpers.make_resnet_tensors(18))
    batched = encode_frames(encoder, frames)
    state = encoder.initial_state()
    previous = None
    for frame, expected in zip(frames, batched, strict=True):
        reference, previous = torch_networks.run_encoder_step(weights, frame, previous)
        np.testing.assert_allclose(encode_frames(encoder, [frame], state)[0], expected, atol=1e-4)
        np.testing.assert_allclose(reference[0], expected, atol=1e-4)


def test_waving_differs_from_holding_a_hand_up(encoder):
    wave = [
        np.array(frame[::5, ::5])
        for frame in gestures.render_video("wave", 0, 9, np.random.default_rng(0))
    ]
    waving, holding = (encode_frames(encoder, pair)[1] for pair in (wave[:4:3], wave[3:4] * 2))
    np.testing.assert_array_equal(waving[:768], holding[:768])  # the same pose
    assert waving[1536:].min() >= 0 < waving[1536:].mean() and not holding[1536:].any()


def test_dinov2_equals_pytorch(torch):
    from tests import torch_networks
    from video_jax.networks.weights import read_tensors

    try:
        encoder = load_encoder(Recipe(motion="backbone"))
    except InputError as error:
        pytest.skip(f"needs the hub: {error}")
    weights = torch_networks.convert_to_torch(
        read_tensors(hub.find_weights(encoder.recipe.weights))
    )
    state, previous = encoder.initial_state(), None
    for frame in np.random.default_rng(0).integers(
        0, 255, (2, *encoder.recipe.size[::-1], 3), dtype=np.uint8
    ):
        reference, previous = torch_networks.run_encoder_step(weights, frame, previous)
        np.testing.assert_allclose(encode_frames(encoder, [frame], state), reference, atol=1e-3)


def test_hub_weights_know_imagenet(shared):
    from video_jax.networks.weights import read_tensors

    try:
        tensors = read_tensors(hub.find_weights("timm/resnet18.a1_in1k"))
    except InputError as error:
        pytest.skip(f"needs the hub: {error}")
    with VideoReader(next((shared / "videos/jhmdb/videos/shoot_bow").iterdir())) as reader:
        frame = reader.to_rgb(next(reader.read_frames()), (288, 224))
    stages = jax.jit(resnet.ResNet(18).apply)(
        torch_layout.convert_state_dict(tensors), resnet.normalize_pixels(frame[None])
    )
    logits = stages[-1].mean(axis=(0, 1, 2)) @ tensors["fc.weight"].T + tensors["fc.bias"]
    assert 456 in np.argsort(-logits)[:5]  # ImageNet's "bow"


def test_the_store_notices_changed_videos_and_recipes(videos, recipe, tmp_path):
    def extract_names(**overrides):
        return extract_features(videos, tmp_path / "store", {**recipe, **overrides}).done

    names = extract_names()
    assert len(names) == 3 and extract_names() == []
    write_video(videos / f"{names[1]}.mp4", helpers.render_lamp("", 0, 0, seconds=2), 10)
    assert extract_names() == [names[1]]
    assert len(np.load(store.get_array_path(tmp_path / "store", names[1]))) == 10
    assert extract_names(steps_per_second=2.0) == names
    assert extract_names() == []  # a default setting does not override the store's


def test_bad_videos_are_named_and_the_good_ones_kept(videos, recipe, tmp_path):
    import av

    (videos / "empty.mp4").touch()
    (videos / ".DS_Store").write_text("junk")
    (videos / "._hidden.mp4").write_text("junk")
    with av.open(str(videos / "sound.mp4"), "w") as container:
        stream = container.add_stream("aac", 8000)
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000), "f4"), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode()])
    flags = helpers.format_flags({f"encoder.{name}": value for name, value in recipe.items()})
    message = helpers.get_error_message(extract.main, videos, f"--out={tmp_path / 'store'}", *flags)
    assert (
        "2 of 5" in message
        and "empty.mp4: the file is empty" in message
        and "sound.mp4: can't be opened as video (it has no video" in message
    )
    assert len(store.find_arrays(tmp_path / "store")) == 3


def test_extraction_resumes_after_a_kill(video_folder, recipe, tmp_path):
    flags = helpers.format_flags({f"encoder.{name}": value for name, value in recipe.items()})
    with filelock.FileLock(
        tmp_path / "a/.locks" / compute_digest("-clip é 9")
    ):  # so that it can't finish
        process = helpers.start_process(
            "woad_jax.extract", video_folder / "videos", f"--out={tmp_path / 'a'}", *flags
        )
        helpers.wait_until(lambda: len(list(tmp_path.glob("a/features/[!.]*.json"))) > 1, process)
        process.kill()
        process.communicate()
    resumed = extract_features(video_folder / "videos", tmp_path / "a", recipe)
    assert len(resumed.reused) > 1 and resumed.done
    for index in range(2):
        extract_features(video_folder / "videos", tmp_path / "b", recipe, shard=(index, 2))
    actual, expected = (
        {k: v.read_bytes() for k, v in store.find_arrays(tmp_path / name).items()} for name in "ab"
    )
    assert actual == expected and len(actual) == 15


@pytest.mark.parametrize("motion", ["flow", "backbone"])
def test_a_videos_features_do_not_depend_on_those_extracted_with_it(
    videos, recipe, tmp_path, motion
):
    write_video(videos / "long.mp4", helpers.render_scenes([1, 2], 160, pan=0.3), 10)
    recipe = {**recipe, "motion": motion}
    extract_features(videos, tmp_path / "together", recipe)
    for video in videos.iterdir():
        extract_features(video, tmp_path / "alone", recipe)
    together, alone = (
        {k: v.read_bytes() for k, v in store.find_arrays(tmp_path / name).items()}
        for name in ("together", "alone")
    )
    assert together == alone and len(alone) == 4


def test_batches_span_videos_and_the_next_is_sent_before_the_last_is_fetched(
    video_folder, encoder, tmp_path, monkeypatch
):
    calls, spans, submit = [], [], encoder.submit_steps

    def record_submit(sources):
        calls.append("submit")
        spans.append(len({id(state) for state, _ in sources}))
        fetch = submit(sources)
        return lambda: (calls.append("fetch"), fetch())[1]

    monkeypatch.setattr(encoder, "submit_steps", record_submit)
    monkeypatch.setattr(store_writer, "_DECODER_COUNT", 3)
    StoreWriter(tmp_path, encoder, lambda outcome: None).extract_videos(
        find_videos(video_folder / "videos")
    )
    assert calls[:4] == ["submit", "submit", "fetch", "submit"] and max(spans) > 1


def test_a_video_that_another_process_holds_is_done_last(videos, encoder, tmp_path):
    paths, order = find_videos(videos), []
    locked_name, *others = paths
    (tmp_path / "store/.locks").mkdir(parents=True)
    (lock := filelock.FileLock(tmp_path / "store/.locks" / compute_digest(locked_name))).acquire()

    def record_outcome(outcome):
        order.append(outcome.name)
        if len(order) == len(others):
            lock.release()

    StoreWriter(tmp_path / "store", encoder, record_outcome).extract_videos(paths)
    assert sorted(order[:-1]) == sorted(others) and order[-1] == locked_name


def test_a_store_without_flow_stays_as_its_runs_need_it(videos, recipe, tmp_path):
    names = extract_features(videos, tmp_path / "store", {**recipe, "motion": "backbone"}).done
    for sidecar in (tmp_path / "store/features").glob("*.json"):  # version 1 may lack `motion`
        write_json(
            sidecar,
            (content := read_json(sidecar))
            | {"recipe": {k: v for k, v in content["recipe"].items() if k != "motion"}},
        )
    shutil.copy(videos / f"{names[0]}.mp4", videos / "new.mp4")
    result = extract_features(videos, tmp_path / "store", recipe)
    assert (result.reused, result.done) == (names, ["new"])
    arrays = store.find_arrays(tmp_path / "store")
    assert arrays["new"].read_bytes() == arrays[names[0]].read_bytes()


def test_features_made_elsewhere_are_never_overwritten(videos, recipe, feature_folder):
    with pytest.raises(InputError, match="made elsewhere"):
        extract_features(videos, feature_folder, recipe)


def test_other_weights_are_refused(encoder, tmp_path):
    with pytest.raises(InputError, match="trained on checksum 0123"):
        load_encoder(dataclasses.replace(encoder.recipe, checksum="0123"))
    with pytest.raises(InputError, match="no such file or folder"):
        load_encoder(encoder.recipe.relocate_weights(tmp_path / "gone"))


def test_a_misspelt_recipe_field_is_refused(videos, recipe, tmp_path):
    with pytest.raises(InputError, match="widht"):
        extract_features(videos, tmp_path / "store", {**recipe, "widht": 128})


class MeanColourBackbone:
    spec, checksum = BackboneSpec(batch_sizes=(2,)), "none"

    def __call__(self, frames):
        assert len(frames) == 2
        return BackboneOutput(frames.mean(axis=(1, 2)), (frames[..., :1].astype("f4"),))


def test_any_object_can_be_the_backbone():
    encoder = load_encoder(
        Recipe("custom", width=32, height=32, motion="backbone"), MeanColourBackbone()
    )
    rows = encode_frames(encoder, [np.full((8, 8, 3), grey, np.uint8) for grey in (10, 30, 35)])
    assert encoder.recipe.checksum == "none"
    assert rows[2].tolist() == [35] * 3 + [30] * 3 + [5] * 17


def test_clips_overlap_by_their_length_minus_their_stride(tmp_path):
    class FirstPixelsBackbone:
        spec, checksum = BackboneSpec(clip_length=5, stride=2, batch_sizes=(1,)), "none"

        def __call__(self, clips):
            return BackboneOutput(clips[:, :, 0, 0, 0], ())

    frames = [np.full((32, 32, 3), 30 * index, np.uint8) for index in range(1, 8)]
    write_video(tmp_path / "a.mp4", frames, 10)
    encoder = load_encoder(Recipe("custom"), FirstPixelsBackbone())
    state = encoder.initial_state()
    with VideoReader(tmp_path / "a.mp4") as reader:
        rows = [encoder.encode([(state, [s.input])])[0][0] for s in encoder.read_steps(reader)]
    expected = [[1, 1, 1, 1, 2], [1, 1, 2, 3, 4], [2, 3, 4, 5, 6], [4, 5, 6, 7, 7]]
    assert np.round(np.array(rows)[:, :5] / 30).tolist() == expected


def test_a_backbones_version_invalidates_only_its_own_features():
    backbone = MeanColourBackbone()
    trained = load_encoder(Recipe("custom"), backbone).recipe
    backbone.spec = dataclasses.replace(backbone.spec, version=2)
    assert load_encoder(Recipe("custom"), backbone).recipe.version == 2
    assert load_encoder(trained, MeanColourBackbone()).recipe.version == 1
    with pytest.raises(InputError, match="version 2, but the model was trained on version 1"):
        load_encoder(trained, backbone)


@pytest.mark.parametrize("name", ["layer1.0.se.fc1.weight", "embeddings.register_tokens"])
def test_weights_of_an_unknown_variant_are_refused(recipe, tmp_path, name):
    tensors = safetensors.numpy.load_file(hub.find_weights(recipe["weights"]))
    if "register" in name:
        tensors = {"encoder.layer.0.layer_scale1.lambda1": np.ones(1)}
    safetensors.numpy.save_file(tensors | {name: np.ones((1, 1))}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=f"nothing would use {name}"):
        load_encoder(Recipe(str(tmp_path)))


def test_a_hub_model_is_pinned_to_its_commit(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    model, (old_commit, new_commit) = tmp_path / "models--some--model", ("a" * 40, "b" * 40)
    shutil.copytree(recipe["weights"], model / "snapshots" / old_commit)
    (model / "refs").mkdir()
    (model / "refs/main").write_text(old_commit)
    trained = load_encoder(Recipe("some/model")).recipe
    assert trained.weights == f"some/model@{old_commit}"
    (model / "snapshots" / new_commit).mkdir()
    (model / "snapshots" / new_commit / "model.safetensors").write_text("another model")
    (model / "refs/main").write_text(new_commit)
    assert load_encoder(trained).recipe == trained
