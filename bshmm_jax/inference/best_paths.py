"""The set of MAP paths of any model, with its ties: pick one, draw one, count them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree, UInt32

from bshmm_jax._arrays import MISSING, index_dtype, spins_of
from bshmm_jax.chain.batching import each
from bshmm_jax.chain.evidence import Symbols
from bshmm_jax.chain.factors import Factor
from bshmm_jax.chain.recursions import Bond, Latest, Pointers, Products
from bshmm_jax.chain.schedule import Layout
from bshmm_jax.chain.semirings import Log, Max, Weights
from bshmm_jax.chain.states import draw, fold, larger, lowest, pick, state_numbers
from bshmm_jax.chain.trellis import Side, Trellis
from bshmm_jax.inference.chains import assemble, max_trellis
from bshmm_jax.inference.data import Data
from bshmm_jax.models import couplings
from bshmm_jax.models.base import Model
from bshmm_jax.models.binary import BinarySymmetricHMM, symmetric_evidence, symmetric_matrix


def float_tolerance(dtype: jnp.dtype) -> float:
    """Scores within this times (1 + their size) are tied."""
    return 64 * float(jnp.finfo(dtype).eps)


def has_regime(model: Model) -> bool:
    """Whether a kernel's model is binary symmetric and the same all along the chain."""
    return isinstance(model, BinarySymmetricHMM) and model.J.ndim == model.h.ndim == 1


def _whole_scores(coupling: Float[Array, " B"], cost: Array | int) -> tuple[Array, Array]:
    """The scores of agreeing and of disagreeing, for a coupling of any sign and size."""
    loss = -jnp.where(jnp.isfinite(coupling), cost, jnp.abs(coupling))
    return jnp.where(coupling >= 0, 0, loss), jnp.where(coupling <= 0, 0, loss)


def _whole_number_trellis(model: BinarySymmetricHMM, data: Data, layout: Layout) -> Trellis:
    """A trellis with the model's MAP paths, whose scores add without rounding."""
    J, h = jnp.broadcast_arrays(model.J, model.h)
    transition = symmetric_matrix(*_whole_scores(J, couplings.flip_cost(J, h)))
    scores = _whole_scores(h, 4)
    evidence = each(symmetric_evidence, data.obs, *scores)
    initial = jnp.zeros((1, 2), J.dtype)
    start, bond, site = map(Factor.of_log, (initial, transition, evidence))
    chain = assemble(start, bond, site, data.labels)
    symbols = Symbols(symmetric_matrix(*scores), data.obs, data.labels)
    return Trellis.of(chain, layout, Max, symbols)


def least_tied(best: Float[Array, "*shape"], tolerance: float) -> Float[Array, "*shape"]:
    """The lowest score that ties with `best`."""
    return best - tolerance * (1 + jnp.abs(best)) if tolerance else best


def tied(scores: Float[Array, "... K lanes"], tolerance: float) -> Bool[Array, "... K lanes"]:
    """Which states have the best score."""
    return scores >= least_tied(fold(larger, scores, -2), tolerance)


def toward(allowed: Bool[Array, "... K lanes"], hint: Int[Array, " lanes"] | None) -> Array:
    """(..., 1, lanes): the hinted state if it is allowed, and else the lowest that is."""
    if hint is None:
        return lowest(allowed, -2)
    hint = hint.reshape(*[1] * (allowed.ndim - 1), -1).astype(jnp.int32)
    return jnp.where(pick(allowed, hint, -2) & (hint >= 0), hint, lowest(allowed, -2))


def arriving(transition: Weights, state: Int[Array, "n lanes"]) -> Weights:
    """(n, K, lanes): the weight of the step from each state into each of the given ones."""
    return jax.tree.map(
        lambda x: pick(x[None], state[:, None, None], 1)[:, 0], transition.swap_states()
    )


def trace_back(
    trellis: Trellis, choose: Callable[[Weights, PyTree], Array], aids: PyTree
) -> Int[Array, "steps lanes"]:
    """Walks from each sequence's last site to its first.

    Args:
        choose: from the weights (n, K, lanes) of a site's states given the n states after it, and
            that site's `aids`, to its states (n, 1, lanes).
        aids: packed arrays.
    """
    layout = trellis.layout
    states = len(trellis.end.log())

    def step(site: PyTree, after: Int[Array, "n lanes"]) -> Int[Array, "n lanes"]:
        forward, transition, aid = site
        return choose(forward[None] * arriving(transition, after), aid)[:, 0]

    end, last_aid = jax.tree.map(layout.last, (trellis.forward, aids))
    # Each site keeps the state that it is handed. To keep its own, XLA would choose it twice.
    first, following = layout.scan(
        Pointers(states, step),
        choose(end[None], last_aid)[:, 0].astype(index_dtype(states)),
        (trellis.forward, trellis.transition_out, aids),
        span=layout.sites._replace(stop=layout.sites.stop - 1),
        reverse=True,
        emit=lambda before, after, site: before,
    )
    return layout.starting_with(first, layout.previous(following))[:, 0]


