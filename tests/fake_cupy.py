"""A strict stand-in for CuPy, so that the `cupy` backend's code is tested where there is no GPU.

Its arrays hold NumPy arrays but behave as device arrays do. They refuse to mix with host arrays, their
reductions give 0-d arrays, and whatever reads them back counts as a wait. Failed factorizations are silent.
It offers only the names and keywords listed here; a test holds the names to the real CuPy, which can be
imported without a GPU. It cannot show speed, rounding on a device, or a lack of device memory.
"""

import operator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

import numpy as np
import scipy.linalg
from numpy.lib.stride_tricks import as_strided

UFUNCS = """abs absolute add arctan cos divide equal exp expm1 floor greater isfinite isinf isnan less log
    log1p logaddexp logical_and logical_not logical_or matmul maximum minimum multiply negative power sign
    sin sqrt square subtract tanh arccos arcsin cosh log10 sinh tan arcsinh arccosh arctanh"""
FUNCTIONS = """all allclose any arange argmax argmin argsort ascontiguousarray broadcast_to clip concatenate
    copy copyto cumsum diag diagonal dot einsum empty empty_like expand_dims eye fill_diagonal
    flip full full_like hstack linspace max mean min moveaxis nan_to_num nonzero ones ones_like outer pad
    prod ravel repeat reshape roll sort squeeze stack std sum swapaxes take take_along_axis tensordot tile
    trace transpose tril triu unique var vdot vstack where zeros zeros_like"""
LINALG = "eigh eigvalsh norm qr svd"
METHODS = """all any argmax argmin astype clip copy cumsum diagonal dot fill flatten max mean min nonzero prod
    ravel reshape squeeze std sum swapaxes take trace transpose var"""
ATTRIBUTES = "T dtype flags imag itemsize nbytes ndim real shape size strides"
FROM_NUMPY = "bool_ dtype finfo float32 float64 inf int32 int64 nan newaxis pi"
KEYWORDS = "atol axes axis copy ddof dtype equal_nan full_matrices k keepdims ord order out rtol"
TAKING_OTHERS = """arange concatenate copyto diag einsum empty empty_like eye full full_like hstack linspace
    ones ones_like stack tile vstack where zeros zeros_like"""  # Their first argument may be no device array.
VIEWS = "as_strided ascontiguousarray astype broadcast_to moveaxis ravel reshape swapaxes transpose"
WAITING = {"nonzero", "unique"}  # The size of their result depends on the values.


@dataclass
class Traffic:
    operations: int = 0  # and assignments: each is at least one launch. Making a view is none.
    waits: int = 0
    uploaded_bytes: int = 0
    downloaded_bytes: int = 0


traffic = Traffic()


class ndarray:
    __slots__ = ("_data",)
    __hash__ = None

    def __init__(self, data):
        self._data = np.asarray(data)

    def get(self):
        traffic.waits += 1
        traffic.downloaded_bytes += self.nbytes
        return self._data.copy()

    def __array__(self, dtype=None, copy=None):
        raise TypeError("a device array cannot become a host array implicitly: use .get()")

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        offered = method == "__call__" and (ufunc.__name__ in UFUNCS.split() or ufunc in OPERATORS.values())
        return call(ufunc, *inputs, **keywords) if offered else NotImplemented

    def __array_function__(self, function, types, arguments, keywords):
        module = cupy.linalg if function.__module__ == "numpy.linalg" else cupy
        if not hasattr(module, function.__name__):
            return NotImplemented
        return getattr(module, function.__name__)(*arguments, **keywords)

    def __len__(self):
        return len(self._data)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index):
        return ndarray(self._data[host_index(index)])

    def __setitem__(self, index, value):
        traffic.operations += 1
        self._data[host_index(index)] = operand(value)

    def __format__(self, spec):
        return format(self.get(), spec)


def operand(value):
    if isinstance(value, list | tuple):
        raise TypeError("a list or a tuple is no operand for a device array")
    return unwrap(value)


def unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("a host array is mixed with device arrays")
    if isinstance(value, list | tuple):
        return type(value)(map(unwrap, value))
    return value._data if isinstance(value, ndarray) else value


def wrap(value):
    if isinstance(value, tuple):
        return tuple(map(wrap, value))
    return ndarray(value) if isinstance(value, np.ndarray | np.generic) else value


def host_index(index):
    parts = index if isinstance(index, tuple) else (index,)
    traffic.waits += any(isinstance(part, ndarray) and part.dtype == bool for part in parts)
    # With an ellipsis, a[3] is a 0-d view of a, as in CuPy, and not a copy.
    return unwrap(parts if any(part is ... for part in parts) else (*parts, ...))


def call(function, *arguments, **keywords):
    if unknown := keywords.keys() - KEYWORDS.split():
        raise TypeError(f"{function.__name__} has no keyword {unknown} on the device")
    if function is np.einsum and "out" in keywords:
        raise TypeError("einsum has no keyword 'out' on the device")
    traffic.waits += function.__name__ in WAITING
    if isinstance(function, np.ufunc):
        if "order" in keywords:
            raise TypeError(f"{function.__name__} has no keyword 'order' on the device")
        arguments, keywords = map(operand, arguments), {"order": "C", **keywords}
    else:
        arguments = unwrap(arguments)
    with np.errstate(all="ignore"):  # A device has no floating-point warnings.
        result = function(*arguments, **{name: unwrap(value) for name, value in keywords.items()})
    traffic.operations += not (
        function.__name__ in VIEWS.split() and np.may_share_memory(result, arguments[0])
    )
    return wrap(result)


