"""Special functions in forms that keep their digits in float32, at any size of their arguments.

A textbook density at a count of 10^7 subtracts terms of 10^8 to leave a few nats. Here those terms
cancel on paper, as in Loader's "Fast and accurate computation of binomial probabilities" (2000).
"""

import math

import jax
import jax.numpy as jnp
from jax.scipy import special
from jaxtyping import Array, Float, PRNGKeyArray

Values = Float[Array, "..."]

LOG_2PI = math.log(2 * math.pi)
_STIRLING_SERIES = 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12
# Past these sizes an asymptotic form is nearer than float32's exact one.
_STIRLING_FROM, _SADDLE_FROM, _LOPSIDED_FROM, _NORMAL_RATE_FROM = 12, 100, 2000, 10**4


def stirling_error(n: Values) -> Values:
    """ln n! less Stirling's approximation of it, for n > 0."""
    # A small n is raised to where the series holds, which is far quicker than `gammaln`.
    small = jnp.minimum(n, _STIRLING_FROM)
    large = jnp.where(n < _STIRLING_FROM, n + _STIRLING_FROM, n)
    series = jnp.polyval(jnp.array(_STIRLING_SERIES, n.dtype), (1 / large) ** 2, unroll=8) / large
    rising = math.prod(1 - i / large for i in range(1, _STIRLING_FROM))
    steps = (small + 0.5) * jnp.log1p(_STIRLING_FROM / small) - _STIRLING_FROM - jnp.log(rising)
    return series + jnp.where(n < _STIRLING_FROM, steps, 0)


def deviance(x: Values, mean: Values, excess: Values) -> Values:
    """x ln(x / mean) - excess, for x > 0. `excess` is x - mean, computed without cancellation."""
    v = excess / (x + mean)
    series = jnp.zeros_like(v)
    for odd in range(11 if v.dtype == jnp.float32 else 23, 1, -2):
        series = (series + 1 / odd) * v**2
    return jnp.where(abs(v) < 0.2, v * (excess + 2 * x * series), x * jnp.log(x / mean) - excess)


def poisson_deviance(count: Values, rate: Values) -> Values:
    """The nats that a count loses at `rate`, which may be 0, against its own rate."""
    x, positive = jnp.where(count > 0, count, 1), jnp.where(rate > 0, rate, 1)
    lost = jnp.where(rate > 0, deviance(x, positive, x - positive), jnp.inf)
    return jnp.where(count > 0, lost, rate)


def log_poisson_peak(count: Values) -> Values:
    """The Poisson log-probability of a count at its own rate."""
    x = jnp.where(count > 0, count, 1)
    return jnp.where(count > 0, -stirling_error(x) - (LOG_2PI + jnp.log(x)) / 2, 0)


def _saddle_point(total_deviance: Values, excess: Values, skew: Values) -> Values:
    return special.ndtr(skew / 3 - jnp.sign(excess) * jnp.sqrt(2 * total_deviance))


def gamma_cdf(shape: Values, x: Values, excess: Values) -> Values:
    """The regularised lower incomplete gamma function. `excess` is shape - x."""
    exact = special.gammainc(jnp.minimum(shape, _SADDLE_FROM), x)
    large = _saddle_point(deviance(shape, x, excess), excess, shape**-0.5)
    return jnp.where(shape < _SADDLE_FROM, exact, large)


def beta_cdf(a: Values, b: Values, odds: Values, excess: Values) -> Values:
    """The regularised incomplete beta function at p, for odds p / (1 - p).

    `excess` is a - (a + b) p.
    """
    a, b, odds, excess = jnp.broadcast_arrays(a, b, odds, excess)
    p, q, is_small = 1 / (1 + 1 / odds), 1 / (1 + odds), a + b < _LOPSIDED_FROM
    exact = special.betainc(jnp.where(is_small, a, 1), jnp.where(is_small, b, 1), p)
    total = deviance(a, (a + b) * p, excess) + deviance(b, (a + b) * q, -excess)
    both_large = _saddle_point(total, excess, (b - a) / (a + b) * jnp.sqrt(1 / a + 1 / b))
    # Where one is far the larger, -ln(1 - p) or -ln p has a gamma law.
    few, many = jnp.minimum(a, b), jnp.maximum(a, b)
    x = (many + (few - 1) / 2) * jnp.log1p(jnp.where(a < b, odds, 1 / odds))
    lopsided = jnp.where(a < b, below := gamma_cdf(few, x, few - x), 1 - below)
    return jnp.where(is_small, exact, jnp.where(few < _SADDLE_FROM, lopsided, both_large))


def draw_poisson(key: PRNGKeyArray, rate: Values) -> Values:
    """At a large rate JAX's own sampler loses its digits, and a skewed normal is as good."""
    small = jax.random.poisson(key, jnp.minimum(rate, _NORMAL_RATE_FROM)).astype(rate.dtype)
    z = jax.random.normal(key, rate.shape, rate.dtype)
    large = jnp.round(rate + (jnp.sqrt(rate) * z + (z**2 - 1) / 6))
    return jnp.where(rate < _NORMAL_RATE_FROM, small, large)
