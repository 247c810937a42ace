import numpy as np
import pytest

import minidl as dl

FAST = dl.get_backend("numba")


def positive_definite(n):
    a = np.random.default_rng(n).normal(size=(n, n + 5))
    return a @ a.T


@pytest.mark.parametrize("n", [256, 257, 263, 501])
def test_the_kernel_reads_the_lower_triangle_and_gives_lapacks_factor(n):
    A, b = positive_definite(n), np.linspace(-1, 1, n)
    given = np.tril(A) + np.triu(np.full_like(A, -1e300), 1)
    solve = FAST.cholesky(given)
    np.testing.assert_allclose(np.tril(given), np.linalg.cholesky(A), atol=1e-10)
    np.testing.assert_allclose(A @ solve(b), b, atol=1e-9)
    np.testing.assert_allclose(A @ solve(np.c_[b, b + 1]), np.c_[b, b + 1], atol=1e-9)


@pytest.mark.parametrize("entry", [-1.0, 0.0, np.nan, np.inf])
@pytest.mark.parametrize("place", [0, 100, 256])
def test_the_kernel_refuses_a_matrix_that_is_not_positive_definite(place, entry):
    A = np.eye(257)
    A[place, place] = entry
    assert FAST.cholesky(A) is None


def test_the_gram_matrix_of_long_rows_with_gaps_between_them():
    J = np.random.default_rng(0).normal(size=(300, 530))[:, :523]
    np.testing.assert_allclose(np.tril(FAST.gram(J.T)), np.tril(J.T @ J), atol=1e-11)


@pytest.mark.parametrize(("height", "width"), [(1, 20), (9, 2), (5, 8), (7, 19)])
def test_sums_of_outer_products_touch_only_their_own_columns(height, width):
    rng = np.random.default_rng(0)
    u, v = rng.normal(size=(5, 301, height)), rng.normal(size=(5, 301, width))
    out = np.zeros((301, height * width + 2))
    FAST.outer_sums(u, v, out[:, 1:-1])
    expected = np.einsum("cni,cnj->nij", u, v).reshape(301, -1)
    np.testing.assert_allclose(out, np.pad(expected, ((0, 0), (1, 1))), atol=1e-13)
