"""The numba backend against the reference, with guard bytes around every buffer that a kernel touches."""

import numpy as np
import pytest

import minidl as dl
from minidl.backends.numba import program, recycling
from minidl.backends.numba.code import LINE
from minidl.backends.numba.layers import attention, dense
from tests.core.cases import TOLERANCES, nested_case, random_case

GUARD = 0xFF  # NaN in both dtypes, so reading a guard or memory that was never written spoils the result
EXPIRED = program.expired
FAST, PLAIN = dl.get_backend("numba"), dl.get_backend("numpy")


def assert_gaps_intact(arena, memory):
    itemsize = LINE // arena.lanes
    assert (memory[:LINE] == GUARD).all()
    for area, copies in arena.areas:
        starts = area.start + max(area.tile_stride, area.worker_stride) * np.arange(copies)
        ends = itemsize * (starts + arena.area(area.slot, area.size).tile_stride)
        assert (memory[ends[:, None] - np.arange(1, LINE + 1)] == GUARD).all()


@pytest.fixture(autouse=True)
def guards(monkeypatch):
    run, arenas = program.Program.__call__, []

    def poisoned(arena):
        memory = np.empty(arena.bytes + LINE, np.uint8)
        memory = memory[-memory.ctypes.data % LINE :]
        memory[:] = GUARD
        arenas.append((arena, memory))
        return memory

    def guarded(self, *arrays):
        framed = {}
        for a in arrays:
            if a.flags.c_contiguous and a.dtype != np.uint8:
                frame = np.full(a.nbytes + 8 * LINE, GUARD, np.uint8)
                framed[id(a)] = frame, frame[4 * LINE : -4 * LINE].view(a.dtype).reshape(a.shape)
                framed[id(a)][1][...] = a
        program.IDLE_SCRATCH.clear()
        run(self, *(framed[id(a)][1] if id(a) in framed else a for a in arrays))
        for a in (a for a in arrays if id(a) in framed):
            frame, inside = framed[id(a)]
            assert (frame[: 4 * LINE] == GUARD).all() and (frame[-4 * LINE :] == GUARD).all()
            if a.tobytes() != inside.tobytes():
                a[...] = inside  # an error if the array is read-only

    FAST.release()
    monkeypatch.setattr(program, "expired", lambda *_: False)  # so that no temporary overwrites a guard
    monkeypatch.setattr(program.Arena, "allocate", poisoned)
    monkeypatch.setattr(program.Program, "__call__", guarded)
    yield arenas
    for arena, memory in arenas:
        assert_gaps_intact(arena, memory)


