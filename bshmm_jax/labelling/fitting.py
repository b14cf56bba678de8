"""Learning a model from a table, with names for its states."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from bshmm_jax._arrays import MISSING
from bshmm_jax.emissions.scales import scales_of
from bshmm_jax.emissions.tempered import Tempered
from bshmm_jax.files.labels import Labels, merge
from bshmm_jax.files.named import NamedModel, rarest_word, read_channels
from bshmm_jax.files.table import Table
from bshmm_jax.files.timeline import Timeline
from bshmm_jax.files.words import (
    Lookup,
    counted,
    listed,
    quoted,
    vocabulary,
    with_opposite,
    word_key,
)
from bshmm_jax.labelling.request import Layout, Request, layout_of
from bshmm_jax.labelling.screening import without_outliers
from bshmm_jax.labelling.tables import TableRecording, check_size
from bshmm_jax.learning.criteria import bic
from bshmm_jax.learning.fit import fit
from bshmm_jax.learning.priors import Prior
from bshmm_jax.learning.results import FitWarning
from bshmm_jax.learning.uncertainty import standard_errors
from bshmm_jax.models.base import Model
from bshmm_jax.models.binary import BinarySymmetricHMM
from bshmm_jax.models.general import CategoricalHMM, EmissionHMM, GaussianHMM

MAX_PARAMETERS = 2_000
# Enough to keep an event that these data lack from being impossible in the next.
_IMAGINED_COUNT = 0.01
# In fewer rows than this, a word that occurs once is no surprise.
_ROWS_TO_SUSPECT_A_TYPO = 200

_OF_SYMBOLS = (BinarySymmetricHMM, CategoricalHMM)

Alphabets = list[Any] | None


class Fitted(NamedTuple):
    """`untempered` is the model that was fitted, and `data` the arguments that it was fitted to."""

    named: NamedModel
    untempered: Any
    errors: dict[str, np.ndarray]
    log_likelihood: float
    doubts: list[str]
    bics: dict[int, float]
    data: dict[str, Any]


class _Attempt(NamedTuple):
    """A fit with one number of states."""

    model: Any
    log_likelihood: float
    names: tuple[str, ...]
    data: dict[str, Any]
    doubts: list[str]


def fit_table(
    table: Table,
    timeline: Timeline,
    label_files: Sequence[Labels],
    request: Request,
    progress: Callable[[str], None],
) -> Fitted:
    layout = layout_of(table, request)
    columns, symbols = layout.columns, layout.symbols
    words = vocabulary(word for file in label_files for word in file.words())
    names_states = layout.families[0].names_states
    default = len(columns) if names_states else 2 if layout.is_symmetric else max(2, len(words))
    counts = request.states or [default]
    for count in counts:
        _check_states(table, layout, count)
    obs = read_channels(table, columns, symbols)
    for column, values in zip(columns, obs.T, strict=True):
        if ((values == MISSING) if obs.dtype.kind == "i" else np.isnan(values)).all():
            raise ValueError(f"{table.path}: column {quoted(column)} is empty")
    for note in layout.notes:
        progress(note)

    def attempt(count: int) -> _Attempt:
        names = _state_names(count, symbols if obs.dtype.kind == "i" else None, words)
        if names_states and all(Lookup(columns)(word) is not None for word in words):
            names = tuple(columns)
        labels = merge(table, label_files, names).states if words else None
        screened, notes = _screened(table, timeline, layout, obs, labels, request.keep_outliers)
        progress(f"fitting a {layout.title} model of {count} states to {len(table):,} rows")
        recording = TableRecording(table, columns, timeline, screened, names)
        return _attempt(recording, layout, labels, request, notes)

    attempts = {count: attempt(count) for count in counts}
    bics = {k: float(bic(a.model, **a.data)) for k, a in attempts.items() if len(counts) > 1}
    model, log_likelihood, names, data, doubts = attempts[min(counts, key=lambda k: bics.get(k, 0))]
    if not words and len(names) > 2 and not names_states:
        model, names = _named_by_symbols(model, names)
    progress("computing standard errors")
    with _collecting(doubts):
        # One or a few sequences say next to nothing about the first state.
        fixed = () if layout.is_symmetric else "initial"
        errors = jax.tree.map(np.array, standard_errors(model, fixed=fixed, **data))
    if layout.is_symmetric and symbols and model.h < 0 and Lookup(symbols[0])(names[0]) is None:
        # The labels' words came in alphabetical order; each belongs with its likelier symbol.
        model, names = model.with_order(jax.numpy.array([1, 0])), names[::-1]
        if words:
            data["labels"] = np.where(data["labels"] < 0, MISSING, 1 - data["labels"])
    if layout.model_class is GaussianHMM:
        doubts += _floored(model, data["obs"].reshape(-1, len(columns)), errors, columns, names)
    doubts += _typos(table, [n for n, own in zip(columns, symbols or [], strict=False) if own])
    kept = model
    if request.temper is not None:
        tempered = Tempered(model.emission_family(), request.temper)
        kept = EmissionHMM(model.initial, model.transition, tempered)
    named = NamedModel(kept, names, columns, symbols)
    return Fitted(named, model, errors, log_likelihood, doubts, bics, data)


def _screened(
    table: Table, timeline: Timeline, layout: Layout, obs: Any, labels: Any, keep_outliers: bool
) -> tuple[np.ndarray, list[str]]:
    """The readings as the model takes them, with gaps for those that it must not learn from."""
    notes: list[str] = []
    if not layout.families[0].names_states:
        measured = [not (keep_outliers or own) for own in layout.symbols or [None] * obs.shape[1]]
        obs, notes = without_outliers(
            table, layout.columns, obs, timeline.sequences, measured, labels
        )
    elif labels is not None and labels.max() < obs.shape[1]:
        ruled_out = (labels >= 0) & (obs[np.arange(len(obs)), labels.clip(0)] == 0)
        obs = np.where(ruled_out[:, None], np.nan, obs)
        for row in table.cells.index[ruled_out][:1]:
            notes.append(
                f"set aside the probabilities in {counted(int(ruled_out.sum()), 'row')} where they "
                f"rule out the label, first row {row}"
            )
    return obs if obs.shape[1] > 1 or layout.families[0].joins_channels else obs[:, 0], notes


def _attempt(
    recording: TableRecording, layout: Layout, labels: Any, request: Request, doubts: list[str]
) -> _Attempt:
    batch, obs, symbols = recording.whole, recording.obs, layout.symbols
    if len(batch.lengths) > len(recording.timeline.sequences):
        doubts.append(
            "the sequences differ so much in length that the long ones were fitted in pieces of "
            f"{batch.lengths.max():,} rows"
        )
    known = None if labels is None else batch.gather(labels)
    data = {"obs": batch.gather(obs), "labels": known, "lengths": batch.lengths}
    with _collecting(doubts), recording.naming_rows(batch, labels):
        result = fit(
            jax.random.key(request.seed),
            layout.model_class,
            states=len(recording.names),
            symbols=max(len(words or ()) for words in symbols) if symbols else None,
            channels=obs.ndim > 1,
            prior=_prior(symbols if layout.model_class in _OF_SYMBOLS else None),
            keep_outliers=True,
            **request.sizes,
            **data,
        )
    return _Attempt(
        result.model, float(result.log_likelihoods[-1]), tuple(recording.names), data, doubts
    )


@contextlib.contextmanager
def _collecting(doubts: list[str]) -> Iterator[None]:
    """Keeps what each FitWarning found, since its remedy speaks of the library's arguments."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FitWarning)
        yield
    doubts += [w.message.finding for w in caught if isinstance(w.message, FitWarning)]


def _floored(
    model: Any, obs: np.ndarray, errors: dict[str, Any], columns: list[str], names: Sequence[str]
) -> list[str]:
    """A std that the fit held up is no peak, and so loses its standard error."""
    floor = scales_of((obs - np.nanmedian(obs, 0)).astype(model.dtype)).floor
    floored = np.asarray(model.std).reshape(len(names), -1) <= 1.001 * np.asarray(floor)
    errors["std"][floored.reshape(model.std.shape)] = np.nan
    return [
        f"column {quoted(columns[channel])} hardly varies in state {quoted(names[state])}, so its "
        "std is the column's rounding, and the model will be overconfident"
        for state, channel in np.argwhere(floored)
    ]


def _check_states(table: Table, layout: Layout, count: int) -> None:
    if layout.is_symmetric and count != 2:
        raise ValueError(f"the symmetric model has 2 states, not {count}; fit a categorical one")
    check_size(table, count)
    each = max([2, *(len(words) for words in layout.symbols or [] if words)])
    if (size := count * (count + len(layout.columns) * each)) > MAX_PARAMETERS:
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
