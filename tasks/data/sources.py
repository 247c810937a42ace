"""Where the files of the published data sets are: in a data folder, or at their makers' addresses."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

Folder = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Source:
    """A published data set."""

    name: str
    other_folders: tuple[str, ...]
    """Where torchvision, or unpacking the archive, leaves its files."""
    mirrors: tuple[str, ...]
    sha256: Mapping[str, str]
    """The published checksum of each file."""

    def find(self, data_dir: Folder, *files: str) -> Path | None:
        """The first of `files` that is in any of this set's places in the data folder."""
        root = _data_folder(data_dir)
        bases = (root / self.name, root)
        folders = [base / folder for base in bases for folder in (*self.other_folders, "")]
        return next(
            (folder / file for file in files for folder in folders if (folder / file).is_file()), None
        )

    def download(self, data_dir: Folder, file: str) -> Path:
        """Fetch `file` from the first mirror that gives the published bytes. Nothing else is kept."""
        folder = _data_folder(data_dir) / self.name
        target = folder if _is_writable(folder) else _cache_folder() / self.name
        if (target / file).is_file():
            return target / file
        missing = f"{file} is not in {folder}, and"
        try:
            import pooch
            import tqdm  # type: ignore[import-untyped]  # noqa: F401  pooch draws its progress bar with it
        except ImportError:
            raise FileNotFoundError(f"{missing} downloading it needs: pip install pooch tqdm") from None
        if not _is_writable(target):
            raise PermissionError(f"{missing} cannot be downloaded there; give --data-dir a writable folder")
        failures = []
        for url in (mirror + file for mirror in self.mirrors):
            try:
                return Path(pooch.retrieve(url, self.sha256[file], file, target, progressbar=True))
            except OSError as error:
                failures.append(f"{url} ({error.strerror or type(error).__name__})")
            except ValueError:
                failures.append(f"{url} (wrong checksum)")
        raise OSError(
            f"{missing} could not be downloaded from {' or '.join(failures)}; "
            f"fetch it by hand and save it as {target / file}"
        )


def _data_folder(data_dir: Folder) -> Path:
    folder = Path(data_dir or os.environ.get("MINIDL_DATA") or _cache_folder()).expanduser()
    if folder.is_file():
        raise NotADirectoryError(f"the data folder {folder} is a file")
    return folder


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "minidl"


def _is_writable(folder: Path) -> bool:
    """Whether files can be put in `folder`, which need not exist yet."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    return os.access(nearest, os.W_OK)


_PUBLISHED = (
    Source(
        "mnist",
        other_folders=("MNIST/raw",),
        mirrors=(
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
        ),
        sha256={
            "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        },
    ),
    Source(
        "fashion-mnist",
        other_folders=("FashionMNIST/raw",),
        mirrors=(
            "https://storage.googleapis.com/tensorflow/tf-keras-datasets/",
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        ),
        sha256={
            "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        },
    ),
    Source(
        "cifar10",
        other_folders=("cifar-10-batches-bin", "cifar-10-batches-py"),
        mirrors=("https://www.cs.toronto.edu/~kriz/",),
        sha256={"cifar-10-binary.tar.gz": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
    ),
    Source(
        "shakespeare",
        other_folders=("tinyshakespeare",),
        mirrors=("https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/",),
        sha256={"input.txt": "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"},
    ),
)
SOURCES = {source.name: source for source in _PUBLISHED}
