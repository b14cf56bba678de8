"""What `bshmm fit` is asked for: which family reads which column."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from bshmm_jax.emissions import FAMILIES, Emission
from bshmm_jax.emissions.base import options_of
from bshmm_jax.emissions.categorical import Categorical
from bshmm_jax.emissions.channels import Channels
from bshmm_jax.emissions.context import Context
from bshmm_jax.emissions.gaussian import Gaussian
from bshmm_jax.emissions.linear import WithInputs
from bshmm_jax.emissions.logistic_regression import LogisticRegression
from bshmm_jax.emissions.regression import Regression
from bshmm_jax.emissions.tempered import Tempered
from bshmm_jax.files.columns import holds_measurements, without_copies
from bshmm_jax.files.named import two_symbols
from bshmm_jax.files.table import Table
from bshmm_jax.files.words import listed, quoted, with_opposite
from bshmm_jax.models.binary import BinarySymmetricHMM
from bshmm_jax.models.general import CategoricalHMM, GaussianHMM

_OF_ONE_COLUMN: dict[str, Any] = {
    name: family for name, family in FAMILIES.items() if family not in (Channels, Context, Tempered)
}
_CHOICES = {"symmetric": BinarySymmetricHMM, **_OF_ONE_COLUMN}
_PLAIN_MODELS = {Categorical: CategoricalHMM, Gaussian: GaussianHMM}


class Request(NamedTuple):
    """The options of `bshmm fit`.

    Attributes:
        kinds: "symmetric" or a family's name, for all columns or for each; or none, to go by what
            each column holds.
        states: the numbers of states to try; by default, as many as the labels name.
        sizes: `components` and `lags`, where they were given.
    """

    obs: Sequence[str]
    inputs: Sequence[str]
    kinds: Sequence[str]
    states: Sequence[int]
    sizes: dict[str, Any]
    temper: float | None
    keep_outliers: bool
    seed: int


class Layout(NamedTuple):
    """A request, applied to a table.

    Attributes:
        model_class: what `bs.fit` takes.
        families, symbols: for each of the `columns`; the symbols are None if no column has any.
    """

    columns: list[str]
    model_class: Any
    families: list[type[Emission]]
    symbols: list[Any] | None
    notes: list[str]

    @property
    def is_symmetric(self) -> bool:
        return self.model_class is BinarySymmetricHMM

    @property
    def title(self) -> str:
        names = dict.fromkeys(str(family.name) for family in self.families)
        return "symmetric" if self.is_symmetric else ",".join(names)


def layout_of(table: Table, request: Request) -> Layout:
    obs, inputs = ([table.name_of(name) for name in each] for each in (request.obs, request.inputs))
    chosen = dict(zip(obs, _chosen(table, obs, request), strict=True))
    first, notes = chosen[obs[0]], list[str]()
    if first is BinarySymmetricHMM:
        _check_options([Categorical], request, obs, is_symmetric=True)
        return Layout(obs, first, [Categorical], [two_symbols(table, obs)], notes)
    # The shares of a whole, such as a classifier's two probabilities, do mirror each other.
    if not (first.names_states or (first.joins_channels and first.discrete)):
        obs, notes = without_copies(table, obs)
    families = [chosen[name] for name in obs]
    _check_options(families, request, obs)
    words = [
        table.words(name) if "symbols" in options_of(chosen[name].start) else None for name in obs
    ]
    symbols = [with_opposite(each[0]) if each and len(each) == 1 else each for each in words]
    model_class: Any = tuple(families)
    if len(set(families)) == 1 and not (families[0].one_channel and len(obs) > 1):
        model_class = _PLAIN_MODELS.get(families[0], families[0])
    return Layout(
        obs + inputs,
        model_class,
        families + [first] * len(inputs),
        symbols + [None] * len(inputs) if any(each is not None for each in symbols) else None,
        notes,
    )


def _chosen(table: Table, obs: list[str], request: Request) -> list[Any]:
    if not (kinds := request.kinds):
        if request.inputs:
            return [Regression if holds_measurements(table, n) else LogisticRegression for n in obs]
        return [Gaussian if holds_measurements(table, name) else Categorical for name in obs]
    known = _CHOICES if len(kinds) == 1 else _OF_ONE_COLUMN
    for kind in kinds:
        if kind not in known:
            raise ValueError(f"--model {quoted(kind)} is not one of {listed(list(known))}")
    if len(kinds) not in (1, len(obs)):
        raise ValueError(
            f"--model names {len(kinds)} families for {len(obs)} columns; name one, or one for each"
        )
    return [known[kind] for kind in kinds] * (len(obs) // len(kinds))


def _check_options(
    families: list[Any], request: Request, obs: list[str], is_symmetric: bool = False
) -> None:
    if request.temper is not None and (is_symmetric or not 0 < request.temper <= 1):
        raise ValueError("--temper is a power above 0 and up to 1, for any model but the symmetric")
    for size in request.sizes:
        if not any(size in options_of(family.start) for family in families):
            own = [name for name, x in _OF_ONE_COLUMN.items() if size in options_of(x.start)]
            raise ValueError(f"--{size} is for --model {' or '.join(own)}; leave it out")
    takes_inputs = any(issubclass(family, WithInputs) for family in families)
    if takes_inputs != bool(request.inputs) or (takes_inputs and len(obs) > 1):
        own = [name for name, family in _OF_ONE_COLUMN.items() if issubclass(family, WithInputs)]
        raise ValueError(
            f"--input and --model {' or '.join(own)} go together, with one --obs as the response"
        )
