"""`bshmm fit`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from bshmm_jax.cli.options import Knowledge, Seed, Source, grouped, say

_MODEL_HELP = (
    "categorical or symmetric for words; gaussian, poisson or another family of bs.emissions for "
    "numbers; or one for each column, as in gamma,von-mises."
)


def _state_counts(text: str | None) -> range:
    if text is None:
        return range(0)
    ends = re.fullmatch(r"\s*(\d{1,9})(?:\s*(?:\.\.|-)\s*(\d{1,9}))?\s*", text)
    if not ends or not 2 <= int(ends[1]) <= int(ends[2] or ends[1]):
        raise typer.BadParameter(f"--states {text} is not a number from 2, or a range such as 2..6")
    return range(int(ends[1]), int(ends[2] or ends[1]) + 1)


@grouped
def fit(
    source: Source,
    states: Annotated[
        str | None,
        typer.Option(
            metavar="K", help="By default 2, or as many as the labels name; 2..6 tries each."
        ),
    ] = None,
    model: Annotated[str, typer.Option(metavar="NAME", help=_MODEL_HELP)] = "categorical",
    components: Annotated[
        int, typer.Option(metavar="C", min=1, max=20, help="For gaussian-mixture.")
    ] = 2,
    lags: Annotated[int, typer.Option(metavar="P", min=1, max=50, help="For autoregressive.")] = 1,
    temper: Annotated[
        float | None,
        typer.Option(metavar="POWER", help="Weakens the evidence, for errors in bursts."),
    ] = None,
    truth: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Known states, where it is filled in.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="MODEL.json", help="The model file to write.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Draws how well the model fits.")
    ] = None,
    seed: Seed = 0,
) -> None:
    """Learn a model from a table, with standard errors."""
    counts, kinds = (
        _state_counts(states),
        [re.sub(r"[\s_]+", "-", x.strip().lower()) for x in model.split(",")],
    )

    from bshmm_jax import files
    from bshmm_jax.cli import inputs, parameters, reports
    from bshmm_jax.files.labels import truth_labels
    from bshmm_jax.labelling.fitting import Request, fit_table

    inputs.check_targets(source, Knowledge(), None, plot, model=out)
    table = inputs.table_of(source)
    labels = inputs.label_files(source, table) + ([truth_labels(table, truth)] if truth else [])
    request = Request(kinds, counts, components, lags, temper, seed)
    fitted = fit_table(table, source.obs, source.sequence, labels, request, say)
    if out:
        files.write_model(fitted.named, out)
    for doubt in fitted.doubts:
        say(doubt)
    say(f"log-likelihood {fitted.log_likelihood:.2f}")
    say(f"wrote {out}" if out else "no model file written; name one with --out")
    parameters.print_parameters(fitted)
    if plot:
        say(reports.draw_check(fitted, plot))
