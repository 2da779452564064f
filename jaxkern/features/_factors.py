"""The spectra of the basic stationary kernels, each as a probability distribution."""

import abc
import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._catalogue.matern_profile import bessel_integral, matern_profile
from jaxkern._runtime.arithmetic import exp, expm1, log, log1p, logsumexp, softmax
from jaxkern._runtime.guarded import poisoned

_QUANTILE_NODES = 4096  # Interpolating quantiles errs far less than any feasible sample does.
_MIXTURE_NODES = 192  # Few, since a product of kernels multiplies their numbers of nodes.
_DEEPEST_LOG = 70.0  # A variance scaled by e^±70 is as good as 0 or infinite.

# The weights of J normal distributions, and their means and variances in each column.
Mixture = tuple[Float[Array, " J"], Float[Array, "J c"], Float[Array, "J c"]]


@dataclasses.dataclass
class SpectralFactor(abc.ABC):
    """A distribution of the frequencies of these columns."""

    columns: tuple[int, ...]

    @abc.abstractmethod
    def draws(self, key: PRNGKeyArray, n: int) -> tuple[Array, ...]:
        """The random numbers behind n frequencies. They stay fixed when the parameters move."""

    @abc.abstractmethod
    def sample(self, *draws: Array) -> tuple[Float[Array, "n c"], Float[Array, " n"] | float]:
        """Frequencies, and their weights of mean 1, as smooth functions of the parameters."""

    @abc.abstractmethod
    def at_tail(self, tails: Float[Array, " n"], directions: Float[Array, "n c"]) -> Array:
        """Frequencies along these unit vectors, each with this chance of a higher one."""

    def density(self, omega: Float[Array, " c"]) -> Float[Array, ""]:
        raise NotImplementedError

    def mixture(self) -> Mixture:
        raise NotImplementedError


@dataclasses.dataclass
class Normal(SpectralFactor):
    """The spectrum of the Gaussian kernel."""

    scales: Float[Array, " c"]

    def draws(self, key: PRNGKeyArray, n: int) -> tuple[Array, ...]:
        return (jax.random.normal(key, (n, len(self.columns)), self.scales.dtype),)

    def sample(self, *draws: Array) -> tuple[Array, Array | float]:
        return draws[0] * self.scales[None, :], 1.0

    def at_tail(self, tails: Array, directions: Array) -> Array:
        half = len(self.columns) / 2
        log_sphere = (1 - half) * math.log(2) - math.lgamma(half)
        log_density = lambda u: log_sphere + 2 * half * u + self._log_profile(exp(2 * u))
        return exp(upper_quantiles(log_density, tails))[:, None] * directions * self.scales[None, :]

    def density(self, omega: Array) -> Array:
        log_volume = jnp.sum(log(self.scales * math.sqrt(2 * math.pi)))
        return exp(self._log_profile(jnp.sum((omega / self.scales) ** 2)) - log_volume)

    def _log_profile(self, square: Array) -> Array:
        return -square / 2

    def mixture(self) -> Mixture:
        variances = self.scales[None, :] ** 2
        return jnp.ones(1, variances.dtype), jnp.zeros_like(variances), variances


@dataclasses.dataclass
class GammaMixed(Normal):
    """Normal, with its variance times g (rational quadratic) or over g (Matérn), g ~ Gamma."""

    shape: Float[Array, ""]  # And rate, so that g has mean 1.
    power: int

    def draws(self, key: PRNGKeyArray, n: int) -> tuple[Array, ...]:
        first, second = jax.random.split(key)
        return (*super().draws(first, n), jax.random.uniform(second, (n,), self.scales.dtype))

    def sample(self, *draws: Array) -> tuple[Array, Array | float]:
        logs, masses = self._log_gamma(_QUANTILE_NODES)
        quantiles = jnp.interp(draws[1], jnp.cumsum(masses) - masses / 2, logs)
        return super().sample(draws[0])[0] * exp(self.power * quantiles / 2)[:, None], 1.0

    def mixture(self) -> Mixture:
        logs, masses = self._log_gamma(_MIXTURE_NODES)
        variances = exp(self.power * logs)[:, None] * self.scales[None, :] ** 2
        return masses, jnp.zeros_like(variances), variances

    def _log_gamma(self, nodes: int) -> tuple[Array, Array]:
        """An even grid for log g, and the probability of each node."""
        depth = 25 / self.shape  # The grid ends where the density has fallen by e^−25.
        width = jnp.sqrt(2 * depth)
        grid = jnp.linspace(0, 1, nodes, dtype=depth.dtype)
        lowest = -jnp.minimum(depth + jnp.minimum(width, 1), _DEEPEST_LOG)
        logs = log1p(depth + width) * grid + lowest * (1 - grid)
        # The first node stands for the whole geometric tail below it.
        tail = -log(-expm1(self.shape * (logs[0] - logs[1])))
        masses = softmax((self.shape * (logs - expm1(logs))).at[0].add(tail))
        # Beyond this a frequency is as good as 0 or infinite, and its variance would overflow.
        return jnp.maximum(logs, 0.6 * math.log(jnp.finfo(logs.dtype).tiny)), masses

    def _log_profile(self, square: Array) -> Array:
        shape, half = self.shape, len(self.columns) / 2
        if self.power < 0:
            log_peak = gammaln(shape + half) - gammaln(shape) - half * log(shape)
            return log_peak - (shape + half) * log1p(square / (2 * shape))
        # 2 (z/2)^μ K_μ(z): a Matérn profile if μ is positive, and else infinite at 0.
        mu, t = shape - half, 2 * shape * square
        above, below = jnp.where(mu > 0, mu, 1), jnp.where(mu > 0, 0, mu)
        held = jax.lax.stop_gradient(below)
        log_scale, integral = bessel_integral(jnp.sqrt(jnp.where(t > 0, t, 1)), held, below - held)
        value = jnp.where(mu > 0, matern_profile(t, above), jnp.where(t > 0, integral, jnp.inf))
        log_value = jnp.where(value > 0, log(jnp.where(value > 0, value, 1)), -jnp.inf)
        log_scale = jnp.where(mu > 0, gammaln(above), log_scale)
        return log_value + log_scale + half * log(shape) - gammaln(shape)


