"""The options that the commands for a user's own table share."""

import enum
import functools
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

MAX_BUDGET = 10_000


class Strategy(enum.StrEnum):
    gain = enum.auto()
    optimal = enum.auto()
    marginal_gain = enum.auto()
    domains = enum.auto()
    entropy = enum.auto()
    margin = enum.auto()
    uniqueness = enum.auto()
    random = enum.auto()


class Kind(enum.StrEnum):
    symbols = enum.auto()
    counts = enum.auto()
    measurements = enum.auto()
    probabilities = enum.auto()


Out = Annotated[
    Path | None, typer.Option(metavar="FILE", help=".csv, .tsv or .xlsx; else standard output.")
]
Plot = Annotated[Path | None, typer.Option(metavar="FILE.png", help="A .png, .pdf or .svg.")]
Budget = Annotated[
    int, typer.Option(metavar="B", min=1, max=MAX_BUDGET, help="The number of rows to label.")
]
Seed = Annotated[int, typer.Option(metavar="N", min=0, max=2**30, help="Seeds what is random.")]
Audit = Annotated[
    float | None,
    typer.Option(
        metavar="SHARE",
        min=0,
        max=1,
        help="Random questions, to measure the error; by default 0.2 with --names, else 0.",
    ),
]
Port = Annotated[
    int, typer.Option(metavar="N", min=0, max=65535, help="For the page; by default any.")
]
NoBrowser = Annotated[bool, typer.Option("--no-browser", help="Only print the page's address.")]


class Source(NamedTuple):
    """The options that name a command's input."""

    data: Annotated[Path, typer.Argument(metavar="DATA", help="A table: CSV, TSV or xlsx.")]
    obs: Annotated[
        list[str],
        typer.Option(metavar="COLUMN", help="What was observed; repeat for more channels."),
    ]
    input: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="An input of a regression; repeat for more."),
    ] = None
    sequence: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Tells separate sequences apart.")
    ] = None
    labels: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Known states; repeat for more files.")
    ] = None
    labels_sheet: Annotated[
        str | None, typer.Option(metavar="NAME", help="The sheet of a workbook of labels.")
    ] = None
    time: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The rows' times, which order them and show holes."),
    ] = None
    rate: Annotated[
        float | None, typer.Option(metavar="HZ", help="Instead of --time: the rows a second.")
    ] = None
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of a workbook.")] = (
        None
    )
    encoding: Annotated[str, typer.Option(metavar="NAME", help="The encoding of DATA.")] = "UTF-8"
    no_header: Annotated[
        bool, typer.Option("--no-header", help="DATA has no header: its columns are 1, 2, ...")
    ] = False
    gap: Annotated[
        list[str] | None,
        typer.Option(metavar="WORD", help="Marks no reading, as -9999 may; repeat for more."),
    ] = None
    keep_outliers: Annotated[
        bool, typer.Option("--keep-outliers", help="Set no reading aside, however wild.")
    ] = False
    force: Annotated[
        bool, typer.Option("--force", help="Replace a file that may hold someone's work.")
    ] = False

    @property
    def columns(self) -> list[str]:
        """What a model reads: the observations, and then any inputs."""
        return [*self.obs, *(self.input or [])]


class Knowledge(NamedTuple):
    """What is known of the states: their names, or a model."""

    names: Annotated[
        str | None, typer.Option(metavar="A,B", help="The states. The labels then choose a model.")
    ] = None
    kind: Annotated[
        Kind | None, typer.Option(help="With --names: what was observed; by default a guess.")
    ] = None
    model_file: Annotated[
        Path | None, typer.Option(metavar="MODEL.json", help="From bshmm fit.")
    ] = None
    q: Annotated[
        float | None,
        typer.Option(metavar="P", help="With --eps, for no model file: P(state flips)."),
    ] = None
    eps: Annotated[
        float | None, typer.Option(metavar="P", help="With --q: P(symbol is wrong).")
    ] = None
    save_model: Annotated[
        Path | None, typer.Option(metavar="MODEL.json", help="Writes the model that was used.")
    ] = None


class Asking(NamedTuple):
    """How questions are chosen."""

    strategy: Annotated[
        Strategy | None, typer.Option(metavar="S", help=f"One of {', '.join(Strategy)}.")
    ] = None
    audit: Audit = None
    seed: Seed = 0


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the fields of each group of options in the group's place."""
    own = inspect.signature(command).parameters
    groups = {
        name: p.annotation for name, p in own.items() if p.annotation in (Source, Knowledge, Asking)
    }
    fields = (
        inspect.signature(groups[name]).parameters.values() if name in groups else [p]
        for name, p in own.items()
    )
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for each in fields for p in each]

    @functools.wraps(command)
    def run(**options: Any) -> None:
        built = {name: group(*map(options.pop, group._fields)) for name, group in groups.items()}
        command(**built, **options)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run


def say(message: str) -> None:
    print(message, file=sys.stderr)