def assert_close(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert np.linalg.norm(actual - expected) <= TOLERANCES[expected.dtype.name] * np.linalg.norm(expected)


def everything(objective):
    model, x, w = objective.model, objective.x, objective.model.params
    passes = [model(x), model(x[:1]), model.jvp(x, w), model.jacobian(x[:5])]
    return [*passes, objective.value_and_grad(w)[1], objective.per_sample_grads(w), objective.hvp(w, w)]


@pytest.mark.parametrize("seed", range(100, 160))
def test_random_networks(seed, monkeypatch):
    if seed % 3 == 0:  # the paths of large networks: work cut into pieces, and dense layers read in bands
        monkeypatch.setattr(program, "WORTH_A_THREAD", 20)
        monkeypatch.setattr(dense, "LARGE", 0)
        monkeypatch.setattr(dense, "BAND", 3)
    case, dtype = random_case(seed), ["float32", "float64"][seed % 4 > 0]
    if seed % 5 == 0:  # enough tiles for the other way to a dense layer's gradient
        rows = np.arange(270) % len(case.x)
        case.x, case.y = case.x[rows], case.y[rows]
    for fast, plain in zip(*(everything(case.objective(backend, dtype)) for backend in (FAST, PLAIN))):
        assert_close(fast, plain)


@pytest.mark.parametrize("seed", range(100, 124))
def test_random_nested_networks(seed, monkeypatch):
    monkeypatch.setattr(attention, "BAND", 3)
    if seed % 2 == 0:
        monkeypatch.setattr(program, "THREADS", 3)  # plan as if threads shared each layer of each tile
        monkeypatch.setattr(program, "WORTH_A_THREAD", 20)
    case, dtype = nested_case(seed), ["float32", "float64"][seed % 4 > 0]
    for fast, plain in zip(*(everything(case.objective(backend, dtype)) for backend in (FAST, PLAIN))):
        assert_close(fast, plain)


@pytest.mark.parametrize("make", [random_case, nested_case])
@pytest.mark.parametrize("seed", range(100, 106))
def test_sharing_memory_and_sharing_tiles_change_no_bit(make, seed, guards, monkeypatch):
    expected = everything(make(seed).objective(FAST))
    monkeypatch.setattr(program, "expired", EXPIRED)
    for threads in (program.THREADS, 7):
        monkeypatch.setattr(program, "THREADS", threads)
        for actual, plain in zip(everything(make(seed).objective(FAST)), expected):
            np.testing.assert_array_equal(actual, plain)
    guards.clear()


def test_a_large_group_is_summed_accurately_in_float32():
    x = (7.3 + 0.1 * np.random.default_rng(0).normal(size=(1, 8, 201, 201))).astype("float32")
    model = dl.Sequential([dl.GroupNorm(1, 8)])
    assert_close(model(x), model.to(PLAIN, "float64")(x).astype("float32"))


def test_dense_layers_in_a_residual_keep_their_factors():
    model = dl.Sequential([dl.Residual([dl.LayerNorm(5), dl.Dense(5, 7), dl.SiLU(), dl.Dense(7, 5)])])
    z, caches = model.network.forward(model.params, np.ones((3, 5), np.float32))
    blocks = model.network.jacobian(model.params, caches, [z]).blocks
    assert [type(block).__name__ for block in blocks] == ["Rows", "Outer", "Outer"]
    assert all(map(model.network.fuses, model.layers[0].layers))


@pytest.mark.parametrize(
    ("shape", "dtype"), [((1500, 3), "float32"), ((70, 65), "float64"), ((130, 32), "float32")]
)
def test_the_cross_entropy_kernel(shape, dtype):
    rng, loss = np.random.default_rng(0), dl.CrossEntropy()
    z, y = (rng.normal(size=shape) * 30 + 1000).astype(dtype), rng.integers(shape[1], size=shape[0])
    losses, gradients = FAST.loss_kernel(loss, z, y, 0.25)
    assert_close(losses, loss.losses(np, z, y))
    assert_close(gradients, 0.25 * loss.gradients(np, z, y))
    z[3, 1] = np.nan
    assert np.isnan(FAST.loss_kernel(loss, z, y, 1)[0]).nonzero()[0].tolist() == [3]
    assert FAST.loss_kernel(loss, z, y + 1, 1) is FAST.loss_kernel(dl.Hinge(), z, y, 1) is None


def test_the_guards_notice_a_stray_write(guards):
    dl.Sequential([dl.Dense(3, 5), dl.ReLU()])(np.ones((4, 3)))
    arena, memory = guards.pop(0)
    assert_gaps_intact(arena, memory)
    memory[4 * (arena.areas[0][0].start + arena.areas[0][0].size)] = 0
    with pytest.raises(AssertionError):
        assert_gaps_intact(arena, memory)


@pytest.mark.parametrize("seed", range(20))
def test_random_matrix_products(seed):
    rng = np.random.default_rng(seed)
    dtype = ["float32", "float64"][seed % 2]
    M, K, N = rng.choice([1, 3, 70, 201]), rng.choice([37, 300, 2111]), rng.choice([50, 129, 700])

    def matrix(rows, columns):
        wide = rng.standard_normal((rows, columns + 3), dtype)
        return [wide[:, 3:], wide[:, 3:].copy(), np.asfortranarray(wide[:, 3:])][rng.integers(3)]

    a, b = matrix(M, K), matrix(K, N)
    assert_close(FAST.matmul(a, b), a @ b)
    assert_close(np.tril(FAST.gram(a)), np.tril(a @ a.T))
    rows = rng.integers(K, size=1500)
    np.testing.assert_array_equal(FAST.take(b, rows), b[rows])
    u, v = rng.standard_normal((2, 9, 101), dtype), rng.standard_normal((9, N), dtype)
    outs = np.zeros((2, 18, 101 * N + 2), dtype)
    for backend, out in zip((FAST, PLAIN), outs):
        backend.outer_rows(u, v, out[:, 1:-1])
    np.testing.assert_array_equal(*outs)


@pytest.mark.parametrize("size", [4096, 5003, 300_001])
def test_one_bad_number_is_found_wherever_it_is(size):
    a = np.ones(size, np.float32)
    assert FAST.all_finite(a)
    for place, bad in [(0, np.nan), (size // 2, np.inf), (size - 1, -np.inf)]:
        assert not FAST.all_finite(np.where(np.arange(size) == place, bad, a))


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


@pytest.mark.parametrize(
    "form",
    [
        lambda x: np.repeat(x, 2, axis=3)[..., ::2],
        lambda x: x[::-1].copy()[::-1],
        np.asfortranarray,
        read_only,
        lambda x: x.astype(np.uint8),
        lambda x: x.astype(np.int64),
        lambda x: x.astype(">f4"),
        np.ndarray.tolist,
    ],
)
def test_any_form_of_the_same_numbers_gives_the_same_results(form):
    case = random_case(5 * 6 + 3)
    case.x = np.floor(3 * abs(case.x))
    expected = everything(case.objective(FAST, "float32"))
    case.x = form(case.x)
    for actual, plain in zip(everything(case.objective(FAST, "float32")), expected):
        np.testing.assert_array_equal(actual, plain)


@pytest.mark.parametrize("samples", [1, 20])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "layers",
    [
        *([layer] for layer in (dl.ReLU(), dl.Tanh(), dl.Sigmoid(), dl.AvgPool2d(2), dl.MaxPool2d(3, 1))),
        [dl.GroupNorm(3, 3), dl.ReLU()],
        [dl.ReLU(), dl.MaxPool2d(2)],
        [dl.MaxPool2d(2), dl.ReLU()],
    ],
    ids=str,
)
def test_nan_and_infinity_pass_through_as_in_the_reference(layers, dtype, samples):
    rng = np.random.default_rng(0)
    x = rng.choice([np.nan, np.inf, -np.inf, *rng.normal(size=20)], (samples, 3, 6, 6)).astype(dtype)
    with np.errstate(all="ignore"):
        models = (dl.Sequential(layers, dtype=dtype, backend=backend) for backend in (FAST, PLAIN))
        fast, plain = (model.network.infer(model.params, x) for model in models)
    assert np.isnan(plain).any()
    np.testing.assert_allclose(fast, plain, rtol=1e-5, atol=1e-7)


def test_memory_is_recycled_only_once_its_last_view_is_gone():
    def fresh():
        return recycling.empty((300, 400), np.dtype(np.float32))

    FAST.release()
    first = fresh()
    address, view = first.ctypes.data, first[5:].T[::2]
    del first
    second = fresh()
    assert not np.shares_memory(second, view)
    del view
    assert fresh().ctypes.data == address