def on_device(function):
    """A function of the module. Unlike NumPy's, those that take an array do not take a number or a list."""
    takes_array = function.__name__ not in TAKING_OTHERS.split()

    def checked(*arguments, **keywords):
        if takes_array and not isinstance(arguments[0], ndarray):
            raise TypeError(f"{function.__name__} needs a device array, not a {type(arguments[0]).__name__}")
        if function in (np.stack, np.concatenate) and not all(isinstance(a, ndarray) for a in arguments[0]):
            raise TypeError(f"{function.__name__} joins device arrays only")
        if function.__name__.endswith("_like") and isinstance(arguments[0], np.ndarray):
            arguments = ndarray(arguments[0]), *arguments[1:]  # Only its shape and type are read.
        return call(function, *arguments, **keywords)

    return checked


def in_place(ufunc, self, other):
    call(ufunc, self, other, out=self)
    return self


def method(function):
    return lambda self, *arguments, **keywords: function(self, *arguments, **keywords)


OPERATORS = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "matmul": np.matmul},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal, "neg": np.negative, "abs": np.abs, "invert": np.invert},
}
READERS = {
    **{"__bool__": bool, "__float__": float, "__int__": int, "__repr__": repr},
    **{"item": np.ndarray.item, "tolist": np.ndarray.tolist},
}

for name, ufunc in OPERATORS.items():
    setattr(ndarray, f"__{name}__", method(partial(call, ufunc)))
    if hasattr(np.ndarray, f"__i{name}__") and name != "matmul":
        setattr(ndarray, f"__r{name}__", lambda self, other, ufunc=ufunc: call(ufunc, other, self))
        setattr(ndarray, f"__i{name}__", method(partial(in_place, ufunc)))
for name, reader in READERS.items():
    setattr(ndarray, name, lambda self, reader=reader: reader(self.get()))
for name in METHODS.split():
    setattr(ndarray, name, method(partial(call, getattr(np.ndarray, name))))
for name in ATTRIBUTES.split():
    setattr(ndarray, name, property(lambda self, get=operator.attrgetter(name): wrap(get(self._data))))


def asarray(a, dtype=None, order=None):
    if isinstance(a, ndarray):
        data = np.asarray(a._data, dtype, order)
        return a if data is a._data else ndarray(data)
    data = np.array(a, dtype, order=order)
    if data.dtype.kind not in "biufc":
        raise ValueError(f"a device cannot hold {data.dtype}")
    traffic.uploaded_bytes += data.nbytes
    return ndarray(data)


@contextmanager
def errstate(*, linalg):
    before, errstate.linalg = errstate.linalg, linalg
    try:
        yield
    finally:
        errstate.linalg = before


errstate.linalg = "ignore"


def cholesky(a):
    """Unless asked to raise, it fails as badly as a device may: with a factor that looks sound."""
    traffic.waits += errstate.linalg == "raise"
    try:
        return call(np.linalg.cholesky, a)
    except np.linalg.LinAlgError:
        if errstate.linalg == "raise":
            raise
        return call(np.tril, a)


def solve(a, b):
    try:
        return call(np.linalg.solve, a, b)
    except np.linalg.LinAlgError:
        if errstate.linalg == "raise":
            raise
        return b * np.nan


def solve_triangular(a, b, trans=0, lower=False):
    traffic.operations += 1
    (trsm,) = scipy.linalg.get_blas_funcs(["trsm"], [unwrap(a)])
    x = trsm(1, unwrap(a), unwrap(b).reshape(len(b), -1), lower=lower, trans_a=trans in (1, "T"))
    return ndarray(x.reshape(b.shape))


class Device:
    def synchronize(self):
        traffic.waits += 1


def module(name, **contents):
    made = MODULES[name] = module_from_spec(ModuleSpec(name, loader=None))
    vars(made).update(contents)
    return made


MODULES = {}
"""What to put in `sys.modules`."""

cupy = module(
    "cupy",
    **{name: on_device(getattr(np, name)) for name in FUNCTIONS.split()},
    **{name: partial(call, getattr(np, name)) for name in UFUNCS.split()},
    **{name: getattr(np, name) for name in FROM_NUMPY.split()},
    ndarray=ndarray,
    lib=module("cupy.lib", stride_tricks=module("cupy.lib.stride_tricks", as_strided=on_device(as_strided))),
    asarray=asarray,
    array=lambda obj, dtype=None: asarray(obj, dtype).copy(),
    asnumpy=lambda a: a.get() if isinstance(a, ndarray) else np.asarray(a),
    cuda=module("cupy.cuda", Device=Device, runtime=module("cupy.cuda.runtime", getDeviceCount=lambda: 1)),
    linalg=module(
        "cupy.linalg",
        cholesky=cholesky,
        solve=solve,
        **{n: on_device(getattr(np.linalg, n)) for n in LINALG.split()},
    ),
)
cupy.add.at = lambda a, index, values: np.add.at(*unwrap((a, index, values)))
cupyx = module("cupyx", errstate=errstate, scipy=module("cupyx.scipy"))
cupyx.scipy.linalg = module("cupyx.scipy.linalg", solve_triangular=solve_triangular)
