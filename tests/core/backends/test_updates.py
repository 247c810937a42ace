"""`backend.apply` gives NumPy's result for any function, bit for bit, and still fuses the plain ones."""

import math
import warnings
from functools import partial

import numpy as np
import pytest

import minidl as dl
from minidl import optim
from minidl.backends.numba import updates

FAST, PLAIN = dl.get_backend("numba"), dl.get_backend("numpy")
SIZE = 4099


@pytest.fixture
def fused(monkeypatch):
    """For each call of `apply`, whether it ran as a kernel."""
    answers, run_fused = [], updates.run_fused
    monkeypatch.setattr(updates, "run_fused", lambda *given: answers.append(run_fused(*given)) or answers[-1])
    return answers


def outcome(backend, source, numbers, dtype, arrange, between):
    """The arrays, the exceptions and the side effects after two calls, with the code `between` them."""
    scope = {"np": np, "math": math, "C": 0.25, "LOG": [], "TABLE": np.linspace(0, 1, SIZE, dtype=dtype)}
    exec("def helper(u, c):\n    u *= c\n" + source, scope)
    memory = np.random.default_rng(0).standard_normal((4, SIZE)).astype(dtype)
    memory[1, :4] = np.nan, np.inf, 0, 1e30
    errors = []
    for before in ("", between):
        exec(before, scope)
        try:
            with warnings.catch_warnings(action="ignore"):
                backend.apply(scope["update"], *arrange(memory), *numbers)
        except Exception as error:
            errors.append(repr(error))
    return memory, errors, len(scope["LOG"])


def assert_same(
    body, numbers=(0.1, 7), dtype="float32", arrange=lambda a: a[:3], between="C = -3.0", rest=""
):
    source = f"def update(w, g, m, a, b{rest}):\n    " + body.replace("\n", "\n    ")
    fast, plain = (outcome(backend, source, numbers, dtype, arrange, between) for backend in (FAST, PLAIN))
    assert fast[1:] == plain[1:], source
    np.testing.assert_array_equal(fast[0], plain[0], source)


SAFE = ["({} + {})", "({} - {})", "({} * {})", "({} / {})", "(-{})", "abs({})", "({})**2", "np.sqrt({})"]
SAFE += ["np.maximum({}, {})", "np.minimum({}, {})"]
OTHER = ["np.where({} > 0, 1.0, -1.0)", "({} > {})", "({} == {})", "({} if a > 5 else {})", "max(a, 1e-3)"]
OTHER += ["np.mean({})", "np.linalg.norm({})", "np.sign({})", "g[::-1]", "m.copy()", "({})**{}", "({} // {})"]
OTHER += ["math.sqrt(b)", "len(w)", "TABLE", "np.float32({})", "(w @ m)", "np.clip({}, -1, 1)", "(a and {})"]
STATEMENTS = ["{x} += {e}", "{x} -= {e}", "{x} *= {e}", "{x}[...] = {e}", "{x}[:] -= {e}", "{x} = {x} + {e}"]
STATEMENTS += ["t = {e}", "t = {x}", "a *= 2", "helper({x}, {e})", "np.multiply({e}, {e}, out={x})"]
ODD_STATEMENTS = ["if a > b: {x} += {e}", "LOG.append({e})", "{x}[::2] = 0", "for _ in range(2): {x} += {e}"]
NUMBERS, ODD_NUMBERS = (
    [0.1, 7.5, -2.0, 3, np.float32(0.3)],
    [0.0, 0, True, np.float64(0.7), np.int64(2), 1e-50],
)


@pytest.mark.parametrize("seed", range(4))
def test_random_functions(seed, fused):
    rng = np.random.default_rng(seed)

    def pick(usual, unusual=()):
        choices = unusual if unusual and rng.random() < 0.1 else usual
        return choices[rng.integers(len(choices))]

    def expression(depth):
        if depth == 0 or rng.random() < 0.2:
            return pick(["w", "g", "m", "t", "a", "b", "C", "2", "0.5"])
        return pick(SAFE, OTHER).format(expression(depth - 1), expression(depth - 1))

    for _ in range(25):
        lines = [pick(STATEMENTS, ODD_STATEMENTS).format(x=pick("wmt"), e=expression(2)) for _ in range(3)]
        body = "\n".join(["t = m", *lines, f"w -= {expression(1)}"])
        assert_same(body, [pick(NUMBERS, ODD_NUMBERS) for _ in "ab"], ["float32", "float64"][seed % 2])
    assert 4 <= sum(fused) < len(fused)


