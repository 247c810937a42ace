import pytest

from minidl import optim
from minidl.optim.functions.methods import optimizer_for


@pytest.mark.parametrize(
    ("name", "kind"), [("BFGS", optim.BFGS), ("L-BFGS-B", optim.LBFGS), ("Cg", optim.ConjugateGradient)]
)
def test_scipys_spellings(name, kind):
    assert isinstance(optimizer_for(name), kind)


@pytest.mark.parametrize(
    ("method", "cause"),
    [("Nelder-Mead", "does not have SciPy's"), ("Bgfs", "unknown optimizer 'Bgfs'"), (optim.BFGS, "BFGS()")],
)
def test_a_method_that_we_lack_is_refused(method, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        optimizer_for(method)
