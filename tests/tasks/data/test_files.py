"""The published data sets: their formats, the folders they are found in, and downloads."""

import gzip
import hashlib
import http.server
import io
import os
import pickle
import struct
import tarfile
import threading
from dataclasses import replace

import numpy as np
import pytest

from minidl.tasks import data
from minidl.tasks.data import formats, sources
from tests.fuzz import allocating_under, mutations, survivors

RNG = np.random.default_rng(0)
LABELS = np.array([3, 1, 9, 0], np.uint8)
GREY = RNG.integers(256, size=(4, 28, 28), dtype=np.uint8)
COLOUR = RNG.integers(256, size=(4, 3072), dtype=np.uint8)
TEXT = bytes(RNG.integers(32, 97, size=2000, dtype=np.uint8))


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    """No test here may reach the real mirrors, or the user's cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name, source in sources.SOURCES.items():
        monkeypatch.setitem(sources.SOURCES, name, replace(source, mirrors=()))


def idx(array):
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


def mnist_files(labels=LABELS, packed=True):
    arrays = {"images-idx3": np.resize(GREY, (len(labels), 28, 28)), "labels-idx1": labels}
    files = {f"{part}-{kind}-ubyte": idx(a) for part in ("train", "t10k") for kind, a in arrays.items()}
    return {f"{name}.gz": gzip.compress(raw, mtime=0) for name, raw in files.items()} if packed else files


def python2_pickle():
    """A batch as Python 2 wrote it, with byte strings and the old module names."""
    labels = b"".join(b"K%c" % label for label in LABELS)
    return (
        b"\x80\x02}q\x01(U\x0bbatch_labelq\x02U\x05batchq\x03U\x06labelsq\x04]q\x05(" + labels + b"e"
        b"U\x04dataq\x06cnumpy.core.multiarray\n_reconstruct\nq\x07cnumpy\nndarray\nq\x08K\x00\x85U\x01b\x87R"
        b"(K\x01K\x04M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
        b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89"
        b"T" + struct.pack("<I", COLOUR.size) + COLOUR.tobytes() + b"tbU\x09filenames](U\x05a.pngeu."
    )


def cifar_files(version):
    if version == "bin":
        records = np.column_stack([LABELS, COLOUR]).tobytes()
        return {f"cifar-10-batches-bin/{name}.bin": records for name in formats.CIFAR_BATCHES}
    return {f"cifar-10-batches-py/{name}": python2_pickle() for name in formats.CIFAR_BATCHES}


def tar(files):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, contents in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            archive.addfile(member, io.BytesIO(contents))
    return stream.getvalue()


def put(folder, files):
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents)


def assert_holds(dataset, images):
    np.testing.assert_array_equal(dataset.y_test, LABELS)
    raw = dataset.x_test * dataset.x_units.std[:, None, None] + dataset.x_units.mean[:, None, None]
    np.testing.assert_allclose(raw.reshape(images.shape), images, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "train", "test", "mean"),
    [
        ("mnist", [5, 0, 4, 1, 9], [7, 2, 1, 0, 4], [0.13066]),
        ("cifar10", [6, 9, 9, 4, 1], [3, 8, 8, 0, 6], [0.49140, 0.48216, 0.44653]),
    ],
)
def test_real_data(name, train, test, mean):
    if not any(sources.SOURCES[name].find(None, file) for file in sources.SOURCES[name].sha256):
        pytest.skip(f"{name} is not in MINIDL_DATA")
    dataset = data.load(name)
    assert (dataset.y_train[:5].tolist(), dataset.y_test[:5].tolist()) == (train, test)
    assert len(dataset.x_test) == 10_000 and dataset.x_train.dtype == np.float32
    np.testing.assert_allclose(dataset.x_units.mean / 255, mean, atol=1e-5)
    np.testing.assert_allclose(dataset.x_train[:5000].std(axis=(0, 2, 3)), 1, atol=0.02)


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize(
    ("name", "folder"),
    [("mnist", "mnist"), ("mnist", "."), ("mnist", "MNIST/raw"), ("fashion-mnist", "FashionMNIST/raw")],
)
def test_mnist_folders(tmp_path, monkeypatch, name, folder, packed):
    put(tmp_path / folder, mnist_files(packed=packed))
    monkeypatch.setenv("MINIDL_DATA", str(tmp_path))
    assert_holds(data.load(name), GREY)


@pytest.mark.parametrize("folder", [".", "cifar10"])
@pytest.mark.parametrize(
    "files",
    [
        cifar_files("bin"),
        cifar_files("py"),
        {"cifar-10-binary.tar": tar(cifar_files("bin"))},
        {"cifar-10-binary.tar.gz": gzip.compress(tar(cifar_files("bin")))},
        {"cifar-10-python.tar.gz": gzip.compress(tar(cifar_files("py")))},
    ],
)
def test_cifar_folders(tmp_path, folder, files):
    put(tmp_path / folder, files)
    dataset = data.load("cifar10", tmp_path)
    assert dataset.x_train.shape == (20, 3, 32, 32)
    assert_holds(dataset, COLOUR)


@pytest.mark.filterwarnings("ignore")  # of the old module names
def test_the_python2_fixture_is_a_real_pickle():
    batch = pickle.loads(python2_pickle(), encoding="latin1")
    np.testing.assert_array_equal(batch["data"], COLOUR)
    assert batch["labels"] == LABELS.tolist()


@pytest.mark.parametrize(("protocol", "order"), [(2, "C"), (3, "F"), (4, "C"), (5, "C")])
def test_pickled_batches_are_read_but_never_run(tmp_path, protocol, order):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    batch = {b"extra": MakesFolder(), b"labels": LABELS.tolist(), b"data": COLOUR.copy(order)}
    put(tmp_path, {"test_batch": pickle.dumps(batch, protocol)})
    images, labels = formats.read_cifar_batch(tmp_path / "test_batch")
    np.testing.assert_equal((images.reshape(4, -1), labels), (COLOUR, LABELS))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"train-images-idx3-ubyte": b"<html>Not found</html>"}, "not an IDX file"),
        ({"train-images-idx3-ubyte": b""}, "ends too soon"),
        ({"train-images-idx3-ubyte": idx(GREY)[:-1]}, "does not hold"),
        ({"train-images-idx3-ubyte": idx(GREY[:3])}, "for each of its labels"),
        ({"train-labels-idx1-ubyte": idx(LABELS + 1)}, "label 10"),
        (mnist_files(np.array([9, 0, 0, 3, 0], np.uint8)), "holds fashion-mnist, not mnist"),
    ],
)
def test_wrong_mnist_files_are_named(tmp_path, files, cause):
    put(tmp_path, mnist_files() | files)
    with pytest.raises(ValueError, match=cause):
        data.load("mnist", tmp_path)


def test_a_header_past_the_limit_is_refused_before_allocating(tmp_path):
    put(tmp_path, {"big.gz": gzip.compress(struct.pack(">4I", 0x803, 2**20, 28, 28))})
    with allocating_under(2**20), pytest.raises(ValueError, match="the limit is 256 MiB"):
        formats.read_idx(tmp_path / "big.gz", 3)


def test_an_archive_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_BYTES", 2**16)
    put(tmp_path, {"a.tar.gz": gzip.compress(bytes(2**23))})
    with allocating_under(2**20), pytest.raises(ValueError, match="too large"):
        formats.read_cifar_archive(tmp_path / "a.tar.gz")


def test_fuzzed_idx(tmp_path):
    def read(path):
        return formats.read_idx(path, 3)

    for images in survivors(read, tmp_path / "a.gz", mutations(gzip.compress(idx(GREY), mtime=0), 400, 20)):
        np.testing.assert_array_equal(images, GREY)
    assert all(a.size == GREY.size for a in survivors(read, tmp_path / "a", mutations(idx(GREY), 400, 16)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of bad escapes in a pickled string
@pytest.mark.parametrize("version", ["bin", "py"])
def test_fuzzed_cifar(tmp_path, version):
    files = cifar_files(version)
    name, batch = next(iter(files.items()))
    batches = survivors(formats.read_cifar_batch, tmp_path / os.path.basename(name), mutations(batch, 400))
    for archive in survivors(formats.read_cifar_archive, tmp_path / "a.tar", mutations(tar(files), 200, 600)):
        batches += archive
    assert all(x.shape == (len(y), 3, 32, 32) and y.max() <= 9 for x, y in batches)

    packed = mutations(gzip.compress(tar(files), mtime=0), 200)
    for archive in survivors(formats.read_cifar_archive, tmp_path / "a.tar.gz", packed):
        assert all((x.reshape(4, -1) == COLOUR).all() and (y == LABELS).all() for x, y in archive)


class Mirror(http.server.BaseHTTPRequestHandler):
    """Serves /good/FILE whole, /cut/FILE with its second half lost, and /half/FILE as if that were all."""

    def do_GET(self):
        _, manner, name = self.path.split("/")
        self.server.requests.append(manner)
        if manner == "gone":
            return self.send_error(404)
        whole = TEXT if name == "input.txt" else mnist_files()[name]
        body = whole if manner == "good" else whole[: len(whole) // 2]
        self.send_response(200)
        self.send_header("Content-Length", len(whole if manner == "cut" else body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def mirrors(monkeypatch):
    """mirrors("gone", "good") sends the downloads to a local server; it returns the list of requests."""
    pytest.importorskip("pooch")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def use(*manners):
            urls = tuple(f"http://127.0.0.1:{server.server_port}/{manner}/" for manner in manners)
            sums = {name: hashlib.sha256(contents).hexdigest() for name, contents in mnist_files().items()}
            source = replace(sources.SOURCES["mnist"], mirrors=urls, sha256=sums)
            monkeypatch.setitem(sources.SOURCES, "mnist", source)
            sums = {"input.txt": hashlib.sha256(TEXT).hexdigest()}
            source = replace(sources.SOURCES["shakespeare"], mirrors=urls, sha256=sums)
            monkeypatch.setitem(sources.SOURCES, "shakespeare", source)
            return server.requests

        yield use
        server.shutdown()


def test_failed_and_cut_downloads_fall_through_to_the_next_mirror(tmp_path, mirrors, capsys):
    requests = mirrors("gone", "cut", "half", "good")
    for _ in range(2):
        assert_holds(data.load("mnist", tmp_path), GREY)
    assert requests == 4 * ["gone", "cut", "half", "good"]  # The second load asked for nothing.
    assert "100%" in capsys.readouterr().err
    assert sorted(os.listdir(tmp_path / "mnist")) == sorted(mnist_files())


def test_nothing_partial_is_kept(tmp_path, mirrors):
    mirrors("cut", "half")
    with pytest.raises(OSError, match=r"could not be downloaded from .*/cut/.*/half/.*wrong checksum") as e:
        data.load("mnist", tmp_path)
    assert f"by hand and save it as {tmp_path / 'mnist'}" in str(e.value)
    assert os.listdir(tmp_path / "mnist") == []


def test_a_read_only_data_folder_sends_downloads_to_the_cache(tmp_path, mirrors, monkeypatch):
    requests, folder = mirrors("good"), tmp_path / "read-only"
    folder.mkdir()
    monkeypatch.setattr(os, "access", lambda path, mode: path != folder)  # chmod would not stop root
    for _ in range(2):
        assert_holds(data.load("mnist", folder), GREY)
    assert len(requests) == 4 and os.listdir(folder) == []
    assert len(os.listdir(tmp_path / "cache/minidl/mnist")) == 4


def test_text_is_downloaded_checked_and_cut_into_pieces_that_share_nothing(tmp_path, mirrors):
    requests = mirrors("half", "good")
    text = data.load("shakespeare", tmp_path)
    assert requests == ["half", "good"]
    for x, y, part in ((text.x_train, text.y_train, TEXT[:1800]), (text.x_test, text.y_test, TEXT[1800:])):
        assert (x[:, 1:] == y[:, :-1]).all()
        joined = "".join(text.classes[i] for i in np.hstack([x, y[:, -1:]]).flat)
        assert joined.encode() == part[: len(part) // 65 * 65]
    (tmp_path / "shakespeare/input.txt").write_bytes(TEXT[:-1])
    with pytest.raises(ValueError, match="not Tiny Shakespeare"):
        data.load("shakespeare", tmp_path)
