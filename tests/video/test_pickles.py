"""Pickled arrays and PyTorch files: read right, and never run."""

import io
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from video_jax.errors import InputError
from video_jax.networks.weights import read_tensors
from video_jax.pickles import read_npy

ARRAYS = [
    np.arange(6.0).reshape(2, 3),
    np.asfortranarray(np.arange(6, dtype=">i2").reshape(3, 2)),
    np.zeros((0, 2)),
]


def add_npy_header(pickled):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"descr": "|O", "fortran_order": False, "shape": (3,)}
    )
    return file.getvalue() + pickled


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_object_arrays_read_as_numpy_reads_them(tmp_path, protocol):
    content = np.fromiter([*ARRAYS, [np.float32(1.5), "é"]], object)
    (tmp_path / "a.npy").write_bytes(add_npy_header(pickle.dumps(content, protocol)))
    *arrays, rest = read_npy(tmp_path / "a.npy")
    for actual, expected in zip(arrays, ARRAYS, strict=True):
        np.testing.assert_array_equal(actual, expected)
    assert rest == [1.5, "é"]


def test_python_2_stored_array_data_as_text(tmp_path):
    array = np.full(200, -1.5, "f4")
    pickled = pickle.dumps(np.fromiter([array], object), 3)
    opcode = pickle.BINBYTES + (800).to_bytes(4, "little")
    assert pickled.count(opcode) == 1
    (tmp_path / "a.npy").write_bytes(
        add_npy_header(pickled.replace(opcode, pickle.BINSTRING + opcode[1:]))
    )
    np.testing.assert_array_equal(read_npy(tmp_path / "a.npy")[0], array)


def test_a_large_pickle_is_never_whole_in_memory(tmp_path):
    np.save(
        tmp_path / "a.npy", np.fromiter((np.full(100_000, float(i)) for i in range(50)), object)
    )
    tracemalloc.start()
    assert read_npy(tmp_path / "a.npy", keep=lambda array: array[0]) == list(range(50))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * 800_000


@pytest.mark.parametrize(("wrap", "read"), [(add_npy_header, read_npy), (bytes, read_tensors)])
def test_other_callables_are_refused_and_not_run(tmp_path, wrap, read):
    (tmp_path / "a").write_bytes(wrap(pickle.dumps(Touch(tmp_path / "ran"))))
    with pytest.raises(InputError, match="refused"):
        read(tmp_path / "a")
    assert not (tmp_path / "ran").exists()


@pytest.fixture(scope="module", params=[True, False], ids=["zip", "legacy"])
def saved(request, torch, tmp_path_factory):
    base = torch.arange(24.0).reshape(4, 6)
    tensors = {
        "view": base.T[1:4, ::2],
        "base": base,
        "half": base.bfloat16(),
        "count": torch.tensor(3),
        "parameter": torch.nn.Parameter(base + 1),
    }
    path = tmp_path_factory.mktemp("torch") / "a.pth"
    content = {
        "epoch": 2,
        "state_dict": {f"module.{name}": tensor for name, tensor in tensors.items()},
    }
    torch.save(content, path, _use_new_zipfile_serialization=request.param)
    return path, {name: tensor.detach().float().numpy() for name, tensor in tensors.items()}


def test_torch_files_read_as_torch_wrote_them(saved):
    path, expected = saved
    assert {name: value.astype("f4").tolist() for name, value in read_tensors(path).items()} == {
        name: value.tolist() for name, value in expected.items()
    }


@settings(max_examples=200)
@given(st.lists(st.tuples(st.floats(0, 1), st.binary(max_size=2)), min_size=1, max_size=3))
def test_damaged_files_are_read_or_refused(saved, edits):
    sample = add_npy_header(pickle.dumps(np.fromiter(ARRAYS, object), 2))
    for content, read in ((saved[0].read_bytes(), read_tensors), (sample, read_npy)):
        damaged = bytearray(content)
        for position, inserted in edits:
            damaged[int(position * len(content)) : int(position * len(content)) + 1] = inserted
        (path := saved[0].with_name("damaged")).write_bytes(damaged)
        try:
            read(path)
        except InputError as error:  # any other exception fails the test
            assert str(path) in str(error)


@pytest.mark.parametrize("zipped", [False, True])
def test_a_checkpoint_with_a_schedulers_state_is_read(torch, tmp_path, zipped):
    layer = torch.nn.Linear(2, 3)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(torch.optim.SGD(layer.parameters(), 1), [5])
    content = {"state_dict": layer.state_dict(), "scheduler": scheduler.state_dict()}
    torch.save(content, tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)
    assert read_tensors(tmp_path / "a.pth")["weight"].tolist() == layer.weight.tolist()
