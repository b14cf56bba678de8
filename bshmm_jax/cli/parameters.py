"""The table of parameters that `bshmm fit` prints."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from rich.console import Console
from rich.table import Table

import bshmm_jax as bs
from bshmm_jax.files import NamedModel
from bshmm_jax.files.words import printable
from bshmm_jax.labelling.fitting import Fitted

# How many of a parameter's last axes run over the channels, where that is not one.
_CHANNEL_AXES = {"weight": 0, "covariance": 2, "coefficients": 2}
_UNLIMITED_WIDTH = 10_000


def _titles(name: str, shape: tuple[int, ...], named: NamedModel) -> Iterator[str | None]:
    """What each entry of a parameter means, in flat order; None for an alphabet's padding."""
    place, _, name = name.rpartition(".")
    family = named.model.emission_family()  # type: ignore[attr-defined]
    inputs = named.columns[len(named.columns) - family.num_inputs :]
    own = slice(int(place), int(place) + 1) if place else slice(1 if inputs else None)
    columns, alphabets = named.columns[own], (named.symbols or [])[own]
    by_state = len(shape) > (len(columns) > 1)
    for index in np.ndindex(shape):
        given, rest = (f" | state {named.states[index[0]]}", index[1:]) if by_state else ("", index)
        if name == "transition":
            yield f"P(next state {named.states[index[1]]} | state {named.states[index[0]]})"
        elif inputs:
            symbol = (
                f" = {(alphabets[0] or ())[rest[0]]}" if len(rest) > (name == "weights") else ""
            )
            title = f"weight of {inputs[rest[-1]]}" if name == "weights" else name
            yield f"{title}({columns[0]}{symbol}{given})"
        elif any(alphabets):
            channel = rest[0] if len(rest) > 1 else 0
            words = alphabets[channel] or ()
            is_symbol = rest[-1] < len(words)
            yield f"P({columns[channel]} = {words[rest[-1]]}{given})" if is_symbol else None
        else:
            channels = _CHANNEL_AXES.get(name, 1) if family.site_shape and not place else 0
            numbered, of = rest[: len(rest) - channels], rest[len(rest) - channels :]
            title = " ".join([name, *(str(n + 1) for n in numbered)])
            yield f"{title}({', '.join([columns[d] for d in of] or columns)}{given})"


def _entries(fitted: Fitted) -> Iterator[tuple[str | None, float, float]]:
    model = fitted.untempered
    if isinstance(model, bs.BinarySymmetricHMM):
        yield "q = P(the state flips)", float(model.q), float(fitted.errors["q"])
        yield "eps = P(the symbol is wrong)", float(model.eps), float(fitted.errors["eps"])
        return
    for name, value in list(model.parameters_by_name().items())[1:]:
        titles = _titles(name, value.shape, fitted.named)
        yield from zip(titles, np.ravel(value), fitted.errors[name].ravel(), strict=True)


def _to_two_digits_of(value: float, error: float) -> tuple[str, str]:
    """An estimate and its standard error, both ending at the error's second digit."""
    if not 0 < error < np.inf:
        return f"{value:.5g}", "0" if error == 0 else "unknown"
    decimals = max(0, 1 - int(np.floor(np.log10(error))))
    return f"{value:z.{decimals}f}", f"{error:.{decimals}f}"


def _print_table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*titles, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    # A cropped number would mislead, so long lines are left for the terminal to wrap.
    Console(markup=False, emoji=False, highlight=False, width=_UNLIMITED_WIDTH).print(table)


def print_parameters(fitted: Fitted) -> None:
    if fitted.bics:
        kept = len(fitted.named.states)
        bics = ((str(k), f"{bic:.1f}", "(kept)" * (k == kept)) for k, bic in fitted.bics.items())
        _print_table(["states", "BIC", ""], bics)
        print()
    rows = ((title, *_to_two_digits_of(*numbers)) for title, *numbers in _entries(fitted) if title)
    _print_table(["parameter", "estimate", "standard error"], rows)
