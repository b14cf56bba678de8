"""From the data commands' options to what they work on, and where they may write."""

from pathlib import Path

import bshmm_jax as bs
from bshmm_jax.cli.options import Asking, Knowledge, Source, say
from bshmm_jax.cli.sweeps import PICTURE_SUFFIXES
from bshmm_jax.files import Labels, NamedModel, Table, read_labels, read_model, read_table
from bshmm_jax.files.answers import check_holds_no_labels, check_target
from bshmm_jax.files.labels import Known, merge
from bshmm_jax.files.named import two_symbols
from bshmm_jax.files.words import name_key, quoted
from bshmm_jax.files.writing import check_fits, free_name
from bshmm_jax.labelling.loop import LabellingLoop
from bshmm_jax.labelling.tables import TableRecording, loop_on


def check_targets(
    source: Source,
    knowledge: Knowledge,
    out: Path | None,
    plot: Path | None = None,
    model: Path | None = None,
) -> None:
    inputs = [source.data, *(source.labels or []), *filter(None, [knowledge.model_file])]
    model = model or knowledge.save_model
    targets = {"--out": out, "--plot": plot, "--save-model": model}
    taken: dict[Path, str] = {}
    for option, target in targets.items():
        if target:
            check_target(target, inputs)
            if (other := taken.setdefault(target.resolve(), option)) != option:
                raise ValueError(f"{other} and {option} both name {target}; give each its own file")
    if plot and plot.suffix.lower() not in PICTURE_SUFFIXES:
        raise ValueError(f"--plot {plot} must end in {', '.join(PICTURE_SUFFIXES)}")
    if model and model.is_file() and model.suffix.lower() != ".json":
        raise ValueError(f"{model} exists and is no .json file; write the model to another")


def check_table_target(out: Path | None, table: Table, rows: int) -> None:
    check_fits(out, rows)
    if out:
        check_holds_no_labels(out, table)


def table_of(source: Source) -> Table:
    columns = [*source.obs, *filter(None, [source.sequence])]
    for index, column in enumerate(columns):
        if not name_key(column):
            raise ValueError("a column's name cannot be empty")
        if column in columns[:index]:
            raise ValueError(f"column {quoted(column)} is named twice by --obs and --sequence")
    return read_table(
        source.data,
        columns,
        sheet=source.sheet,
        encoding=source.encoding,
        header=not source.no_header,
    )


def label_files(source: Source, table: Table) -> list[Labels]:
    paths = source.labels or []
    sheets = (source.labels_sheet if path.suffix.lower() == ".xlsx" else None for path in paths)
    files = [
        read_labels(path, table, sheet=sheet, time=source.time, rate=source.rate)
        for path, sheet in zip(paths, sheets, strict=True)
    ]
    for path, file in zip(paths, files, strict=True):
        if not len(file):
            say(f"{path} holds no labels in {quoted(free_name(table, 'label'))}; was it saved?")
    return files


def recording_of(source: Source, knowledge: Knowledge) -> TableRecording:
    names, file, q, eps = knowledge.names, knowledge.model_file, knowledge.q, knowledge.eps
    if (names is not None) + bool(file) + (q is not None or eps is not None) != 1 or (
        q is None
    ) != (eps is None):
        raise ValueError(
            "give either --names (the states), or --model-file (from bshmm fit), "
            "or both --q and --eps"
        )
    table = table_of(source)
    if names is not None:
        states = [name.strip() for name in names.split(",")]
        return TableRecording.of_names(table, source.obs, source.sequence, states, knowledge.kind)
    if file:
        named = read_model(file)
    else:
        symbols = two_symbols(table, source.obs)
        named = NamedModel(bs.BinarySymmetricHMM(q, eps), symbols, source.obs, [symbols])  # type: ignore[arg-type]
    return TableRecording.of_model(table, source.obs, source.sequence, named)


def known_of(source: Source, recording: TableRecording) -> Known:
    return merge(recording.table, label_files(source, recording.table), recording.names)


def loop_of(source: Source, recording: TableRecording, asking: Asking) -> LabellingLoop:
    return loop_on(recording, known_of(source, recording), *asking)
