"""Where the regimes end."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from bshmm_jax._arrays import as_array, is_traced
from bshmm_jax.ising._arguments import require_positive


def critical_noise(J: ArrayLike, m: ArrayLike) -> Float[Array, "..."]:
    """The noise eps = 1 / (1 + exp(4J / m)) at which regime m ends, where h = 2J / m (eq 17).

    >>> from bshmm_jax import ising
    >>> [round(eps, 5) for eps in ising.critical_noise(1.5, [1, 2, 3]).tolist()]
    [0.00247, 0.04743, 0.1192]
    """
    require_positive(J=J)
    m = as_array(m, "m")
    if not is_traced(m) and not np.all((np.mod(m, 1) == 0) & np.greater(m, 0)):
        raise ValueError(f"m must be a regime, a whole number of at least 1, not {m}")
    J, m = jnp.broadcast_arrays(jnp.asarray(J, float), jnp.asarray(m))
    return jax.nn.sigmoid(-4 * J / m)
