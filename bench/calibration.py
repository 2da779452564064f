"""Whether intervals cover as they say, for each likelihood and solver, on draws from the model."""

import numpy as np

from bench.harness import Result, isolated, jax_in_float64

LEVELS = np.array([0.5, 0.9, 0.99])
ROWS, NEW_ROWS, DRAWS, CLASSES = 60, 200, 12, 3
_MOST_COUNT = 60  # Larger counts are so finely spaced that they count as continuous.
LIKELIHOODS = (
    *("squared", "logistic", "softmax", "poisson", "negative_binomial"),
    *("gamma", "ordinal", "student_t", "censored", "gumbel"),
)
SOLVERS = "Cholesky", "Eigen", "ConjugateGradient", "StateSpace", "Vecchia", "Nystrom", "Primal"


def _loss(name):
    """It, and its penalty."""
    from numpyro import distributions

    import jaxkern as jk
    from bench.sampler import CUTS, NOISE

    match name:
        case "squared" | "student_t" | "censored":
            return getattr(jk.losses, name)(), NOISE**2
        case "gumbel":
            return jk.losses.from_distribution(distributions.Gumbel, scale=NOISE), 1.0
        case "ordinal":
            return jk.losses.ordinal(len(CUTS) + 1, cuts=CUTS), 1.0
    arguments = {"negative_binomial": [0.5], "gamma": [2.0]}.get(name, [])
    return getattr(jk.losses, name)(*arguments), 1.0


def kernel(name):
    """Classes get a large amplitude, so that they are nearly separable and the skew is strong."""
    import jaxkern as jk

    return (25.0 if name in ("logistic", "softmax", "ordinal") else 3.0) * jk.matern(1.5)


def drawn(name, seed):
    """The training points and the new ones, their Gram matrix, and the targets at each."""
    import jax

    import jaxkern as jk
    from bench.sampler import OBSERVATIONS

    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, ROWS + NEW_ROWS)
    gram = np.asarray(jk.gram(kernel(name), x)) + 1e-9 * np.eye(len(x))
    f = np.linalg.cholesky(gram) @ rng.normal(size=(len(x), CLASSES if name == "softmax" else 1))
    y = np.asarray(OBSERVATIONS[name](f).sample(jax.random.key(seed)))
    return x[:ROWS], x[ROWS:], gram, y[:ROWS], y[ROWS:]


def predictive(name, solver, x, x_new, y):
    import jaxkern as jk
    from bench.sampler import LIMIT

    k, centres, (loss, penalty) = kernel(name), np.linspace(0, 10, 50), _loss(name)
    if solver == "Primal":
        k = jk.from_features(jk.features.nystrom(k, centres))
    if name == "censored":
        y = np.column_stack([np.minimum(y, LIMIT), np.where(y > LIMIT, np.inf, y)])
    solver = getattr(jk.solvers, solver)(*{"Nystrom": [centres], "Vecchia": [20]}.get(solver, []))
    y = np.eye(CLASSES)[y] if name == "softmax" else y
    return jk.ridge(k, x, y, penalty, loss=loss, solver=solver).predictive(x_new)


def scores(name, found, y):
    """The coverage of each level, and the mean log density.

    A discrete target is covered by the share of its own probability that lies in the interval,
    which is the mean over its randomised quantiles.
    """
    encoded = (lambda y: np.eye(CLASSES)[y]) if name == "softmax" else (lambda y: y)
    log_density = np.asarray(found.log_prob(encoded(y)))
    covered, is_counted = np.zeros((len(LEVELS), len(y))), np.zeros(len(y), bool)
    if y.dtype.kind in "iu":
        is_counted, mass = y <= _MOST_COUNT, np.exp(log_density)
        at = lambda c: np.exp(found.log_prob(encoded(np.full(len(y), c))))
        below = sum((at(c) * (c < y) for c in range(min(y.max(), _MOST_COUNT))), 0 * mass)
        inside = lambda p: np.clip(p, (1 - LEVELS[:, None]) / 2, (1 + LEVELS[:, None]) / 2)
        covered = (inside(below + mass) - inside(below)) / mass
    if not is_counted.all():
        ends = np.array([found.interval(level) for level in LEVELS])
        covered = np.where(is_counted, covered, (ends[:, 0] <= y) & (y <= ends[:, 1]))
    return *covered.mean(axis=1), log_density.mean()


def measure(name, solvers=SOLVERS, draws=DRAWS):
    """For each solver: the three coverages, the log density, and that less the sampler's."""
    from bench import sampler

    table = []
    for x, x_new, gram, y, y_new in (drawn(name, seed) for seed in range(draws)):
        exact = sampler.log_density(
            name, gram, y, y_new, CLASSES if name == "softmax" else 1
        ).mean()
        each = (scores(name, predictive(name, solver, x, x_new, y), y_new) for solver in solvers)
        table.append([(*row, row[-1] - exact) for row in each])
    return np.mean(table, axis=0)


def _in_float64(name):
    jax_in_float64()
    return Result(0.0, measure(name))


def run(large, rate):
    print(f"\nCalibration on {DRAWS} draws of {ROWS} rows and {NEW_ROWS} new ones")
    print(f"{'':38}{'50%':>7}{'90%':>7}{'99%':>7}{'log density':>13}{'less exact':>12}")
    for name in LIKELIHOODS:
        for solver, row in zip(SOLVERS, isolated(_in_float64, name).value, strict=True):
            coverages = "".join(f"{share:7.1%}" for share in row[:3])
            print(f"{name:19}{solver:19}{coverages}{row[3]:13.3f}{row[4]:12.3f}", flush=True)
