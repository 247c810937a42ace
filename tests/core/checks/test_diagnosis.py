import numpy as np
import pytest

import minidl as dl
from tests.core.checks import assignments, student

# Every diagnosis, and words that only it uses.
WORDS = {
    "swapped": ["swapped", "returned in place of"],
    "block": ["the block", "the row", "the column"],
    "border": ["border"],
    "= for +=": ["`+=`"],
    "one sample": ["in place of the sum"],
    "left out": ["leaves out"],
    "ignored output": ["ignores the gradient"],
    "term along an axis": ["a term that is constant along"],
    "factor along an axis": ["a factor that is constant along"],
    "wrong axis": ["wrong axis"],
    "diagonal": ["diagonal"],
    "missing term": ["a zero stands", "a missing term,"],
    "mask": ["mask may be"],
    "sign": ["sign is flipped"],
    "constant factor": ["a constant factor"],
    "flipped": ["it is flipped", "reversed"],
    "transposed": ["transposed"],
    "shifted": ["shifted"],
    "order": ["wrong order"],
    "dout": ["chain rule", "not linear"],
}
UNNAMED = {"no path through the variance", "weights not transposed"}


def diagnoses(faults):
    return {kind for kind, words in WORDS.items() if any(word in fault for word in words for fault in faults)}


@pytest.mark.parametrize(
    ("case", "bug", "array", "right"), assignments.BUGS, ids=[b[1] for b in assignments.BUGS]
)
def test_a_students_bug_is_named_rightly_or_not_at_all(case, bug, array, right):
    faults = dl.check_backward(*case(np.random.default_rng(0), bug)).faults
    (fault,) = [fault for fault in faults if fault.startswith(f"the gradient in {array} ")]
    assert diagnoses(faults) <= set(right)
    assert (right[0] in diagnoses([fault])) == (bug not in UNNAMED)


@pytest.mark.parametrize("case", dict.fromkeys(bug[0] for bug in assignments.BUGS))
def test_the_assignments_pass_without_their_bugs(case):
    dl.check_backward(*case(np.random.default_rng(0))).assert_ok()


@pytest.mark.parametrize("size", [6, 40])
@pytest.mark.parametrize(
    ("part", "words"),
    [(np.s_[:, 3:], "the block x[:, 3:"), (np.s_[:3], "the block x[0:3, :]"), (np.s_[:], "entries")],
)
def test_errors_in_one_part_are_located(size, part, words):
    def grad(x):
        g = np.cos(x)
        g[part] *= -1
        return g

    (fault,) = dl.check_gradient(
        lambda x: np.sin(x).sum(), grad, np.random.default_rng(0).random((size, 6))
    ).faults
    assert words in fault
    assert "the sign is flipped" in fault


def test_a_wrong_row_or_column_of_a_jacobian_is_located():
    a = np.random.default_rng(0).normal(size=(4, 3))
    assert "the row jac[2, :]" in str(dl.check_jacobian(a.dot, lambda x: a * [[1], [1], [2], [1]], a[0]))
    assert "the column jac[:, 0]" in str(dl.check_jacobian(a.dot, lambda x: a * [-1, 1, 1], a[0]))


@pytest.mark.parametrize(
    ("gradients", "words"),
    [
        (lambda dout: (dout.sum(axis=0), dout), "swapped with the gradient in b?"),
        (lambda dout: (dout, dout.sum(axis=1)), "wrong axis?"),
        (lambda dout: (dout, dout), "is a sum missing?"),
        (lambda dout: (dout, dout[:-1].sum(axis=0)), "leaves out the terms from dout[3]"),
        (lambda dout: (np.ones_like(dout), dout.sum(axis=0)), "chain rule"),
        (lambda dout: (dout * (dout > 0) + dout**2, dout.sum(axis=0)), "not linear in dout"),
        (lambda dout: (dout, dout.sum(axis=0)[[1, 0, 2]]), "wrong order"),
    ],
)
def test_mistakes_with_a_bias_are_named(gradients, words):
    x = np.random.default_rng(0).normal(size=(4, 3))
    assert words in str(
        dl.check_backward(lambda x, b: (x + b, None), lambda dout, _: gradients(dout), x, x[0])
    )


def test_sparse_gradients_fit_no_pattern_by_chance():
    for seed in range(10):
        report = dl.check_backward(*student.max_pool(np.random.default_rng(seed), "argmin"))
        assert diagnoses(report.faults) <= {"order"}
    assert "`+=`" in str(dl.check_backward(*student.embedding(np.random.default_rng(0), "repeated index")))


def test_random_errors_get_no_diagnosis():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        w, error = rng.normal(size=(2, 3, 3))
        x = rng.normal(size=(rng.integers(1, 4), 3))
        report = dl.check_backward(lambda x: (x @ w, None), lambda dout, _: dout @ (w + error).T, x)  # noqa: B023
        assert not report.ok
        assert not diagnoses(report.faults)
