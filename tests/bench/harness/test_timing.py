import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import minidl as dl
from minidl.bench.harness import timing
from minidl.bench.harness.case import RULES, Case, Workload
from minidl.bench.harness.networks import SHAPES, VGG, gradient_flops, network
from minidl.bench.harness.process import isolated, peak_megabytes
from minidl.bench.harness.suite import Options, Skipped, alternatives, require

ONCE = Options(seconds=0.0)


def test_a_function_runs_in_its_own_process_and_environment():
    assert isolated(os.getpid) != os.getpid()
    assert isolated(os.getenv, "MINIDL_PROBE", env={"MINIDL_PROBE": "set"}) == "set"


def test_skips_and_crashes_come_back_from_the_process():
    with pytest.raises(Skipped, match="no_such_peer is not installed"):
        isolated(require, "no_such_peer")
    with pytest.raises(ChildProcessError, match="status 3"):
        isolated(os._exit, 3)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells the peak")
def test_peak_memory_leaves_out_the_parent():
    ballast = np.ones(300_000_000, np.uint8)
    assert peak_megabytes() > ballast.nbytes / 1e6 > 2 * isolated(peak_megabytes)


def test_flops_match_a_count_by_hand():
    first, second, dense = 24 * 24 * 20 * 25, 8 * 8 * 50 * 500, 800 * 500 + 500 * 10
    assert gradient_flops(*network("mnist")) == 2 * (2 * first + 3 * second + 3 * dense)
    per_token = 2 * (4 * 64 * 64 + 2 * 64 * 64 + 2 * 64 * 256) + 64 * 65
    assert gradient_flops(*network("shakespeare")) == 2 * 3 * 64 * per_token


def test_every_generated_network_runs_and_is_the_same_each_time():
    names = [*SHAPES, *VGG, "wide-16", "wide-40", *(f"random-{seed}" for seed in range(20))]
    for name in names:
        layers, shape = network(name)
        assert (layers, shape) == network(name)
        assert dl.Sequential(layers, backend="numpy")(np.zeros((2, *shape))).shape == (2, 10)
    assert len({tuple(network(name)[0]) for name in names}) == len(names)


def test_the_search_keeps_each_faster_setting(monkeypatch):
    clock = SimpleNamespace(now=0.0)

    def prepare(case, layout, threads):
        def run():
            clock.now += {"slow": 3e-3, "fast": 1e-3, "slower": 5e-3}[layout] / threads

        return Workload(run, lambda _: np.ones(3))

    choices = [alternatives(layout=["slow", "fast", "slower"]), alternatives(threads=[2, 1])]
    peer = SimpleNamespace(choices=lambda *_: choices, prepare=prepare)
    monkeypatch.setitem(timing.PEERS, "Peer", "math")
    monkeypatch.setitem(sys.modules, "minidl.bench.peers.with_math", peer)
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    best = timing._fastest("Peer", Case("cartpole", 1), Options())
    assert best.settings == {"layout": "fast", "threads": 2}
    assert best.milliseconds == pytest.approx(0.5)


@pytest.fixture
def in_this_process(monkeypatch):
    monkeypatch.setattr(timing, "isolated", lambda function, *arguments, env: function(*arguments))


@pytest.mark.parametrize("fault", [1.05, -1, np.nan])
def test_a_contender_that_computes_something_else_is_refused(fault, monkeypatch, in_this_process):
    case = Case("cartpole", 8)
    right = timing.measure("numpy", [case], ONCE)[case]
    assert right.error == 0
    monkeypatch.setattr(timing, "reference", lambda _: fault * right.answer)
    with pytest.raises(ValueError, match="numpy differs from the numpy backend"):
        timing.measure("numpy", [case], ONCE)


@pytest.mark.parametrize("optimizer", ["sgd", "lm", "lbfgs", "cg", "stochastic-lm"])
def test_each_backend_agrees_with_the_reference(backend, optimizer, in_this_process):
    case = Case("cartpole", 8, optimizer, dtype="float64")
    assert timing.measure(backend, [case], ONCE)[case].error < 1e-9


def assert_peer_agrees(peer, cases, tolerance):
    timings = timing.measure(peer, cases, ONCE)
    for case in cases:
        assert timings[case].error < tolerance, case


def test_pytorch_does_the_same_work(torch):
    pytest.importorskip("torch_levenberg_marquardt")
    cases = [Case("random-12", 3, name, dtype="float64") for name in ("sgd", "lm", "lbfgs")]
    cases += [Case("random-14", 3, job=job, dtype="float64") for job in ("inference", "per-sample")]
    cases += [Case("random-12", 3, job=job, dtype="float64") for job in ("hvp", "further hvp")]
    cases += [Case("cartpole", 3, name, job="update", dtype="float64") for name in RULES]
    cases += [Case(name, 2, dtype="float64") for name in ("cifar10-resnet", "shakespeare")]
    assert_peer_agrees("PyTorch", cases, 1e-8)


@pytest.mark.parametrize("causal", [False, True])
def test_each_of_pytorchs_forms_of_attention_is_ours(torch, causal):
    from minidl.bench.peers.torch_layers import ATTENTIONS, translate

    model = dl.Sequential([dl.SelfAttention(6, 2, causal)], dtype="float64", backend="numpy")
    x = np.random.default_rng(0).standard_normal((3, 5, 6))
    for way in ATTENTIONS:
        np.testing.assert_allclose(translate(model, way)(torch.from_numpy(x)).detach(), model(x), atol=1e-12)


def test_jax_does_the_same_work():
    pytest.importorskip("jax")
    assert_peer_agrees("JAX", [Case("mnist-small", 3), Case("shakespeare", 2)], 1e-4)
