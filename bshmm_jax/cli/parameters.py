"""The table of parameters that `bshmm fit` prints."""

from collections.abc import Iterator

import numpy as np

import bshmm_jax as bs
from bshmm_jax.files import NamedModel
from bshmm_jax.files.words import printable
from bshmm_jax.labelling.fitting import Fitted


def _titles(name: str, shape: tuple[int, ...], named: NamedModel) -> Iterator[str | None]:
    """What each entry of a parameter means, in flat order; None for an alphabet's padding."""
    place, _, name = name.rpartition(".")
    own = slice(int(place), int(place) + 1) if place else slice(None)
    columns, alphabets = named.columns[own], (named.symbols or [])[own]
    for index in np.ndindex(shape):
        by_state = len(shape) > (len(columns) > 1)
        given, rest = (f" | state {named.states[index[0]]}", index[1:]) if by_state else ("", index)
        if name == "transition":
            yield f"P(next state {named.states[index[1]]} | state {named.states[index[0]]})"
        elif name in ("emission", "probabilities"):
            channel = rest[0] if len(rest) > 1 else 0
            words = alphabets[channel] or ()
            yield (
                f"P({columns[channel]} = {words[rest[-1]]}{given})"
                if rest[-1] < len(words)
                else None
            )
        else:
            channels = (
                0 if len(columns) == 1 or name == "weight" else 2 if name == "covariance" else 1
            )
            numbered, of = (
                rest[: len(rest) - channels],
                [columns[d] for d in rest[len(rest) - channels :]],
            )
            title = " ".join([name, *(str(n + 1) for n in numbered)])
            yield f"{title}({', '.join(of or columns)}{given})"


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


def print_parameters(fitted: Fitted) -> None:
    if fitted.bics:
        print("states  BIC")
        for states, bic in fitted.bics.items():
            print(f"{states:<6}  {bic:.1f}{'  (kept)' * (states == len(fitted.named.states))}")
        print()
    rows = [("parameter", "estimate", "standard error")]
    rows += [
        (printable(title), *_to_two_digits_of(*numbers))
        for title, *numbers in _entries(fitted)
        if title
    ]
    first, second, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    for title, value, error in rows:
        print(f"{title:{first}}  {value:{second}}  {error}")