@pytest.mark.parametrize(
    ("body", "fuses"),
    [
        ("w -= a * np.where(g > 0, 1.0, -1.0)", False),
        ("if b > 5: w -= g", False),
        ("w -= max(a, 1e-3) * g", False),
        ("w -= g / np.mean(m * m)", False),
        ("w -= C * g", True),
        ("m = m + g\nw -= m", True),
        ("old = m\nm += g\nw -= old", True),
        ("old = m.copy()\nm += g\nw -= old", False),
        ("old = m[:]\nm += g\nw -= old", True),
        ("w[...], m[...] = m, w", True),
        ("c = a\nc *= 2\nw -= a * g + c", True),
        ("w -= g\nm += 1 / (b - 7)", False),
        ("w -= (-a) ** 0.5 * g", False),
        ("w -= (10**b + 1 - 10**b) * g", True),
        ("w -= np.sqrt(a) * g", False),
        ("w -= g\nreturn 2 * w", True),
        ("LOG.append(1)\nw -= g", False),
        ("global C\nC += 1\nw -= C * g", False),
        ("w -= g if isinstance(g, np.ndarray) else m", False),
        ("try: w -= np.exp(m)\nexcept TypeError: w += 1", False),
        ("w -= np.random.default_rng(len(LOG)).random()\nLOG.append(1)", False),
    ],
)
def test_what_is_fused(body, fuses, fused):
    assert_same(body)
    assert fused == [fuses] * 2


@pytest.mark.parametrize(
    "between",
    [
        "def helper(u, c): u += c",
        "helper.__code__ = (lambda u, c: u.fill(c)).__code__",
        "update.__code__ = (lambda w, g, m, a, b: w.fill(b)).__code__",
        "abs = np.negative",
        "import types; np = types.SimpleNamespace(sqrt=np.exp)",
        "C = TABLE",
        "del C",
    ],
)
def test_a_function_that_changes_between_calls(between, fused):
    assert_same("helper(m, C)\nw -= np.sqrt(abs(m))", between=between)
    assert fused[0]


@pytest.mark.parametrize("rest", [", c=2", ", *, c=2"])
def test_a_default_that_changes_between_calls(rest):
    assert_same(
        "w -= c * g", rest=rest, between="update.__defaults__ = (3,); update.__kwdefaults__ = {'c': 3}"
    )


def read_only(a):
    a.flags.writeable = False
    return a


@pytest.mark.parametrize(
    "arrange",
    [
        lambda a: (a[0], a[1], a[0]),
        lambda a: (a[0], a.ravel()[1 : SIZE + 1], a[2]),
        lambda a: (a[0], a[1, ::-1], a[2]),
        lambda a: (a[0], a[1].astype("float64"), a[2]),
        lambda a: (a[0], a[1, :1], a[2]),
        lambda a: (a[0], a[1, 1:], a[2]),
        lambda a: (a[0], 0.5, a[2]),
        lambda a: (a[0], read_only(a[1]), a[2]),
        lambda a: (read_only(a[0]), a[1], a[2]),
        lambda a: (np.ma.masked_less(a[0], 0, copy=False), a[1], a[2]),
        lambda a: (a[0], a[1]),
    ],
)
def test_any_arguments(arrange):
    assert_same("m += g\nw -= a * m", arrange=arrange)


class Rule:
    rate = 1.0

    def __call__(self, w, g):
        w -= self.rate * g


def test_callables_that_hold_state():
    rule = Rule()

    def closure(w, g):
        w -= rule.rate * g

    for update in (rule, rule.__call__, closure, partial(closure)):
        w, g = np.zeros(SIZE), np.ones(SIZE)
        for rule.rate in (1.0, 2.0):
            FAST.apply(update, w, g)
        assert (w == -3).all()


def test_numpy_can_be_asked_to_raise():
    with np.errstate(over="raise"):
        assert_same("w += g * g")


@pytest.mark.parametrize(
    "make",
    [
        *(optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop, optim.Adagrad, optim.Adadelta),
        *(lambda: optim.SGD(momentum=0.9, nesterov=True), optim.LBFGS, optim.StochasticLM),
    ],
)
def test_our_own_updates_are_fused(make, fused):
    x, y = np.random.default_rng(0).normal(size=(2, 16, 70))
    dl.fit(dl.Sequential([dl.Dense(70, 70)]), dl.MSE(), make(), x, y, steps=3, batch_size=8)
    assert fused and all(fused)
