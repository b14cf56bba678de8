"""Learning a model from a table, with names for its states."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from bshmm_jax._arrays import MISSING
from bshmm_jax.emissions import FAMILIES
from bshmm_jax.emissions.scales import scales_of
from bshmm_jax.emissions.tempered import Tempered
from bshmm_jax.files.labels import Labels, merge
from bshmm_jax.files.model_file import KINDS
from bshmm_jax.files.named import NamedModel, rarest_word, read_channels, two_symbols
from bshmm_jax.files.table import Table
from bshmm_jax.files.words import Lookup, listed, quoted, vocabulary, with_opposite, word_key
from bshmm_jax.labelling.tables import TableRecording, check_size
from bshmm_jax.learning.criteria import bic
from bshmm_jax.learning.fit import fit
from bshmm_jax.learning.priors import Prior
from bshmm_jax.learning.results import FitWarning
from bshmm_jax.learning.uncertainty import standard_errors
from bshmm_jax.models.base import Model
from bshmm_jax.models.general import EmissionHMM

MAX_PARAMETERS = 2_000
# Enough to keep an event that these data lack from being impossible in the next.
_IMAGINED_COUNT = 0.01
# In fewer rows than this, a word that occurs once is no surprise.
_ROWS_TO_SUSPECT_A_TYPO = 200

_COMPOUND = ("channels", "tempered")

Alphabets = list[Any] | None


class Request(NamedTuple):
    """What `bshmm fit` is asked for.

    Attributes:
        kinds: "symmetric" or a family's name, for all columns or for each.
        states: the numbers of states to try; by default, as many as the labels name.
    """

    kinds: Sequence[str]
    states: Sequence[int]
    components: int
    lags: int
    temper: float | None
    seed: int

    def model_class(self, channels: int) -> Any:
        known = ["symmetric", *(name for name in FAMILIES if name not in _COMPOUND)]
        for kind in self.kinds:
            if kind not in known[len(self.kinds) > 1 :]:
                raise ValueError(
                    f"--model {quoted(kind)} is not one of {listed(known[len(self.kinds) > 1 :])}"
                )
        if len(self.kinds) not in (1, channels):
            raise ValueError(
                f"--model names {len(self.kinds)} families for {channels} columns; "
                "name one, or one for each"
            )
        if self.temper is not None and (self.kinds[0] == "symmetric" or not 0 < self.temper <= 1):
            raise ValueError(
                "--temper is a power above 0 and up to 1, for any model but the symmetric"
            )
        if len(self.kinds) == 1 and self.kinds[0] in KINDS:
            return KINDS[self.kinds[0]][0]
        families = tuple(FAMILIES[kind] for kind in self.kinds)
        return (
            families[0]
            if len(families) == 1 and not (families[0].one_channel and channels > 1)
            else families * (channels // len(families))
        )


class Fitted(NamedTuple):
    """`untempered` is the model that was fitted, and `data` the arguments that it was fitted to."""

    named: NamedModel
    untempered: Any
    errors: dict[str, np.ndarray]
    log_likelihood: float
    doubts: list[str]
    bics: dict[int, float]
    data: dict[str, Any]


def fit_table(
    table: Table,
    columns: Sequence[str],
    sequence: str | None,
    label_files: Sequence[Labels],
    request: Request,
    progress: Callable[[str], None],
) -> Fitted:
    columns = [str(table.column(name).name).strip() for name in columns]
    model_class, kind = request.model_class(len(columns)), ",".join(request.kinds)
    symbols = _alphabets(table, columns, request.kinds)
    words = vocabulary(word for file in label_files for word in file.words())
    default = (
        len(columns) if kind == "classifier" else 2 if kind == "symmetric" else max(2, len(words))
    )
    counts = request.states or [default]
    for count in counts:
        _check_states(table, kind, count, len(columns), symbols)
    obs = read_channels(table, columns, symbols)
    doubts = _typos(
        table, [name for name, words in zip(columns, symbols or [], strict=False) if words]
    )
    for column, values in zip(columns, obs.T, strict=True):
        if ((values == MISSING) if obs.dtype.kind == "i" else np.isnan(values)).all():
            raise ValueError(f"{table.path}: column {quoted(column)} is empty")
    has_channels = len(columns) > 1 or getattr(model_class, "joins_channels", False)
    recording = TableRecording(table, columns, sequence, obs if has_channels else obs[:, 0], ())
    batch = recording.whole
    if len(batch.lengths) > len(recording.sequences):
        doubts.append(
            "the sequences differ so much in length that the long ones were fitted in pieces of "
            f"{batch.lengths.max():,} rows"
        )

    def attempt(count: int) -> tuple[Any, tuple[str, ...], dict[str, Any], list[Any]]:
        names = _state_names(count, symbols if obs.dtype.kind == "i" else None, words)
        if kind == "classifier" and all(Lookup(columns)(word) is not None for word in words):
            names = tuple(columns)
        labels = batch.gather(merge(table, label_files, names).states) if words else None
        data = {"obs": batch.gather(recording.obs), "labels": labels, "lengths": batch.lengths}
        progress(f"fitting a {kind} model of {count} states to {len(table):,} rows")

        with warnings.catch_warnings(record=True) as caught, recording.naming_rows(batch):
            warnings.simplefilter("always", FitWarning)
            result = fit(
                jax.random.key(request.seed),
                model_class,
                states=count,
                symbols=max(len(words or ()) for words in symbols) if symbols else None,
                channels=has_channels,
                prior=_prior(symbols if kind in ("symmetric", "categorical") else None),
                components=request.components,
                lags=request.lags,
                **data,
            )
        return result, names, data, caught

    attempts = {count: attempt(count) for count in counts}
    bics = (
        {k: float(bic(a[0].model, **a[2])) for k, a in attempts.items()} if len(counts) > 1 else {}
    )
    result, names, data, earlier = attempts[min(counts, key=lambda count: bics.get(count, 0))]
    model = result.model
    if not words and len(names) > 2 and kind != "classifier":
        model, names = _named_by_symbols(model, names)
    progress("computing standard errors")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FitWarning)
        # One or a few sequences say next to nothing about the first state.
        errors = jax.tree.map(
            np.array, standard_errors(model, fixed=() if kind == "symmetric" else "initial", **data)
        )
    doubts += [w.message.finding for w in [*earlier, *caught] if isinstance(w.message, FitWarning)]
    if kind == "symmetric" and symbols and model.h < 0 and Lookup(symbols[0])(names[0]) is None:
        # The labels' words came in alphabetical order; each belongs with its likelier symbol.
        model, names = model.with_order(jax.numpy.array([1, 0])), names[::-1]
        data["labels"] = (
            np.where(data["labels"] < 0, MISSING, 1 - data["labels"]) if words else None
        )
    if kind == "gaussian":
        # A std that the fit held up is no peak, and has no standard error.
        floor = scales_of((obs - np.nanmedian(obs, 0)).astype(model.dtype)).floor
        floored = np.asarray(model.std).reshape(len(names), -1) <= 1.001 * np.asarray(floor)
        errors["std"][floored.reshape(model.std.shape)] = np.nan
        doubts += [
            f"column {quoted(columns[channel])} hardly varies in state {quoted(names[state])}, so "
            "its std is the column's rounding, and the model will be overconfident"
            for state, channel in np.argwhere(floored)
        ]
    kept = model
    if request.temper is not None:
        kept = EmissionHMM(
            model.initial, model.transition, Tempered(model.emission_family(), request.temper)
        )
    named = NamedModel(kept, names, columns, symbols)
    return Fitted(named, model, errors, float(result.log_likelihoods[-1]), doubts, bics, data)


def _alphabets(table: Table, columns: Sequence[str], kinds: Sequence[str]) -> Alphabets:
    if kinds[0] == "symmetric":
        return [two_symbols(table, columns)]
    each = zip(columns, [*kinds] * (len(columns) // len(kinds)), strict=True)
    found = [table.words(name) if kind == "categorical" else None for name, kind in each]
    if all(words is None for words in found):
        return None
    return [with_opposite(words[0]) if words and len(words) == 1 else words for words in found]


def _check_states(table: Table, kind: str, count: int, channels: int, symbols: Alphabets) -> None:
    if kind == "symmetric" and count != 2:
        raise ValueError(f"the symmetric model has 2 states, not {count}; fit a categorical one")
    check_size(table, count)
    each = max([2, *(len(words) for words in symbols or [] if words)])
    if (size := count * (count + channels * each)) > MAX_PARAMETERS:
        raise ValueError(
            f"a model of {size:,} parameters is past the limit of {MAX_PARAMETERS:,}; "
            "use fewer states, columns or symbols"
        )


def _state_names(count: int, symbols: Alphabets, labelled: tuple[str, ...]) -> tuple[str, ...]:
    """The labels' words; failing those, the symbols if there is one a state, or else numbers."""
    if len(labelled) > count:
        raise ValueError(
            f"the labels name {len(labelled)} states, {listed(labelled)}, and the model has {count}"
        )
    if len(labelled) == count:
        return labelled
    numbers = tuple(map(str, range(count)))
    choices = [*(symbols or [])[:1], numbers, *map(with_opposite, labelled)]
    for names in choices:
        if len(names) == count and set(map(word_key, labelled)) <= set(map(word_key, names)):
            return names
    others = (f"other {number}" for number in range(1, count + 1))
    return (*labelled, *(name for name in others if Lookup(labelled)(name) is None))[:count]


