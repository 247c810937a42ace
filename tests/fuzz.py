"""Seeded damage to files, for the tests of the readers."""

import tracemalloc
from contextlib import contextmanager

import numpy as np


def mutations(good, count, hot=200):
    """`count` damaged copies of `good`. Half of the damage falls near the ends, where the headers are."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        data = bytearray(good)
        for _ in range(rng.integers(1, 4)):
            at = int(rng.integers(-hot, hot) if rng.random() < 0.5 else rng.integers(len(good))) % len(data)
            match rng.integers(5):
                case 0:
                    data[at] ^= 1 << int(rng.integers(8))
                case 1:
                    data[at] = int(rng.choice(list(b"\0\1\xff9-(,'\\")))
                case 2:
                    data[at : at + 4] = b"\xff\xff\xff\x7f"
                case 3:
                    data[at:at] = rng.bytes(int(rng.integers(1, 9)))
                case 4:
                    del data[at + 1 :]
        yield bytes(data)


def survivors(read, path, versions):
    """What `read` makes of the versions that it accepts. It must refuse the rest in one line, by name."""
    accepted, refused = [], 0
    for version in versions:
        path.write_bytes(version)
        try:
            accepted.append(read(path))
        except ValueError as error:
            assert path.name in str(error) and "\n" not in str(error)
            refused += 1
    assert refused > 0
    return accepted


@contextmanager
def allocating_under(limit):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()