@dataclass(frozen=True)
class BestPaths:
    """The max-product trellis, and how close two scores must be to tie."""

    trellis: Trellis
    tolerance: float

    @classmethod
    def of(cls, model: Model, data: Data, layout: Layout) -> Self:
        if isinstance(model, BinarySymmetricHMM) and has_regime(model):
            return cls(_whole_number_trellis(model, data, layout), 0)
        return cls(max_trellis(model, data, layout), float_tolerance(model.dtype))

    def nearest(self, hint: Int[Array, "steps lanes"] | None) -> Int[Array, "steps lanes"]:
        """The MAP path whose ties go, from the last site back, to `hint` or the lowest state."""
        return trace_back(self.trellis, lambda w, h: toward(tied(w.log(), self.tolerance), h), hint)

    def log_counts(self, reverse: bool = False) -> Float[Array, "steps K lanes"]:
        """The log of the number of best ways to reach each state, up to a constant a site."""

        def bond(side: Side) -> Bond:
            best = tied(side.weights().log(), self.tolerance)
            steps = Log(jnp.where(best, 0, -jnp.inf).astype(start.dtype))
            return Bond(steps.swap_states(), Log(jnp.zeros((1, 1), start.dtype)))

        start, sides = jnp.zeros_like(self.trellis.end.log()), self.trellis.side(reverse)
        return self.trellis.layout.along_bonds(
            Products(bond=bond), Log(start), sides, reverse
        ).log()

    def _odds(self, scores: Array, log_counts: Array) -> Log:
        return Log(jnp.where(tied(scores, self.tolerance), log_counts, -jnp.inf))

    def drawn(self, bits: UInt32[Array, "steps lanes"]) -> Int[Array, "steps lanes"]:
        """A MAP path drawn uniformly: each tie goes by the number of best paths behind it."""

        def choose(weights: Weights, aid: tuple[Array, Array]) -> Array:
            log_counts, bits = aid
            return draw(
                self._odds(weights.log(), log_counts[None]).shares(-2), bits[None, None], -2
            )

        return trace_back(self.trellis, choose, (self.log_counts(), bits))

    def log_count(self) -> Float[Array, " batch"]:
        """Minus the log-probability that `drawn` gives one MAP path. Untied sites add exactly 0."""
        trellis, layout = self.trellis, self.trellis.layout
        path = self.nearest(None)[:, None]
        onward = pick(trellis.transition_out.log(), layout.following(path)[:, None], -2)[:, :, 0]
        scores = trellis.forward.log() + jnp.where(layout.ends[:, None], 0, onward)
        log_counts = self.log_counts()
        odds = self._odds(scores, log_counts - pick(log_counts, path, -2))
        return layout.sum(odds.sum(-2).log(), layout.sites)[:, 0]


def default_hint(model: Model, data: Data, trellis: Trellis) -> Int[Array, "steps lanes"] | None:
    """Where ties go without `key` or `prefer`: for two states, to the latest that was seen.

    That rule treats both states alike. Before anything is seen, they go to the first that will be.
    """
    layout, log_evidence = trellis.layout, trellis.bonds.evidence.log()
    if log_evidence.shape[-2] != 2:
        return None
    if isinstance(model, BinarySymmetricHMM):
        codes = (
            data.obs if data.labels is None else jnp.where(data.labels < 0, data.obs, data.labels)
        )
        seen = layout.pack(spins_of(codes))
    else:
        zero, one = log_evidence[:, 0], log_evidence[:, 1]
        seen = layout.within(layout.sites, (one > zero).astype(jnp.int8) - (one < zero), 0)
    first, _ = layout.scan(Latest(), jnp.zeros(layout.batch, jnp.int8), seen, reverse=True)
    return (layout.scan(Latest(), first, seen)[1] > 0).astype(jnp.int8)


def preferred_path(model: Model, data: Data, best: BestPaths) -> Int[Array, "steps lanes"]:
    """The MAP path whose ties go to `data.path`, and by the default rule where that has none."""
    hint = default_hint(model, data, best.trellis)
    if data.path is not None:
        prefer = best.trellis.layout.pack(data.path)
        hint = prefer if hint is None else jnp.where(prefer == MISSING, hint, prefer)
    return best.nearest(hint)


def losses(trellis: Trellis, tolerance: float) -> Float[Array, "steps K lanes"]:
    """How far the best path through each state falls short of the best; exactly 0 for a tie."""
    through = (trellis.forward * trellis.backward).log()
    return jnp.where(tied(through, tolerance), 0, fold(jnp.maximum, through, -2) - through)


def runner_up(losses: Float[Array, "... K lanes"]) -> Float[Array, "... lanes"]:
    """The second smallest loss."""
    is_best = state_numbers(losses, -2) == lowest(losses == 0, -2)
    return fold(jnp.minimum, jnp.where(is_best, jnp.inf, losses), -2)[..., 0, :]