@dataclasses.dataclass
class Atoms(SpectralFactor):
    """Point masses at plus and minus each frequency."""

    frequencies: Float[Array, "J c"]
    masses: Float[Array, " J"]

    def draws(self, key: PRNGKeyArray, n: int) -> tuple[Array, ...]:
        first, second = jax.random.split(key)
        picked = jax.random.choice(first, len(self.masses), (n,), p=self.masses)
        signs = jax.random.rademacher(second, (n,), self.masses.dtype)
        return picked.astype(signs.dtype), signs, self.masses[picked]

    def sample(self, *draws: Array) -> tuple[Array, Array | float]:
        picked, signs, chances = draws[0].astype(int), *draws[1:]
        return signs[:, None] * self.frequencies[picked], self.masses[picked] / chances

    def at_tail(self, tails: Array, directions: Array) -> Array:
        """The lightest masses count as the highest frequencies."""
        order = jnp.argsort(self.masses)
        places = jnp.searchsorted(jnp.cumsum(self.masses[order]), tails)
        chosen = self.frequencies[order[jnp.minimum(places, len(order) - 1)]]
        return poisoned(jnp.sign(directions[:, :1]) * chosen, jnp.isfinite(self.masses).all())

    def mixture(self) -> Mixture:
        means = jnp.concatenate([self.frequencies, -self.frequencies])
        return jnp.tile(self.masses / 2, 2), means, jnp.zeros_like(means)


@dataclasses.dataclass
class Rational(SpectralFactor):
    """The spectrum of `sobolev` on the line, in proportion to 1 / Σⱼ ω²ʲ."""

    order: int
    mass: float
    dtype: np.dtype

    def draws(self, key: PRNGKeyArray, n: int) -> tuple[Array, ...]:
        edges = np.linspace(-np.pi / 2, np.pi / 2, _QUANTILE_NODES + 1)  # ω is the tangent.
        sines, cosines = (f((edges[1:] + edges[:-1]) / 2) ** 2 for f in (np.sin, np.cos))
        terms = sum(sines**j * cosines ** (self.order - j) for j in range(self.order + 1))
        cumulative = np.cumsum([0, *(cosines ** (self.order - 1) / terms)])
        table = (jnp.asarray(part, self.dtype) for part in (cumulative / cumulative[-1], edges))
        return (jnp.tan(jnp.interp(jax.random.uniform(key, (n, 1), self.dtype), *table)),)

    def sample(self, *draws: Array) -> tuple[Array, Array | float]:
        return draws[0], 1.0

    def at_tail(self, tails: Array, directions: Array) -> Array:
        powers = 2 * jnp.arange(self.order + 1, dtype=tails.dtype)
        log_density = lambda u: u - logsumexp(powers * u) - math.log(math.pi * self.mass)
        return exp(upper_quantiles(log_density, tails))[:, None] * directions

    def density(self, omega: Array) -> Array:
        total = sum(omega[0] ** (2 * j) for j in range(self.order + 1))
        return jnp.reciprocal(2 * math.pi * self.mass * total)


def upper_quantiles(log_density: Callable[[Array], Array], tails: Array) -> Array:
    """The numbers with these chances of a larger one, for a density that lies within ±37."""
    steps = np.linspace(4.3, -4.3, _QUANTILE_NODES)  # A sinh makes the nodes finest around 0.
    nodes, spacing = (jnp.asarray(part, tails.dtype) for part in (np.sinh(steps), np.cosh(steps)))
    log_masses = jax.vmap(log_density)(nodes) + log(spacing * (steps[0] - steps[1]).item())
    log_beyond = jax.lax.cumlogsumexp(jnp.where(log_masses > -1e3, log_masses, -1e3))
    return jnp.interp(log(tails), log_beyond[:-1], (nodes[1:] + nodes[:-1]) / 2)
