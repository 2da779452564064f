"""Problems of many sizes share a few compiled programs, unseen, and old programs are freed."""

import contextlib
import functools
import gc
import pathlib

import jax
import numpy as np
import pytest

import jaxkern as jk
from jaxkern._model import queries
from jaxkern._runtime import compilation, threads
from jaxkern._runtime.device import Device, imitating
from jaxkern._runtime.effort import Effort
from tests.truth import close, noisy_table

pytestmark = pytest.mark.end_to_end


@contextlib.contextmanager
def compilations():
    seen = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.halved
@pytest.mark.parametrize("k", [1.0 * jk.matern(2.5), 1.0 * jk.polynomial(3)], ids=repr)
def test_sizes_share_programs(k):
    def work(rows):
        X, y = noisy_table(rows)
        model = jk.learn(k, X, y).update(X[:1] / 2, y[:1])
        score = jk.objectives.leave_one_out(model.kernel, X, y, model.penalty)
        return model.predict(X), model.variance(X), model.covariance(X), model.history, score

    work(40)
    with compilations() as seen:
        shapes = [work(rows)[2].shape for rows in (33, 47, 63)]
    assert seen == [] and shapes == [(33, 33), (47, 47), (63, 63)]


def test_fit_shares_programs():
    jk.fit(*noisy_table(30))
    with compilations() as seen:
        jk.fit(*noisy_table(41))
    assert seen == []


@pytest.mark.parametrize("options", [{}, {"weights": np.arange(11) % 3}], ids=["plain", "weights"])
def test_padding_is_unseen(options):
    X, y = noisy_table(11, outputs=2)
    ridge = functools.partial(jk.ridge, jk.gaussian(), penalty=np.linspace(0.1, 1, 11), **options)
    padded, exact = ridge(X, y), jax.jit(ridge)(X, y)
    for name in "points", "coefficients", "penalty":
        close(getattr(padded, name), getattr(exact, name), 1e-12)
        close(
            jax.jit(lambda model, name=name: getattr(model, name))(padded),
            getattr(exact, name),
            1e-12,
        )
    both = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), padded)
    close(both.coefficients[1], exact.coefficients, 1e-12)
    assert repr(padded).partition("report")[0] == repr(exact).partition("report")[0]
    close(padded.sample(X[:3], 2), jax.jit(lambda model: model.sample(X[:3], 2))(exact))


def test_paths_share_programs():
    def work(rows):
        X, y = noisy_table(rows)
        return jk.ridge(jk.gaussian(), X, y, 0.1).sample_paths(2, features=8)(X[0])

    work(11)
    with compilations() as seen:
        work(13)
    assert seen == []


def test_on_an_accelerator_sizes_share_programs_and_the_factor_stays(monkeypatch):
    X, y = noisy_table(300)
    points = [jax.device_put(X[:rows]) for rows in range(10, 301, 10)]
    monkeypatch.setattr("jaxkern._points.precision._is_on_cpu", lambda array: False)
    with imitating(Device("gpu", 8e9)):
        model = jk.ridge(jk.gaussian(), X, y, 0.1)
        with compilations() as seen:
            assert [len(model.predict(Z)) for Z in points] == list(map(len, points))
        assert 0 < len(seen) <= 4
        given, ask = [], queries._ask
        monkeypatch.setattr(queries, "_ask", lambda *all: given.append(all) or ask(*all))
        model.variance(X)
    largest = lambda tree: max(jax.tree.leaves(tree), key=np.size)
    assert largest(given) is largest(model) and isinstance(largest(model), jax.Array)


def test_an_accelerator_never_takes_the_options_of_a_cpu():
    one = np.ones(1)
    program = compilation._Program(jax.numpy.sin, compilation._Skeleton.split(((one,), {}))[0], ())
    program.whole([one])
    program.tuned = pytest.fail
    with imitating(Device("gpu", 8e9)):
        close(program.whole([one])[1][0], np.sin(one))


@pytest.mark.skipif(not pathlib.Path("/proc/self/maps").exists(), reason="it reads Linux's maps")
def test_old_programs_are_freed(monkeypatch):
    monkeypatch.setattr(compilation, "_whole", functools.lru_cache(2)(compilation._Program))

    def maps_after(sizes):
        for rows in sizes:
            jk.gram(jk.gaussian(), np.arange(rows, dtype=float))
        gc.collect()
        return len(pathlib.Path("/proc/self/maps").read_text("utf-8").splitlines())

    before = maps_after(range(2, 6))
    assert maps_after(range(6, 26)) < before + 20


def test_only_programs_that_compute_little_count_as_small():
    def is_small(k, rows):
        return Effort.of(jax.make_jaxpr(jk.gram)(k, np.zeros(rows))).is_small

    assert is_small(jk.gaussian(), 300) and not is_small(jk.gaussian(), 3000)
    assert not is_small(jk.matern(1.3), 300)  # Each entry is an integral.
    endless = lambda x: jax.lax.while_loop(lambda x: x < 1, lambda x: 2 * x, x)
    assert not Effort.of(jax.make_jaxpr(endless)(0.1)).is_small


def test_blas_has_one_thread_only_during_a_small_program():
    counts = lambda: {library["num_threads"] for library in threads._libraries().info()}

    def during(rows):
        seen = []
        watched = lambda x: (jax.debug.callback(lambda: seen.append(counts())), jax.numpy.sin(x))
        jax.block_until_ready(compilation.compiled(watched)(np.ones(rows)))
        jax.effects_barrier()
        return seen

    with threads._libraries().limit(limits=2):
        if counts() != {2}:
            pytest.skip("the threads of this BLAS cannot be set")
        assert (during(1), during(2**21), counts()) == ([{1}], [{2}], {2})
