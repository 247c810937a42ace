"""The built-in data sets."""

import hashlib
import importlib.util
from pathlib import Path

import numpy as np

from minidl.tasks.data import formats
from minidl.tasks.data.dataset import Dataset, Part, split
from minidl.tasks.data.sources import SOURCES, Folder

CONTEXT = 64
"""The number of characters in one sample of text."""

_DIGITS = tuple("0123456789")
_CLOTHES = ("top", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot")
_THINGS = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")

# The files of these two sets have the same names, so a folder may hold the wrong one.
_FIRST_LABELS = {(5, 0, 4, 1, 9): "mnist", (9, 0, 0, 3, 0): "fashion-mnist"}


def digits() -> Dataset:
    """The 1,797 8×8 digits that come with scikit-learn, a fifth of them for testing."""
    # Reading its file takes a few milliseconds; importing scikit-learn takes most of a second.
    package = importlib.util.find_spec("sklearn")
    if package is None or package.origin is None:
        raise FileNotFoundError("the digits come with scikit-learn: pip install scikit-learn")
    table = np.loadtxt(Path(package.origin).parent / "datasets/data/digits.csv.gz", delimiter=",")
    images, labels = table[:, :-1].reshape(-1, 1, 8, 8), table[:, -1]
    return _labelled("digits", *split(images, labels, 0.2), _DIGITS)


def sinc() -> Dataset:
    """y = sin(10πx)/(10πx) at 20,000 even steps over [−1, 1], and at 2,000 random points. Not rescaled."""
    x_train = np.linspace(-1, 1, 20_000, dtype=np.float32)[:, None]
    x_test = np.random.default_rng(0).uniform(-1, 1, (2_000, 1)).astype(np.float32)
    y_train, y_test = (np.sinc(10 * x.astype(np.float64)).astype(np.float32) for x in (x_train, x_test))
    return Dataset("sinc", x_train, y_train, x_test, y_test, built_in=True)


def mnist(name: str, data_dir: Folder) -> Dataset:
    """MNIST or Fashion-MNIST."""
    train, test = _idx_part(name, data_dir, "train"), _idx_part(name, data_dir, "t10k")
    return _labelled(name, train, test, _DIGITS if name == "mnist" else _CLOTHES)


def cifar10(data_dir: Folder) -> Dataset:
    """CIFAR-10, from its batches if they are unpacked, or else from an archive."""
    source = SOURCES["cifar10"]
    files = [source.find(data_dir, f"{batch}.bin", batch) for batch in formats.CIFAR_BATCHES]
    if all(files):
        batches = [formats.read_cifar_batch(file) for file in files if file]
    else:
        names = [f"cifar-10-{version}.{end}" for end in ("tar", "tar.gz") for version in ("binary", "python")]
        archive = source.find(data_dir, *names) or source.download(data_dir, "cifar-10-binary.tar.gz")
        batches = formats.read_cifar_archive(archive)
    images, labels = map(np.concatenate, zip(*batches[:-1]))
    return _labelled("cifar10", (images, labels), batches[-1], _THINGS)


def shakespeare(data_dir: Folder) -> Dataset:
    """Pieces of text, labelled with the character that follows each place. The last tenth is for testing.

    The pieces share no character, so no split of them can put the same text on both sides.
    """
    source = SOURCES["shakespeare"]
    file = source.find(data_dir, "input.txt") or source.download(data_dir, "input.txt")
    with file.open("rb") as opened:  # Plain text has no structure to check, and the file's name is common.
        if hashlib.file_digest(opened, "sha256").hexdigest() != source.sha256["input.txt"]:
            raise ValueError(f"{file} is not Tiny Shakespeare (wrong checksum); move it away to download it")
    codes, ids = np.unique(np.fromfile(file, np.uint8), return_inverse=True)
    train, test = (
        part[: len(part) - len(part) % (CONTEXT + 1)].reshape(-1, CONTEXT + 1).astype(np.int64)
        for part in np.split(ids, [9 * len(ids) // 10])
    )
    arrays = train[:, :-1].copy(), train[:, 1:].copy(), test[:, :-1].copy(), test[:, 1:].copy()
    return Dataset("shakespeare", *arrays, tuple(map(chr, codes)), built_in=True)


def _labelled(name: str, train: Part, test: Part, classes: tuple[str, ...]) -> Dataset:
    (x_train, x_test), (y_train, y_test) = zip(train, test)
    labels = y_train.astype(np.int64), y_test.astype(np.int64)
    return Dataset(name, x_train, labels[0], x_test, labels[1], classes, built_in=True).standardized()


def _idx_part(name: str, data_dir: Folder, part: str) -> Part:
    source = SOURCES[name]
    image_file, label_file = (
        source.find(data_dir, file, file.replace("-idx", ".idx"), f"{file}.gz")
        or source.download(data_dir, f"{file}.gz")
        for file in (f"{part}-images-idx3-ubyte", f"{part}-labels-idx1-ubyte")
    )
    images, labels = formats.read_idx(image_file, 3), formats.read_idx(label_file, 1)
    if images.shape != (len(labels), 28, 28):
        raise ValueError(f"{image_file} has shape {images.shape}, not a 28×28 image for each of its labels")
    if labels.max() > 9:
        raise ValueError(f"{label_file} is damaged: it has the label {labels.max()}, with 10 classes")
    if (actual := _FIRST_LABELS.get(tuple(labels[:5].tolist()), name)) != name:
        raise ValueError(f"{label_file.parent} holds {actual}, not {name}; give --data-dir another folder")
    return images[:, None], labels
