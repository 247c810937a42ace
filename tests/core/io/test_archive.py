import io
import os
import zipfile

import numpy as np
import pytest

import minidl as dl
from minidl.io import archive
from tests.fuzz import allocating_under, mutations, survivors

ARRAYS = {"w": np.arange(12.0).reshape(3, 4).T, "file": np.array(["a", "bé"]), "empty": np.zeros((0, 2))}


def npy(shape, descr="<f8", payload=b""):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": descr, "fortran_order": False, "shape": shape})
    return stream.getvalue() + payload


def zipped(**members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as file:
        for name, contents in members.items():
            file.writestr(f"{name}.npy", contents)
    return stream.getvalue()


def test_round_trip_keeps_the_name_and_opens_in_numpy(tmp_path):
    archive.write(tmp_path / "model", {"note": "λ", "steps": [1, 2]}, ARRAYS)
    meta, arrays = archive.read(tmp_path / "model")
    assert meta == {"note": "λ", "steps": [1, 2]}
    np.testing.assert_equal(arrays, ARRAYS)
    assert os.listdir(tmp_path) == ["model"]
    with np.load(tmp_path / "model") as plain:
        np.testing.assert_array_equal(plain["w"], ARRAYS["w"])


def test_a_failed_write_leaves_the_old_file(tmp_path):
    archive.write(tmp_path / "a.npz", {"n": 1}, ARRAYS)
    with pytest.raises(ValueError, match="allow_pickle"):
        archive.write(tmp_path / "a.npz", {"n": 2}, {"w": np.ones(3), "bad": np.array([{}])})
    assert archive.read(tmp_path / "a.npz")[0] == {"n": 1}
    assert os.listdir(tmp_path) == ["a.npz"]


def test_other_versions_and_other_files_are_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", 99)
        archive.write(tmp_path / "future.npz", {}, {})
    with pytest.raises(ValueError, match="format version 99"):
        archive.read(tmp_path / "future.npz")
    np.savez(tmp_path / "plain.npz", x=np.ones(2))
    with pytest.raises(ValueError, match="not a model or a checkpoint"):
        archive.read(tmp_path / "plain.npz")


def test_pickles_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([{"a": 1}]))
    with pytest.raises(ValueError, match="pickled"):
        archive.read_arrays(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("member", "cause"),
    [
        (npy((2**40,)), "the limit is 16 GiB"),
        (npy((2**62, 2**62)), "the limit is 16 GiB"),
        (npy((2**28,)), "does not hold"),
        (npy((-1, -1), payload=bytes(8)), "impossible"),
        (npy((2**70, 0)), "impossible"),
        (npy((2**60,), "<U0"), "impossible"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "not a plain array"),
    ],
    ids=range(7),
)
def test_false_claims_are_refused_before_anything_is_allocated(tmp_path, member, cause):
    (tmp_path / "a.npz").write_bytes(zipped(honest=npy((2**18,), payload=bytes(2**21)), false=member))
    with allocating_under(2**20), pytest.raises(ValueError, match=cause):
        archive.read_arrays(tmp_path / "a.npz")


def test_too_many_arrays_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_ARRAYS", 2)
    np.savez(tmp_path / "a.npz", a=1, b=2, c=3)
    with pytest.raises(ValueError, match="the limit is 2"):
        archive.read_arrays(tmp_path / "a.npz")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_fuzzed_npz_never_gives_other_numbers(tmp_path, save):
    save(tmp_path / "a.npz", w=ARRAYS["w"])
    versions = mutations((tmp_path / "a.npz").read_bytes(), 600)
    for arrays in survivors(archive.read_arrays, tmp_path / "a.npz", versions):
        np.testing.assert_array_equal(arrays.get("w", ARRAYS["w"]), ARRAYS["w"])


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::SyntaxWarning", "ignore:Reading `.npy`")
def test_fuzzed_array_headers_with_sound_checksums(tmp_path):
    versions = (zipped(w=member) for member in mutations(npy((3, 4), payload=bytes(96)), 1000, hot=70))
    assert all(a["w"].nbytes <= 120 for a in survivors(archive.read_arrays, tmp_path / "a.npz", versions))


def test_fuzzed_model_never_gives_other_weights(tmp_path):
    model = dl.Sequential([dl.Dense(2, 3), dl.ReLU(), dl.Dense(3, 1)], backend="numpy")
    model.save(tmp_path / "model.npz")
    versions = mutations((tmp_path / "model.npz").read_bytes(), 400)
    for loaded in survivors(lambda path: dl.load(path, backend="numpy"), tmp_path / "model.npz", versions):
        np.testing.assert_array_equal(loaded.params, model.params)
