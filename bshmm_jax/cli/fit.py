"""`bshmm fit`."""

import enum
from pathlib import Path
from typing import Annotated

import typer

from bshmm_jax.cli.options import (
    Data,
    Encoding,
    Labels,
    Obs,
    Seed,
    Sequence,
    Sheet,
    say,
)


class Kind(enum.StrEnum):
    symmetric = enum.auto()
    categorical = enum.auto()
    gaussian = enum.auto()


def fit(
    data: Data,
    obs: Obs,
    sequence: Sequence = None,
    labels: Labels = None,
    states: Annotated[
        int | None,
        typer.Option(metavar="K", min=2, help="By default 2, or as many as the labels name."),
    ] = None,
    model: Annotated[Kind, typer.Option(help="gaussian is for measurements.")] = Kind.categorical,
    out: Annotated[
        Path | None, typer.Option(metavar="MODEL.json", help="The model file to write.")
    ] = None,
    seed: Seed = 0,
    sheet: Sheet = None,
    encoding: Encoding = "UTF-8",
) -> None:
    """Learn a model from a table, with standard errors."""
    from bshmm_jax import files
    from bshmm_jax.cli import inputs, parameters
    from bshmm_jax.files._fitting import fit_table

    source = inputs.Source(data, obs, sequence, labels or [], sheet, encoding)
    source.check_model_target(out)
    table = source.table()
    fitted = fit_table(table, obs, sequence, source.label_files(table), model, states, seed, say)
    if out:
        files.write_model(fitted.named, out)
    for doubt in fitted.doubts:
        say(doubt)
    say(f"log-likelihood {fitted.log_likelihood:.2f}")
    say(f"wrote {out}" if out else "no model file written; name one with --out")
    parameters.print_parameters(fitted)
