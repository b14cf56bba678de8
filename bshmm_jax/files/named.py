"""A model together with the words that a user's table has for its states and symbols."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Shaped

from bshmm_jax._arrays import index_dtype
from bshmm_jax.files.table import Table
from bshmm_jax.files.words import is_gap, listed, name_key, quoted, with_opposite, word_key
from bshmm_jax.models.base import HMM
from bshmm_jax.models.stack import one_chain


@dataclass(frozen=True, eq=False)
class NamedModel:
    """What a model file holds.

    Attributes:
        model: A model or a stack.
        states: The name of each state.
        columns: The column that each channel was read from.
        symbols: For each channel, the name of each symbol; None for real-valued observations.
            A channel with fewer symbols than the model's alphabet uses the first ones.
            Among `Channels`, a channel of real values has None.

    Example:
        >>> import bshmm_jax as bs
        >>> model = bs.BinarySymmetricHMM(q=0.05, eps=0.1)
        >>> bs.files.NamedModel(model, ["out", "in"], ["motion"], [["no", "yes"]]).states
        ['out', 'in']
    """

    model: Any
    states: Sequence[str]
    columns: Sequence[str]
    symbols: Sequence[Sequence[str] | None] | None = None

    def __post_init__(self) -> None:
        model = one_chain(self.model)
        channels = model.site_shape[0] if model.site_shape else 1
        check_words(self.states, "states")
        _check_count(self.states, "states", model.num_states, "states")
        _check_texts(self.columns, "columns")
        _check_count(self.columns, "columns", channels, "channels")
        sizes = model.emission_family().alphabets() if isinstance(model, HMM) else [2]
        if self.symbols is None and not any(sizes):
            return
        if not any(sizes):
            raise ValueError("a model of real-valued observations has no symbols")
        if not isinstance(self.symbols, list | tuple):
            raise ValueError("symbols must hold a list of names for each column")
        for words in self.symbols if all(sizes) else filter(None, self.symbols):
            check_words(words, "each column's symbols")
        _check_count(self.symbols, "symbols", channels, "channels")
        for words, size in zip(self.symbols, sizes, strict=True):
            if len(words or ()) > size or bool(words) != bool(size):
                _check_count(words or (), "symbols", size, "symbols")
        if model.num_symbols:
            _check_count(
                max(filter(None, self.symbols), key=len), "symbols", model.num_symbols, "symbols"
            )

    def observations(
        self, table: Table, columns: Sequence[str] | None = None
    ) -> Shaped[np.ndarray, "rows ..."]:
        """The model's `obs` for each row of `table`.

        `columns` stand in for the model's own, in order. One that has the name of one of the
        model's own goes to that channel, wherever it stands.
        """
        columns = self.columns if columns is None else self.in_order(columns)
        obs = read_channels(table, columns, self.symbols)
        return obs.reshape(len(table), *self.model.site_shape)

    def in_order(self, columns: Sequence[str]) -> list[str]:
        if len(columns) != len(self.columns):
            raise ValueError(
                f"the model observes {listed(self.columns)}, not {listed(columns)}; "
                "name one column for each of its own"
            )
        own = [name_key(column) for column in self.columns]
        given = {name_key(column): column for column in columns}
        if min(len(given), len(set(own))) < len(columns):
            return list(columns)
        renamed = [column for key, column in given.items() if key not in own]
        return [given[key] if key in given else renamed.pop(0) for key in own]


def read_channels(
    table: Table, columns: Sequence[str], symbols: Sequence[Sequence[str] | None] | None
) -> Shaped[np.ndarray, "rows D"]:
    """Codes if every channel has symbols, and otherwise floats."""
    channels = list(zip(columns, symbols or [None] * len(columns), strict=True))
    values = [
        table.symbols(name, words) if words else table.numbers(name) for name, words in channels
    ]
    if all(words for _, words in channels):
        return np.stack(values, -1).astype(
            index_dtype(max(len(words or ()) for _, words in channels))
        )
    return np.stack([np.where(x < 0, np.nan, x) if x.dtype.kind == "i" else x for x in values], -1)


def rarest_word(table: Table, column: str) -> tuple[str, int, int]:
    """The likeliest typing error of a column: the word, its first row and its count."""
    words = table.words(column)
    codes = table.symbols(column, words)
    counts = np.bincount(codes[codes >= 0])
    code = int(counts.argmin())
    return words[code], table.cells.index[int(np.argmax(codes == code))], int(counts[code])


def two_symbols(table: Table, columns: Sequence[str]) -> tuple[str, ...]:
    """The words of the one column that a binary symmetric model observes."""
    if len(columns) != 1:
        raise ValueError(
            "the symmetric model observes one column; fit a categorical model to several"
        )
    words = table.words(columns[0])
    words = with_opposite(words[0]) if len(words) == 1 else words
    if len(words) != 2:
        rarest = ""
        if len(words) > 2:
            word, row, _ = rarest_word(table, columns[0])
            rarest = f"; the rarest is {quoted(word)}, in row {row}"
        raise ValueError(
            f"{table.path}: the symmetric model needs two symbols, and column "
            f"{quoted(columns[0])} has {listed(words, 12) or 'none'}{rarest}"
        )
    return words


def _check_texts(names: object, what: str) -> None:
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ValueError(f'{what} must be a list of names in quotes, such as ["off", "on"]')


def check_words(names: Any, what: str) -> None:
    _check_texts(names, what)
    seen = set()
    for name in names:
        if is_gap(name):
            raise ValueError(f"{what} cannot include {quoted(name)}, which marks a gap in a table")
        if word_key(name) in seen:
            raise ValueError(f"{what} include {quoted(name)} twice; give each its own name")
        seen.add(word_key(name))


def _check_count(names: Sequence[object], what: str, count: int, things: str) -> None:
    if len(names) != count:
        raise ValueError(f"{what} has {len(names)} entries, but the model has {count} {things}")
