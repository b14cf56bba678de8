"""The commands that label a user's own table: `decode`, `suggest`, `label` and `evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from bshmm_jax.cli.options import (
    Budget,
    Data,
    Encoding,
    Eps,
    Labels,
    ModelFile,
    Obs,
    OneStrategy,
    Out,
    Plot,
    Q,
    Seed,
    Sequence,
    Sheet,
    Strategy,
    say,
)


def decode(
    data: Data,
    obs: Obs,
    sequence: Sequence = None,
    labels: Labels = None,
    model_file: ModelFile = None,
    q: Q = None,
    eps: Eps = None,
    out: Out = None,
    plot: Plot = None,
    sheet: Sheet = None,
    encoding: Encoding = "UTF-8",
) -> None:
    """Add the most probable state to each row of a table.

    The new columns are decoded, confidence (the probability of that state) and frustrated (1 where
    an equally probable path has another state).
    """
    from bshmm_jax.cli import inputs, reports

    source = inputs.Source(data, obs, sequence, labels or [], sheet, encoding, model_file, q, eps)
    source.check_targets(out, plot)
    problem = source.problem(source.table())
    inputs.check_table_target(out, problem.table, len(problem.table))
    path, confidence = problem.decode()
    say(reports.expectation(confidence))
    if plot:
        say(reports.draw_chain(problem, confidence, plot))
    reports.write(reports.decoded_table(problem, path, confidence), out, problem.table)


def suggest(
    data: Data,
    obs: Obs,
    budget: Budget,
    sequence: Sequence = None,
    labels: Labels = None,
    model_file: ModelFile = None,
    q: Q = None,
    eps: Eps = None,
    strategy: OneStrategy = Strategy.gain,
    out: Out = None,
    seed: Seed = 0,
    sheet: Sheet = None,
    encoding: Encoding = "UTF-8",
) -> None:
    """List the rows most worth labelling, best first.

    gain is the number of wrong rows that a label is expected to correct. Fill in the label column,
    and the file is one for --labels.
    """
    from bshmm_jax import files
    from bshmm_jax.cli import inputs, reports
    from bshmm_jax.files.words import counted, listed

    source = inputs.Source(data, obs, sequence, labels or [], sheet, encoding, model_file, q, eps)
    source.check_targets(out)
    problem = source.problem(source.table())
    inputs.check_table_target(out, problem.table, budget)
    picks = problem.pick(budget, strategy.value, seed)
    gains = problem.errors_removed(picks, strategy.value)
    form = files.label_form(problem.table, picks.positions, gains, obs=obs[0])
    if len(form) < budget:
        say(f"only {counted(len(form), 'row')} left to ask about")
    names = listed(problem.named.states)
    say(f"fill in column {form.columns[-1]!r} with one of {names}, or ? if you cannot tell")
    reports.write(form, out, problem.table)


def label(
    data: Data,
    obs: Obs,
    sequence: Sequence = None,
    labels: Labels = None,
    model_file: ModelFile = None,
    q: Q = None,
    eps: Eps = None,
    strategy: OneStrategy = Strategy.gain,
    budget: Annotated[
        int | None, typer.Option(metavar="B", min=1, help="Stop after this many answers.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Add answers here, not to the last --labels file."),
    ] = None,
    seed: Seed = 0,
    sheet: Sheet = None,
    encoding: Encoding = "UTF-8",
) -> None:
    """Label rows in the terminal, one at a time.

    Each row is chosen in the light of the answers so far. Every answer is saved at once, and the
    same command resumes.
    """
    earlier = list(labels or [])
    if out is None and not earlier:
        raise ValueError("name a file for the answers with --out or --labels")
    target = out or earlier.pop()

    from bshmm_jax.cli import inputs, interview

    source = inputs.Source(data, obs, sequence, earlier, sheet, encoding, model_file, q, eps)
    interview.Interview(source, target, strategy.value, seed).run(budget)


def evaluate(
    data: Data,
    obs: Obs,
    truth: Annotated[str, typer.Option(metavar="COLUMN", help="The true states.")],
    sequence: Sequence = None,
    labels: Labels = None,
    model_file: ModelFile = None,
    q: Q = None,
    eps: Eps = None,
    strategy: Annotated[
        list[Strategy] | None,
        typer.Option(metavar="S", help="Repeat for each; by default gain, entropy and random."),
    ] = None,
    budget: Budget = 50,
    rounds: Annotated[
        int, typer.Option(metavar="R", min=1, help="1 asks as suggest does, and B as label does.")
    ] = 1,
    out: Out = None,
    plot: Plot = None,
    seed: Seed = 0,
    sheet: Sheet = None,
    encoding: Encoding = "UTF-8",
) -> None:
    """Replay strategies on a table whose truth is known.

    The result is the real error, and the one that the model expects, against the number of labels.
    """
    from bshmm_jax.cli import inputs, reports
    from bshmm_jax.files._replay import replay
    from bshmm_jax.files.words import counted

    source = inputs.Source(data, obs, sequence, labels or [], sheet, encoding, model_file, q, eps)
    source.check_targets(out, plot)
    problem = source.problem(source.table())
    inputs.check_table_target(out, problem.table, 0)
    states = inputs.true_states(problem, truth)
    curves = {}
    for each in dict.fromkeys(strategy or [Strategy.gain, Strategy.entropy, Strategy.random]):
        curves[each.value] = list(replay(problem, states, each.value, budget, rounds, seed))
        last = curves[each.value][-1]
        say(f"{each.value}: {last.error:.2%} error after {counted(last.labels, 'label')}")
    say(reports.calibration(curves[each.value][0]))
    if plot:
        say(reports.draw_curves(curves, plot))
    reports.write(reports.curves_table(curves), out, problem.table)
