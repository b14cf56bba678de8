"""The table of parameters that `bshmm fit` prints."""

import numpy as np

import bshmm_jax as bs
from bshmm_jax.files import NamedModel
from bshmm_jax.files._fitting import Fitted
from bshmm_jax.files.words import printable


def _parameter_titles(named: NamedModel) -> dict[str, list[str | None]]:
    """What each entry of each parameter means, in flat order; None for an alphabet's padding."""
    states, width = named.states, named.model.num_symbols or 0
    if isinstance(named.model, bs.BinarySymmetricHMM):
        return {"q": ["q = P(the state flips)"], "eps": ["eps = P(the symbol is wrong)"]}
    titles: dict[str, list[str | None]] = {
        "transition": [f"P(next state {b} | state {a})" for a in states for b in states]
    }
    if named.symbols is None:
        for name in ("mean", "std"):
            titles[name] = [f"{name}({c} | state {a})" for a in states for c in named.columns]
        return titles
    titles["emission"] = [
        f"P({column} = {words[m]} | state {a})" if m < len(words) else None
        for a in states
        for column, words in zip(named.columns, named.symbols, strict=True)
        for m in range(width)
    ]
    return titles


def _to_two_digits_of(value: float, error: float) -> tuple[str, str]:
    """An estimate and its standard error, both ending at the error's second digit."""
    if not 0 < error < np.inf:
        return f"{value:.5g}", "0" if error == 0 else "unknown"
    decimals = max(0, 1 - int(np.floor(np.log10(error))))
    return f"{value:z.{decimals}f}", f"{error:.{decimals}f}"


def print_parameters(fitted: Fitted) -> None:
    rows = [("parameter", "estimate", "standard error")]
    for name, titles in _parameter_titles(fitted.named).items():
        values = np.ravel(getattr(fitted.named.model, name))
        for title, value, error in zip(titles, values, fitted.errors[name].ravel(), strict=True):
            if title:
                rows.append((printable(title), *_to_two_digits_of(value, error)))
    first, second, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    for title, value, error in rows:
        print(f"{title:{first}}  {value:{second}}  {error}")
