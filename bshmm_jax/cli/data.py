"""The commands that label a user's own table: `decode`, `suggest`, `label` and `evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from bshmm_jax.cli.options import (
    MAX_BUDGET,
    Asking,
    Audit,
    Budget,
    Knowledge,
    NoBrowser,
    Out,
    Plot,
    Port,
    Seed,
    Source,
    Strategy,
    grouped,
    say,
)


@grouped
def decode(
    source: Source,
    knowledge: Knowledge,
    out: Out = None,
    segments: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Runs of each state: a table, or a .txt for Audacity."),
    ] = None,
    plot: Plot = None,
    seed: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, max=2**30, help="With --names: seeds the model's choice."),
    ] = None,
) -> None:
    """Add the most probable state to each row of a table.

    The new columns are decoded, confidence (the probability of that state) and frustrated (1 where
    another state would do as well).
    """
    if seed is not None and knowledge.names is None:
        raise ValueError("--seed goes with --names; a given model decodes with nothing random")

    from bshmm_jax.cli import inputs, reports
    from bshmm_jax.cli.outputs import Output
    from bshmm_jax.files.segments import check_segments
    from bshmm_jax.files.words import counted
    from bshmm_jax.labelling.tables import decoded_table, loop_on

    targets = {
        "--out": (out, Output.DECODED),
        "--plot": (plot, Output.PICTURE),
        "--segments": (segments, Output.SEGMENTS),
    }
    recording, known = inputs.labelled_recording(source, knowledge, targets)
    if segments:
        check_segments(segments, recording.timeline)
    if recording.model is None and not (known.states >= 0).any():
        raise ValueError(
            "with no label, nothing tells which state has which name; run bshmm label, or fill in "
            "the form of bshmm suggest, with these options, and give that file as --labels"
        )
    loop = loop_on(recording, known, seed=seed or 0)
    if recording.model is not None:
        rows = counted(len(recording), "row")
        say(f"the model expects {loop.expected_errors:,.1f} of {rows} to be wrong")
    reports.report(loop, knowledge.save_model)
    if plot:
        reports.draw_chain(loop, plot)
    if segments:
        reports.write_segments(loop, segments)
    reports.write(decoded_table(loop), out, Output.DECODED, recording.table)


@grouped
def suggest(
    source: Source,
    knowledge: Knowledge,
    asking: Asking,
    budget: Annotated[
        int | None,
        typer.Option(metavar="B", min=1, max=MAX_BUDGET, help="The number of rows to label."),
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="1%", help="Instead of --budget: the error to reach.")
    ] = None,
    out: Out = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Expected error against budget.")
    ] = None,
) -> None:
    """List the rows most worth labelling, best first.

    gain is the number of wrong rows that a label is expected to correct. Fill in the label column,
    and the file is one for --labels.
    """
    if (budget is None) == (target is None):
        raise typer.BadParameter("give either --budget or --target")

    from bshmm_jax.cli import budgets, inputs, reports
    from bshmm_jax.cli.outputs import Output
    from bshmm_jax.labelling.tables import loop_on

    share = None if target is None else budgets.share_of(target)
    is_planned = target and knowledge.names is None
    if is_planned and asking.strategy not in (None, Strategy.optimal):
        raise ValueError(
            "--target finds the smallest batch, so its strategy is optimal; leave --strategy out"
        )
    targets = {"--out": (out, Output.FORM), "--plot": (plot, Output.PICTURE)}
    recording, known = inputs.labelled_recording(source, knowledge, targets)
    asking = asking._replace(strategy=Strategy.optimal) if is_planned else asking
    loop = loop_on(recording, known, *asking)
    reports.report(loop, knowledge.save_model, share)
    if target or plot:
        error = budgets.expected_error(loop)
        budget = budget if share is None else budgets.needed(loop, error, share)
        if plot:
            budgets.draw(loop, error, budget or 0, share, plot)
    reports.write(reports.form(loop, budget or 0, source.obs[0]), out, Output.FORM, recording.table)


@grouped
def label(
    source: Source,
    knowledge: Knowledge,
    asking: Asking,
    budget: Annotated[
        int | None, typer.Option(metavar="B", min=1, help="Stop after this many answers.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Add answers here, not to the last --labels file."),
    ] = None,
    web: Annotated[
        bool, typer.Option("--web", help="Label on a page that shows the signal.")
    ] = False,
    media: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="For --web: each row's picture or sound file."),
    ] = None,
    port: Port = 0,
    no_browser: NoBrowser = False,
) -> None:
    """Label rows one at a time, in the terminal or on a page.

    Each row is chosen in the light of the answers so far. Every answer is saved at once, and the
    same command resumes.
    """
    earlier = list(source.labels or [])
    if out is None and not earlier:
        raise ValueError("name a file for the answers with --out or --labels")
    if not web and (media or port or no_browser):
        raise ValueError("--media, --port and --no-browser are for the page; add --web")
    target = out or earlier.pop()

    from bshmm_jax.cli import interview

    session = interview.session_of(source._replace(labels=earlier), knowledge, asking, target, web)
    with interview.leaving(session, knowledge.save_model):
        if web:
            from bshmm_jax.cli.page import open_page

            open_page(session, port, no_browser, media=media, budget=budget)
        else:
            interview.Interview(session).run(budget)


@grouped
def evaluate(
    source: Source,
    knowledge: Knowledge,
    truth: Annotated[str, typer.Option(metavar="COLUMN", help="The true states.")],
    strategy: Annotated[
        list[Strategy] | None,
        typer.Option(
            metavar="S", help="Repeat for each; by default suggest's, entropy and random."
        ),
    ] = None,
    budget: Budget = 50,
    rounds: Annotated[
        int | None,
        typer.Option(
            metavar="R",
            min=1,
            help="1 asks as suggest does, and B as label does; by default 1, or 5 with --names.",
        ),
    ] = None,
    audit: Audit = None,
    out: Out = None,
    plot: Plot = None,
    seed: Seed = 0,
) -> None:
    """Replay strategies on a table whose truth is known.

    The result is the real error, and the one that the model expects, against the number of labels.
    """
    from bshmm_jax.cli import inputs, reports
    from bshmm_jax.cli.outputs import Output
    from bshmm_jax.files.words import counted
    from bshmm_jax.labelling.replay import replay
    from bshmm_jax.labelling.tables import learner_for, loop_on

    targets = {"--out": (out, Output.CURVES), "--plot": (plot, Output.PICTURE)}
    recording, known = inputs.labelled_recording(source, knowledge, targets)
    states = recording.true_states(truth)
    learner, curves = learner_for(recording, seed), {}
    for wanted in dict.fromkeys(strategy or (None, "entropy", "random")):
        loop = loop_on(recording, known, wanted, audit, seed, truth=states, learner=learner)
        name = loop.policy.strategy
        curves[name] = list(replay(loop, budget, rounds or (5 if recording.model is None else 1)))
        last = curves[name][-1]
        say(f"{name}: {last.error:.2%} error after {counted(last.labels, 'label')}")
        reports.report(loop, knowledge.save_model if len(curves) == 1 else None)
    say(reports.calibration(curves[name][0]))
    if plot:
        reports.draw_curves(curves, plot)
    reports.write(reports.curves_table(curves), out, Output.CURVES, recording.table)
