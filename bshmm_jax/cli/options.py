"""The options that the commands for a user's own table share."""

import enum
import sys
from pathlib import Path
from typing import Annotated

import typer

MAX_BUDGET = 10_000


class Strategy(enum.StrEnum):
    gain = enum.auto()
    marginal_gain = enum.auto()
    domains = enum.auto()
    entropy = enum.auto()
    margin = enum.auto()
    uniqueness = enum.auto()
    random = enum.auto()


Data = Annotated[Path, typer.Argument(metavar="DATA", help="A table: CSV, TSV or xlsx.")]
Obs = Annotated[
    list[str], typer.Option(metavar="COLUMN", help="What was observed; repeat for more channels.")
]
Sequence = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Tells separate sequences apart.")
]
Labels = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help="Known states; repeat for more files.")
]
Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of a workbook.")]
Encoding = Annotated[str, typer.Option(metavar="NAME", help="The encoding of DATA.")]
ModelFile = Annotated[Path | None, typer.Option(metavar="MODEL.json", help="From bshmm fit.")]
Q = Annotated[
    float | None, typer.Option(metavar="P", help="With --eps, for no model file: P(state flips).")
]
Eps = Annotated[float | None, typer.Option(metavar="P", help="With --q: P(symbol is wrong).")]
Out = Annotated[
    Path | None, typer.Option(metavar="FILE", help=".csv, .tsv or .xlsx; else standard output.")
]
Plot = Annotated[Path | None, typer.Option(metavar="FILE.png", help="A .png, .pdf or .svg.")]
Budget = Annotated[
    int, typer.Option(metavar="B", min=1, max=MAX_BUDGET, help="The number of rows to label.")
]
OneStrategy = Annotated[Strategy, typer.Option(metavar="S", help=f"One of {', '.join(Strategy)}.")]
Seed = Annotated[int, typer.Option(metavar="N", min=0, max=2**30, help="Seeds what is random.")]


def say(message: str) -> None:
    print(message, file=sys.stderr)
