"""Where a command may write: only over its own earlier output, to which nobody has added."""

import contextlib
import hashlib
import io
import os
import zipfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import platformdirs

from bshmm_jax.files._grid import read_bytes
from bshmm_jax.files._matching import find_rows
from bshmm_jax.files.model_file import read_model
from bshmm_jax.files.table import Table, parse_table
from bshmm_jax.files.writing import free_name


def check_target(path: Path, inputs: Iterable[Path]) -> None:
    """Refuses a place to write that cannot be written, or that is one of `inputs`."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder; name a file in it")
    if not path.resolve().parent.is_dir():
        raise ValueError(f"{path}: the folder {path.parent} does not exist")
    if not os.access(path if path.exists() else path.resolve().parent, os.W_OK):
        raise ValueError(f"{path} cannot be written: no permission; write somewhere else")
    if path.is_file() and any(each.exists() and path.samefile(each) for each in inputs):
        raise ValueError(f"{path} is an input of this command; write to another file")


def _receipt(path: Path) -> Path:
    name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    return platformdirs.user_cache_path("bshmm", appauthor=False) / "written" / name


def _stamp(path: Path, kind: str) -> str:
    with path.open("rb") as stream:
        return f"{kind} {hashlib.file_digest(stream, 'sha256').hexdigest()}"


def record(path: Path, kind: str) -> None:
    """Keeps a checksum of what was just written, since a corrected cell shows in nothing else."""
    with contextlib.suppress(OSError):  # without one, the file is judged by its content
        if path.is_file():
            _receipt(path).parent.mkdir(0o700, parents=True, exist_ok=True)
            _receipt(path).write_text(_stamp(path, kind), encoding="utf-8")


def check_replaceable(path: Path, kind: str, looks_untouched: Callable[[Path], bool]) -> None:
    """Refuses a file unless it is empty, or is an output of this `kind` as it was written.

    `looks_untouched` judges a file of which there is no record, such as a colleague's.
    """
    if not path.is_file() or not path.stat().st_size:
        return
    with contextlib.suppress(ValueError):  # what cannot be read is not ours
        if os.path.isfile(receipt := _receipt(path)):
            if receipt.read_text(encoding="utf-8") == _stamp(path, kind):
                return
        elif looks_untouched(path):
            return
    raise ValueError(
        f"{path} is not {kind} as this command writes it, and may hold someone's work; write to "
        "another file, or replace it with --force"
    )


def is_model(path: Path) -> bool:
    return read_model(path) is not None


def has_columns(path: Path, columns: Sequence[str]) -> bool:
    return _plain_table(path, columns, ()) is not None


def _plain_table(path: Path, needed: Sequence[str], allowed: Sequence[str]) -> Table | None:
    """The table, if it is all that the file holds, and has just such columns."""
    content = read_bytes(path)
    file = parse_table(path, content, needed)
    if file.separator is None:
        parts = zipfile.ZipFile(io.BytesIO(content)).namelist()
        if (
            sum(part.startswith(("xl/worksheets/s", "xl/comments", "xl/draw")) for part in parts)
            > 1
        ):
            return None
    is_plain = file.cells.index.tolist() == list(range(2, len(file) + 2))
    return file if is_plain and set(file.cells.columns) <= {*needed, *allowed} else None


def is_annotated_copy(
    path: Path, table: Table, added: Sequence[str], optional: Sequence[str] = ()
) -> bool:
    """Whether a file has rows of `table` as they are, with the `added` columns and no label."""
    added, optional = ([free_name(table, name) for name in each] for each in (added, optional))
    if (file := _plain_table(path, added, [*table.cells.columns, *optional])) is None:
        return False
    if (label := free_name(table, "label")) in file and "".join(file.column(label)).strip():
        return False
    first, _ = find_rows(table, file, np.ones(len(file), bool), label)
    return len(first) == len(file)
