"""Where the commands may write, and the record of what they wrote."""

import enum
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from bshmm_jax.cli.options import Source, say
from bshmm_jax.files import Table, outputs
from bshmm_jax.files.atomic import replacing
from bshmm_jax.files.writing import check_fits
from bshmm_jax.labelling.replay import Point

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PICTURE_SUFFIXES = (".png", ".pdf", ".svg")
_CREATOR = "bshmm command line"  # in a picture's metadata


class Output(enum.StrEnum):
    DECODED = "a decoded table"
    FORM = "a blank form"
    CURVES = "a table of errors"
    SEGMENTS = "a table of segments"
    MODEL = "a model file"
    PICTURE = "a picture"
    ANSWERS = "a file of answers"  # which is added to, and never replaced


Targets = Mapping[str, tuple[Path | None, Output]]


def check(source: Source, table: Table, targets: Targets, model_file: Path | None = None) -> None:
    """Refuses, before any work is done, each place that must not be written. Keys are options."""
    inputs = [source.data, *(source.labels or []), *filter(None, [model_file])]
    named = {option: (path, kind) for option, (path, kind) in targets.items() if path}
    if source.force and all(kind == Output.ANSWERS for _, kind in named.values()):
        raise ValueError("--force replaces a file, and this command would replace none")
    taken: dict[Path, str] = {}
    for option, (path, kind) in named.items():
        outputs.check_target(path, inputs)
        if (other := taken.setdefault(path.resolve(), option)) != option:
            raise ValueError(f"{other} and {option} both name {path}; give each its own file")
        if kind == Output.PICTURE:
            check_picture(option, path, source.force)
            continue
        if kind != Output.MODEL:
            check_fits(path, len(table) if kind == Output.DECODED else 0)
        if not source.force and kind != Output.ANSWERS:
            outputs.check_replaceable(path, kind, _recognisers(table)[kind])


def _recognisers(table: Table) -> dict[Output, Callable[[Path], bool]]:
    decoded, form = ("decoded", "confidence", "frustrated"), ("row", "check", "gain", "label")
    return {
        Output.DECODED: lambda path: outputs.is_annotated_copy(path, table, decoded),
        Output.FORM: lambda path: outputs.is_annotated_copy(path, table, form, ["audit"]),
        Output.CURVES: lambda path: outputs.has_columns(path, ["strategy", *Point._fields]),
        Output.SEGMENTS: lambda path: False,  # they look just like a person's labels
        Output.MODEL: outputs.is_model,
    }


def check_picture(option: str, path: Path, force: bool) -> None:
    if path.suffix.lower() not in _PICTURE_SUFFIXES:
        raise ValueError(f"{option} {path} must end in {', '.join(_PICTURE_SUFFIXES)}")
    if not force:
        outputs.check_replaceable(
            path, Output.PICTURE, lambda path: _CREATOR.encode() in path.read_bytes()
        )


def write_picture(figure: "Figure", path: Path) -> None:
    with replacing(path) as draft:
        figure.savefig(
            draft, format=path.suffix[1:].lower(), dpi=170, metadata={"Creator": _CREATOR}
        )
    outputs.record(path, Output.PICTURE)


def wrote(path: Path, kind: Output) -> None:
    outputs.record(path, kind)
    say(f"wrote {path}")
