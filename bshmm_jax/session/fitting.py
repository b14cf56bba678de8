"""Learning a model from a table, with names for its states."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from bshmm_jax._arrays import MISSING
from bshmm_jax.files._model_file import KINDS
from bshmm_jax.files._problem import check_size, known_states
from bshmm_jax.files.labels import Labels
from bshmm_jax.files.named import NamedModel, rarest_word, read_channels, two_symbols
from bshmm_jax.files.table import Table
from bshmm_jax.files.words import Lookup, listed, quoted, vocabulary, with_opposite, word_key
from bshmm_jax.learning.gaussian import scales_of
from bshmm_jax.learning.naming import renamed
from bshmm_jax.learning.priors import Prior
from bshmm_jax.learning.restarts import fit
from bshmm_jax.learning.results import FitWarning
from bshmm_jax.learning.uncertainty import standard_errors
from bshmm_jax.models.base import Model

MAX_PARAMETERS = 2_000
# Enough to keep an event that these data lack from being impossible in the next.
_IMAGINED_COUNT = 0.01
# In fewer rows than this, a word that occurs once is no surprise.
_ROWS_TO_SUSPECT_A_TYPO = 200

Alphabets = list[tuple[str, ...]] | None


class Fitted(NamedTuple):
    named: NamedModel
    errors: dict[str, np.ndarray]
    log_likelihood: float
    doubts: list[str]


def fit_table(
    table: Table,
    columns: Sequence[str],
    sequence: str | None,
    label_files: Sequence[Labels],
    kind: str,
    states: int | None,
    seed: int,
    progress: Callable[[str], None],
) -> Fitted:
    columns = [str(table.column(name).name).strip() for name in columns]
    symbols = _alphabets(table, columns, kind)
    words = vocabulary(word for file in label_files for word in file.words())
    count = states or (2 if kind == "symmetric" else max(2, len(words)))
    _check_states(table, kind, count, len(columns), symbols)
    names = _state_names(count, symbols, words)
    obs = read_channels(table, columns, symbols)
    doubts = _typos(table, columns) if symbols else []
    for column, values in zip(columns, obs.T, strict=True):
        if ((values == MISSING) if symbols else np.isnan(values)).all():
            raise ValueError(f"{table.path}: column {quoted(column)} is empty")

    sequences = table.sequences(sequence)
    batch = sequences.one_batch()
    if len(batch.lengths) > len(sequences):
        doubts.append(
            "the sequences differ so much in length that the long ones were fitted in pieces of "
            f"{batch.lengths.max():,} rows"
        )
    obs = batch.gather(obs if len(columns) > 1 else obs[:, 0])
    labels = batch.gather(known_states(table, label_files, names)) if words else None
    data: dict[str, Any] = {"labels": labels, "lengths": batch.lengths}
    progress(f"fitting a {kind} model of {count} states to {len(table):,} rows")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FitWarning)
        result = fit(
            jax.random.key(seed),
            KINDS[kind][0],
            obs,
            states=count,
            symbols=max(map(len, symbols)) if symbols else None,
            channels=len(columns) > 1,
            prior=_prior(symbols),
            **data,
        )
        model = result.model
        if not words and count > 2:
            model, names = _named_by_symbols(model, names)
        progress("computing standard errors")
        # One or a few sequences say next to nothing about the first state.
        fixed = () if kind == "symmetric" else "initial"
        errors = jax.tree.map(np.array, standard_errors(model, obs, fixed=fixed, **data))
    # What follows the semicolon is advice on the library's arguments.
    doubts += [str(w.message).partition(";")[0] for w in caught if w.category is FitWarning]
    if kind == "symmetric" and symbols and model.h < 0 and Lookup(symbols[0])(names[0]) is None:
        # The labels' words came in alphabetical order; each belongs with its likelier symbol.
        model, names = renamed(model, jax.numpy.array([1, 0])), names[::-1]
    named = NamedModel(model, names, columns, symbols)
    if kind == "gaussian":
        floored = _at_the_floor(model, obs)
        errors["std"][floored] = np.nan
        doubts += [
            f"column {quoted(columns[channel])} hardly varies in state {quoted(names[state])}, so "
            "its std is the column's rounding, and the model will be overconfident"
            for state, channel in np.argwhere(floored.reshape(count, -1))
        ]
    return Fitted(named, errors, float(result.log_likelihoods[-1]), doubts)


def _at_the_floor(model: Any, obs: np.ndarray) -> np.ndarray:
    """Which standard deviations the fit held up. They are no peak, and have no standard error."""
    floor = jax.jit(scales_of)(obs.astype(model.dtype)).floor
    return np.asarray(model.std) <= 1.001 * np.asarray(floor)


def _alphabets(table: Table, columns: Sequence[str], kind: str) -> Alphabets:
    if kind == "gaussian":
        return None
    if kind == "symmetric":
        return [two_symbols(table, columns)]
    found = map(table.words, columns)
    return [with_opposite(words[0]) if len(words) == 1 else words for words in found]


def _check_states(table: Table, kind: str, count: int, channels: int, symbols: Alphabets) -> None:
    if kind == "symmetric" and count != 2:
        raise ValueError(f"the symmetric model has 2 states, not {count}; fit a categorical one")
    check_size(table, count)
    each = max(map(len, symbols)) if symbols else 2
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
            return renamed(model, jax.numpy.asarray(np.argsort(likeliest))), names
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