def _named_by_symbols(model: Any, names: tuple[str, ...]) -> tuple[Model, tuple[str, ...]]:
    """Three or more states take the symbols' names only if each has its own likeliest symbol."""
    count = len(names)
    if model.num_symbols is not None:
        likeliest = (
            np.asarray(model.emission).reshape(count, -1, model.num_symbols)[:, 0].argmax(-1)
        )
        if sorted(likeliest) == list(range(count)):
            return model.with_order(jax.numpy.asarray(np.argsort(likeliest))), names
    return model, tuple(map(str, range(count)))


def _prior(symbols: Alphabets) -> Prior:
    weak = 1 + _IMAGINED_COUNT
    if symbols is None:
        return Prior(initial=2, transition=weak)
    sizes = np.array([len(words) for words in symbols])
    exists = np.arange(sizes.max())[None] < sizes[:, None]
    return Prior(initial=2, transition=weak, emission=weak * exists if len(sizes) > 1 else weak)


def _typos(table: Table, columns: Sequence[str]) -> list[str]:
    if len(table) < _ROWS_TO_SUSPECT_A_TYPO:
        return []
    rarest = {name: rarest_word(table, name) for name in columns if len(table.words(name)) > 2}
    return [
        f"{quoted(word)} occurs only once in column {quoted(name)}, in row {row}; is it mistyped?"
        for name, (word, row, count) in rarest.items()
        if count == 1
    ]
