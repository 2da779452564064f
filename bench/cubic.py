"""−Δu + u³ = f on the unit square, beside second-order finite differences with Newton's method.

The grid is refined until it is as accurate as the kernel solution, or takes ten times as long as
the kernel solve does once compiled.
"""

import numpy as np

from bench.harness import RUNS, isolated, jax_in_float64, median_run, rmse, timed


def truth_and_source(xp, x, y):
    slow, fast = (xp.sin(j * xp.pi * x) * xp.sin(j * xp.pi * y) for j in (1, 4))
    return slow + 2 * fast, 2 * xp.pi**2 * (slow + 32 * fast) + (slow + 2 * fast) ** 3


def jaxkern():
    jax = jax_in_float64()
    import jaxkern as jk

    def residual(u, x):
        return -jk.pde.laplacian(u)(x) + u(x) ** 3 - truth_and_source(jax.numpy, *x)[1]

    inside, edge = jk.pde.box([0, 0], [1, 1], 900, 124)
    equations = [jk.pde.equation(residual, inside), jk.pde.equation(lambda u, x: u(x), edge)]
    points, k = np.random.default_rng(0).uniform(size=(2000, 2)), jk.gaussian(0.2)
    solve = lambda steps=None: jk.pde.solve(k, equations, steps=steps, progress=False)
    compiling = timed(lambda: solve(1).predict(points), 1).compile_seconds

    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    result = timed(lambda: solve().predict(points), 1)
    result.value = rmse(result.value, truth_and_source(np, *points.T)[0])
    result.compile_seconds = compiling
    later = sum("backend_compile" in name for name in events)
    result.note = f"{solve().report.steps} steps, {later} compilations after the first step"
    return result


def finite_differences(side):
    import scipy.sparse as sparse
    from scipy.sparse.linalg import splu

    axis = np.arange(1, side + 1) / (side + 1)
    truth, source = (part.ravel() for part in truth_and_source(np, *np.meshgrid(axis, axis)))

    def solve():
        line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
        operator, u = sparse.kronsum(line, line) * (side + 1) ** 2, np.zeros(side**2)
        for _ in range(20):
            jacobian = (operator + sparse.diags_array(3 * u**2)).tocsc()
            step = splu(jacobian, "MMD_AT_PLUS_A").solve(operator @ u + u**3 - source)
            u -= step
            if np.abs(step).max() < 1e-5:  # The next step would be its square.
                break
        return u

    result = timed(solve, repeats=0)
    result.value = rmse(result.value, truth)
    return result


def run(large, rate):
    ours = median_run([isolated(jaxkern) for _ in range(RUNS)])
    print("\nThe cubic equation")
    print(f"jaxkern: {ours.seconds:.2f} s, RMS {ours.value:.1e}; {ours.note}", end="")
    print(f"; {ours.compile_seconds:.1f} s to compile")
    for side in 100 * 2 ** np.arange(6):
        grid = median_run([isolated(finite_differences, side) for _ in range(RUNS)])
        print(f"{side} × {side} grid: {grid.seconds:.2f} s, RMS {grid.value:.1e}", flush=True)
        if grid.value <= ours.value or grid.seconds >= 10 * ours.seconds:
            break
