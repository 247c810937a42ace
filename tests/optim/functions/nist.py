"""NIST's 27 nonlinear regression problems, read from MINIDL_DATA/nist-strd."""

import re

import numpy as np
from numpy import arctan, cos, exp, pi, sin

from minidl.bench.suites.mgh_problems import SumOfSquares


def chwirut(b, x):
    return exp(-b[0] * x) / (b[1] + b[2] * x)


def enso(b, x):
    waves = [(12, *b[1:3]), b[3:6], b[6:9]]
    return b[0] + sum(c * cos(2 * pi * x / period) + s * sin(2 * pi * x / period) for period, c, s in waves)


def gauss(b, x):
    return b[0] * exp(-b[1] * x) + sum(
        a * exp(-(((x - mean) / width) ** 2)) for a, mean, width in (b[2:5], b[5:])
    )


def lanczos(b, x):
    return sum(a * exp(-rate * x) for a, rate in zip(b[::2], b[1::2]))


def rational(b, x):
    n = len(b) // 2 + 1
    return np.polyval(b[:n][::-1], x) / np.polyval([*b[n:][::-1], 1], x)


def saturation(b, x):
    return b[0] * (1 - exp(-b[1] * x))


MODELS = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD": saturation,
    "Chwirut1": chwirut,
    "Chwirut2": chwirut,
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": enso,
    "Eckerle4": lambda b, x: b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss1": gauss,
    "Gauss2": gauss,
    "Gauss3": gauss,
    "Hahn1": rational,
    "Kirby2": rational,
    "Lanczos1": lanczos,
    "Lanczos2": lanczos,
    "Lanczos3": lanczos,
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda b, x: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1a": saturation,
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, x1, x2: b[0] - b[1] * x1 * exp(-b[2] * x2),  # of log y
    "Rat42": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - arctan(b[2] / (x - b[3])) / pi,
    "Thurber": rational,
}


def load(data_dir, name, start):
    """The problem from its first (0) or second (1) start, and the certified x and standard errors."""
    text = (data_dir / "nist-strd" / f"{name}.dat").read_text()
    table = np.loadtxt(re.findall(r"^\s*b\d+ =(.*)", text, re.MULTILINE))
    y, *x = np.loadtxt(text.splitlines()[60:], unpack=True)
    y = np.log(y) if name == "Nelson" else y
    squares = float(re.search(r"Residual Sum of Squares:(.*)", text)[1])
    return SumOfSquares(lambda *b: MODELS[name](b, *x) - y, tuple(table[:, start]), squares), *table[:, 2:].T
