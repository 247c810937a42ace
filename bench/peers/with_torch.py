"""The cases in PyTorch, with the choices that make it fast."""

import inspect
from typing import Any

import torch
from torch.nn import functional

import minidl as dl
from minidl.bench.harness.case import LBFGS_ITERATIONS, LM_DAMPING, RULES, Case, Workload, direction
from minidl.bench.harness.networks import network
from minidl.bench.harness.suite import Choices, Options, Skipped, alternatives, require
from minidl.bench.peers.torch_layers import ATTENTIONS, translate
from minidl.interfaces import Array
from minidl.layers.composite import nested

THREADS = torch.get_num_threads()
LAYOUTS = {"channels-last": torch.channels_last, "channels-first": torch.contiguous_format}
HVP_METHODS = ("double-backward", "forward-over-reverse", "reverse-over-forward")


def choices(case: Case, options: Options) -> Choices:
    passes: dict[str, Any] = {}  # These affect each other, so every combination is tried.
    layers, input_shape = network(case.network, case.input_shape)
    if len(input_shape) == 3:
        passes["layout"] = LAYOUTS
    if any(isinstance(layer, dl.SelfAttention) for layer in nested(layers)):
        passes["attention"] = ATTENTIONS
    if case.job in ("hvp", "further hvp"):
        passes["hvp"] = HVP_METHODS
    groups = [alternatives(**passes)]
    if case.job in ("step", "update") and case.optimizer in RULES:
        accepted = inspect.signature(getattr(torch.optim, RULES[case.optimizer][0])).parameters
        kinds = [kind for kind in ("fused", "foreach") if kind in accepted]
        groups.append(alternatives(update=[*kinds, "loop"]))
    if options.compile and case.job in ("step", "inference") and case.optimizer in RULES:
        groups.append(alternatives(compiled=[False, True]))
    if options.backends[0] == "cupy":
        return [*groups, alternatives(device=["cuda"])]
    return [*groups, alternatives(threads=sorted({THREADS, max(THREADS // 2, 1), 1}, reverse=True))]


def make_optimizer(name: str, settings: dict[str, Any], net: Any, update: str) -> Any:
    kind = {"foreach": False} if update == "loop" else {update: True}
    return getattr(torch.optim, name)(net.parameters(), **settings, **kind)


def cross_entropy(z: Any, y: Any) -> Any:
    """The mean over samples, or over all their tokens."""
    if y.ndim > 1:
        z, y = z.flatten(0, 1), y.flatten()
    return functional.cross_entropy(z, y)


def flat(tensors: Any) -> Array:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors]).cpu().numpy()


def prepare(
    case: Case,
    threads: int = THREADS,
    device: str = "cpu",
    layout: str = "channels-first",
    update: str = "loop",
    compiled: bool = False,
    hvp: str = HVP_METHODS[0],
    attention: str = ATTENTIONS[0],
) -> Workload:
    if device == "cuda" and not torch.cuda.is_available():
        raise Skipped("PyTorch sees no GPU")
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False  # true float32, as ours
    model, x, y = case.build()
    # L-BFGS, the LM package and vmap view weights as flat vectors, so there only the inputs change layout.
    flat_weights = case.optimizer in ("lm", "lbfgs") or case.job == "per-sample"
    weight_layout = LAYOUTS["channels-first" if flat_weights else layout]
    net = translate(model, attention).to(device, memory_format=weight_layout)
    forward = torch.compile(net) if compiled else net
    loss = functional.mse_loss if y.dtype.kind == "f" else cross_entropy
    synchronize = torch.cuda.synchronize if device == "cuda" else lambda: None

    def inputs() -> Any:
        return torch.from_numpy(x).to(device, memory_format=LAYOUTS[layout])

    def targets() -> Any:
        return torch.from_numpy(y).to(device)

    def gradient() -> Any:
        net.zero_grad()
        value = loss(forward(inputs()), targets())
        value.backward()
        return value

    def change(_: object) -> Array:
        return flat(net.parameters()) - model.params

    if case.job == "inference":
        infer = torch.inference_mode()(lambda: forward(inputs()))
        return Workload(infer, lambda z: z.cpu().numpy(), synchronize)

    weights = {name: weight.detach() for name, weight in net.named_parameters()}

    if case.job in ("hvp", "further hvp"):
        pieces = model.unflatten(direction(model))
        v = {name: torch.empty_like(w).copy_(torch.from_numpy(pieces[name])) for name, w in weights.items()}
        parameters = list(net.parameters())

        def graph() -> Any:
            return torch.autograd.grad(loss(net(inputs()), targets()), parameters, create_graph=True)

        def loss_at(w: Any) -> Any:
            return loss(torch.func.functional_call(net, w, inputs()), targets())

        kept = graph() if case.job == "further hvp" else None

        def product() -> Any:
            if hvp == "forward-over-reverse":
                return torch.func.jvp(torch.func.grad(loss_at), (weights,), (v,))[1].values()
            if hvp == "reverse-over-forward":
                return torch.func.grad(lambda w: torch.func.jvp(loss_at, (w,), (v,))[1])(weights).values()
            return torch.autograd.grad(kept or graph(), parameters, list(v.values()), retain_graph=bool(kept))

        return Workload(product, flat, synchronize)

    if case.job == "per-sample":

        def sample_loss(w: Any, x: Any, y: Any) -> Any:
            return loss(torch.func.functional_call(net, w, x[None]), y[None])

        per_sample = torch.func.vmap(torch.func.grad(sample_loss), in_dims=(None, 0, 0))
        return Workload(
            lambda: per_sample(weights, inputs(), targets()),
            lambda grads: torch.cat([g.flatten(1) for g in grads.values()], 1).cpu().numpy(),
            synchronize,
        )

    if case.optimizer in RULES:
        optimizer = make_optimizer(*RULES[case.optimizer], net, update)
        if case.job == "update":
            gradient()
            return Workload(optimizer.step, change, synchronize)
        return Workload(lambda: (gradient(), optimizer.step()), change, synchronize)

    if case.optimizer == "lm":
        require("torch_levenberg_marquardt")
        import torch_levenberg_marquardt as tlm

        # It damps JᵀJ/N where we damp 2JᵀJ/(NK).
        damping = tlm.damping.StandardDampingStrategy(starting_value=LM_DAMPING * y.shape[1] / 2)
        lm = tlm.training.LevenbergMarquardtModule(
            net, tlm.loss.MSELoss(), damping, attempts_per_step=1, solve_method="cholesky"
        )
        w0 = lm.flat_params.clone()

        def lm_step() -> None:
            lm.flat_params.copy_(w0)
            damping.reset()
            lm.training_step(inputs(), targets())

        return Workload(lm_step, change, synchronize)

    if case.optimizer == "lbfgs":
        start = {name: weight.clone() for name, weight in net.state_dict().items()}
        gradient()
        first_gradient = flat(weight.grad for weight in net.parameters())

        def lbfgs_steps() -> None:
            net.load_state_dict(start)
            torch.optim.LBFGS(
                net.parameters(), max_iter=LBFGS_ITERATIONS, max_eval=1000, line_search_fn="strong_wolfe"
            ).step(gradient)

        return Workload(lbfgs_steps, lambda _: first_gradient, synchronize, iterations=LBFGS_ITERATIONS)

    raise Skipped(f"PyTorch has no {case.optimizer}")
