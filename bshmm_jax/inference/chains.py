"""From a model and a flat batch of data to the chain that recursions run on."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, PyTree

from bshmm_jax.chain.batching import each
from bshmm_jax.chain.evidence import Symbols
from bshmm_jax.chain.factors import Factor
from bshmm_jax.chain.schedule import Layout, Plan
from bshmm_jax.chain.semirings import Dual, Linear, Log, Max, Weights
from bshmm_jax.chain.trellis import Chain, Trellis
from bshmm_jax.chain.two_states import TwoStateTrellis
from bshmm_jax.inference.data import Data
from bshmm_jax.models.base import Model
from bshmm_jax.models.binary import BinarySymmetricHMM
from bshmm_jax.models.general import CategoricalHMM

# Under `vmap` over models, every lane holds a copy of the table.
_LARGEST_TABLE = 64


def one_of(models: PyTree) -> PyTree:
    """The first of a kernel's models, whose leaves have a batch axis; for questions of shape."""
    return jax.tree.map(lambda x: x[0], models)


def layout_of(model: Model, data: Data, plan: Plan) -> Layout:
    batch, length = data.obs.shape[:2]
    return Layout.choose(plan, batch, length, one_of(model).num_states, data.lengths)


def _masked(factor: Factor, mask: Bool[Array, "..."], log: float) -> Factor:
    """`factor`, with a constant weight where `mask` holds."""
    constant = Factor(log, 1, log, 0)  # type: ignore[arg-type]
    return jax.tree.map(lambda c, x: jnp.where(mask, c, x), constant, factor)


def assemble(
    initial: Factor, transition: Factor, evidence: Factor, labels: Int[Array, "B N"] | None
) -> Chain:
    """The chain of a batch, from factors shaped as a model gives them but with a batch axis."""
    _, length, states = evidence.log.shape
    later = (jnp.arange(length) > 0)[None, :, None]
    evidence = evidence.times(_masked(jax.tree.map(lambda x: x[:, None], initial), later, 0.0))
    if labels is not None:
        known = labels[..., None]
        other = (known >= 0) & (known != jnp.arange(states, dtype=labels.dtype)[None, None])
        evidence = _masked(evidence, other, -jnp.inf)
    if transition.log.ndim == 3:
        return Chain(jax.tree.map(lambda x: x[:, None], transition), evidence)
    # The first site has no bond; what stands in for it is never used.
    unused = Factor.of_log(jnp.zeros((len(transition.log), 1, states, states), evidence.log.dtype))
    return Chain(jax.tree.map(lambda *x: jnp.concatenate(x, 1), unused, transition), evidence)


def chain_of(model: Model, data: Data) -> Chain:
    return assemble(
        each(lambda model: model.initial_factor(), model),
        each(lambda model: model.transition_factor(), model),
        each(lambda model, obs: model.evidence_factor(obs), model, data.obs),
        data.labels,
    )


def symbols_of(model: Model, data: Data) -> Symbols | None:
    """The evidence as a table, if it is one that holds all along the chain."""
    like = one_of(model)
    same_noise = isinstance(like, BinarySymmetricHMM) and like.h.ndim == 0
    one_channel = isinstance(like, CategoricalHMM) and not like.site_shape
    if not (same_noise or one_channel) or like.num_symbols > _LARGEST_TABLE:
        return None
    alphabet = jnp.arange(like.num_symbols, dtype=data.obs.dtype)
    log_table = each(lambda model: model.evidence_factor(alphabet).log, model)
    return Symbols(log_table, data.obs, data.labels)


def max_trellis(model: Model, data: Data, layout: Layout) -> Trellis:
    return Trellis.of(chain_of(model, data), layout, Max, symbols_of(model, data))


def on_posterior(
    use: Callable[[Trellis], PyTree], model: Model, data: Data, plan: Plan
) -> tuple[PyTree, Bool[Array, " batch"]]:
    """What `use` makes of the sum-product trellis, and which sequences are possible.

    The trellis is in the fastest arithmetic that is safe.
    """
    layout = layout_of(model, data, plan)

    def branch(kind: type[Trellis], semiring: type[Weights]) -> tuple[PyTree, Array]:
        # The evidence is computed inside the branch that reads it, where the two can fuse.
        symbols = None if plan.differentiating else symbols_of(model, data)
        trellis = kind.of(chain_of(model, data), layout, semiring, symbols)
        return use(trellis), trellis.possible

    if plan.differentiating:
        return branch(Trellis, Dual)
    log_transition = each(lambda model: model.transition_factor().log, model)
    safe = (jnp.exp(log_transition) >= Linear.smallest_transition(log_transition.dtype)).all()
    fastest = TwoStateTrellis if one_of(model).num_states == 2 else Trellis
    return lax.cond(safe, partial(branch, fastest, Linear), partial(branch, Trellis, Log))
