"""`bshmm fit`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from bshmm_jax.cli.options import Seed, Source, grouped, say

_MODEL_HELP = (
    "By default gaussian for measurements and categorical for words. Or symmetric, poisson or "
    "another family of bs.emissions; or one for each column, as in gamma,von-mises."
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
    model: Annotated[str | None, typer.Option(metavar="NAME", help=_MODEL_HELP)] = None,
    components: Annotated[
        int | None, typer.Option(metavar="C", min=1, max=20, help="Of a mixture; by default 2.")
    ] = None,
    lags: Annotated[
        int | None,
        typer.Option(metavar="P", min=1, max=50, help="Of an autoregression; by default 1."),
    ] = None,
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
    counts = _state_counts(states)
    kinds = [] if model is None else model.lower().split(",")
    kinds = [re.sub(r"[\s_]+", "-", kind.strip()) for kind in kinds]
    sizes = {name: n for name, n in {"components": components, "lags": lags}.items() if n}

    from bshmm_jax.cli import inputs, outputs, parameters, reports
    from bshmm_jax.cli.outputs import Output
    from bshmm_jax.files.labels import truth_labels
    from bshmm_jax.labelling.fitting import fit_table
    from bshmm_jax.labelling.request import Request

    table, timeline = inputs.table_of(source)
    outputs.check(source, table, {"--out": (out, Output.MODEL), "--plot": (plot, Output.PICTURE)})
    labels = inputs.label_files(source, table) + ([truth_labels(table, truth)] if truth else [])
    for note in timeline.notes:
        say(note)
    request = Request(
        source.obs, source.input or [], kinds, counts, sizes, temper, source.keep_outliers, seed
    )
    fitted = fit_table(table, timeline, labels, request, say)
    for doubt in fitted.doubts:
        say(doubt)
    say(f"log-likelihood {fitted.log_likelihood:.2f}")
    if out:
        reports.save(fitted.named, out)
    else:
        say("no model file written; name one with --out")
    parameters.print_parameters(fitted)
    if plot:
        reports.draw_check(fitted, plot)
