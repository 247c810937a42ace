"""A lock on a folder. The operating system holds it, so it ends with its process, even after a crash."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

LOCK = ".minidl-lock"

if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create `folder` if need be, and have it alone until the block ends. It must be writable."""
    path = folder / LOCK
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = path.open("ab")
    except OSError as error:
        cause = "it is a file" if folder.is_file() else error.strerror
        raise type(error)(f"cannot write into {folder}: {cause}") from None
    with file:
        if not _acquire(file.fileno(), path):
            raise FileExistsError(f"another command is writing into {folder}; wait, or choose another folder")
        try:
            yield
        finally:
            if sys.platform == "win32":  # Windows cannot delete a file that is open.
                file.close()
            with suppress(OSError):
                path.unlink()


def _acquire(descriptor: int, path: Path) -> bool:
    try:
        _lock(descriptor)
        # The last holder may have deleted the file after we opened it. A lock on that file stops nobody.
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except OSError as error:
        # Some network file systems have no locks. There, plan.json alone guards the folder.
        return error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
