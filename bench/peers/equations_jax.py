"""One step of Levenberg-Marquardt with geodesic acceleration, compiled by JAX as one function."""

import math
from typing import Any

import jax
from jax import numpy as jnp
from jax.scipy.linalg import cho_factor, cho_solve

import minidl as dl
from minidl.bench.harness.case import Workload
from minidl.equations.curvature import DIFFERENCE
from minidl.stages import split
from minidl.tasks.equations.problems import PDE


def prepare(name: str, problem: PDE, model: dl.Sequential, damping: float) -> Workload:
    jax.config.update("jax_enable_x64", True)
    points = [jnp.asarray(x) for x, _ in problem.parts]

    def network(w: Any, x: Any) -> Any:
        arrays = list(split(w, model.shapes).values())
        for W, b in zip(arrays[:-2:2], arrays[1::2]):
            x = jnp.tanh(W @ x + b)
        return (arrays[-2] @ x + arrays[-1])[0]

    def along(i: int, w: Any, x: Any) -> tuple[Any, Any, Any]:
        """u, and its first two derivatives in input i, in forward mode."""
        e = jnp.eye(2)[i]
        (u, first), (_, second) = jax.jvp(lambda x: jax.jvp(lambda x: network(w, x), (x,), (e,)), (x,), (e,))
        return u, first, second

    def pde(w: Any, x: Any) -> Any:
        (u, u_x, u_xx), (_, u_y, u_yy) = along(0, w, x), along(1, w, x)
        if name == "poisson":
            return u_xx + u_yy + 2 * math.pi**2 * jnp.sin(math.pi * x).prod()
        return u_y + u * u_x - 0.01 / math.pi * u_xx

    def boundary(w: Any, x: Any) -> Any:
        return 1.6 * network(w, x) if name == "poisson" else 1.44 * (network(w, x) + jnp.sin(math.pi * x[0]))

    def each_point(transform: Any, w: Any, points: Any) -> Any:
        def part(f: Any, x: Any) -> Any:
            scale = math.sqrt(2 / len(x))
            return jax.vmap(transform(lambda w, x: scale * f(w, x)), (None, 0))(w, x)

        parts = map(part, (pde, boundary), points)
        return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *parts)

    def step(w: Any, points: Any) -> Any:
        r, J = each_point(jax.value_and_grad, w, points)
        factor = cho_factor(J.T @ J + damping * jnp.eye(len(w)))
        p = -cho_solve(factor, r @ J)
        h = DIFFERENCE * (1 + jnp.linalg.norm(w)) / jnp.linalg.norm(p)
        r_pp = 2 / h * ((each_point(lambda f: f, w + h * p, points) - r) / h - J @ p)
        move = p - cho_solve(factor, r_pp @ J) / 2
        r_new = each_point(lambda f: f, w + move, points)
        return jnp.where(r_new @ r_new < r @ r, move, 0)

    w, compiled = jnp.asarray(model.params), jax.jit(step)
    return Workload(lambda: compiled(w, points).block_until_ready(), jax.device_get)
