"""From the data commands' options to what they work on."""

import bshmm_jax as bs
from bshmm_jax.cli import outputs
from bshmm_jax.cli.options import Knowledge, Source, say
from bshmm_jax.cli.outputs import Output, Targets
from bshmm_jax.files import Labels, NamedModel, Table, Timeline
from bshmm_jax.files.labels import Known, merge, read_labels
from bshmm_jax.files.model_file import read_model
from bshmm_jax.files.named import two_symbols
from bshmm_jax.files.table import read_table
from bshmm_jax.files.timeline import read_timeline
from bshmm_jax.files.words import listed, name_key, quoted
from bshmm_jax.files.writing import free_name
from bshmm_jax.labelling.tables import TableRecording


def table_of(source: Source) -> tuple[Table, Timeline]:
    others = [name for name in (source.sequence, source.time) if name is not None]
    if not all(map(name_key, [*source.columns, *others])):
        raise ValueError("a column's name cannot be empty")
    table = read_table(
        source.data,
        [*source.columns, *others],
        sheet=source.sheet,
        encoding=source.encoding,
        header=not source.no_header,
    )
    named = [table.name_of(name) for name in [*source.columns, *filter(None, [source.sequence])]]
    for name in named:
        if named.count(name) > 1:
            raise ValueError(f"column {quoted(name)} is named twice; name it once")
    timeline = read_timeline(table, source.sequence, source.time, source.rate, source.columns)
    return table.with_gaps(source.columns, source.gap or []), timeline


def label_files(source: Source, table: Table) -> list[Labels]:
    paths = source.labels or []
    sheets = [source.labels_sheet if path.suffix.lower() == ".xlsx" else None for path in paths]
    if source.labels_sheet is not None and source.labels_sheet not in sheets:
        raise ValueError("--labels-sheet is for a workbook, and no --labels file is one")
    placing = {"time": source.time, "rate": source.rate, "sequence": source.sequence}
    files = [
        read_labels(path, table, sheet=sheet, **placing)  # type: ignore[arg-type]
        for path, sheet in zip(paths, sheets, strict=True)
    ]
    for path, file in zip(paths, files, strict=True):
        if not len(file):
            say(f"{path} holds no labels in {quoted(free_name(table, 'label'))}; was it saved?")
    return files


def recording_of(source: Source, knowledge: Knowledge, targets: Targets) -> TableRecording:
    """The data with what is known of their states, if the command may write its `targets`."""
    names, file, q, eps = knowledge.names, knowledge.model_file, knowledge.q, knowledge.eps
    ways = (names is not None) + bool(file) + (q is not None or eps is not None)
    if ways != 1 or (q is None) != (eps is None):
        raise ValueError(
            "give either --names (the states), or --model-file (from bshmm fit), "
            "or both --q and --eps"
        )
    if knowledge.kind and names is None:
        raise ValueError("--kind goes with --names; a model says itself what it observes")
    if source.input and not file:
        raise ValueError("--input needs a regression; give its --model-file, from bshmm fit")
    table, timeline = table_of(source)
    targets = {**targets, "--save-model": (knowledge.save_model, Output.MODEL)}
    outputs.check(source, table, targets, file)
    data = table, source.columns, timeline
    if names is not None:
        states = [name.strip() for name in names.split(",")]
        recording = TableRecording.of_names(*data, states, knowledge.kind)
    else:
        named = read_model(file) if file else _symmetric(table, source, knowledge)
        _check_inputs(source, named)
        recording = TableRecording.of_model(*data, named, source.keep_outliers)
    for note in (*timeline.notes, *recording.notes):
        say(note)
    return recording


def _symmetric(table: Table, source: Source, knowledge: Knowledge) -> NamedModel:
    symbols = two_symbols(table, source.obs)
    model = bs.BinarySymmetricHMM(knowledge.q, knowledge.eps)  # type: ignore[arg-type]
    return NamedModel(model, symbols, source.obs, [symbols])


def _check_inputs(source: Source, named: NamedModel) -> None:
    count = named.model.emission_family().num_inputs if isinstance(named.model, bs.HMM) else 0
    if len(source.input or []) != count:
        own = f"the inputs {listed(named.columns[-count:])}" if count else "no inputs"
        raise ValueError(f"the model has {own}; give one --input for each input")


def screen(source: Source, recording: TableRecording, known: Known) -> None:
    for note in () if source.keep_outliers else recording.set_outliers_aside(known.states):
        say(note)


def labelled_recording(
    source: Source, knowledge: Knowledge, targets: Targets
) -> tuple[TableRecording, Known]:
    recording = recording_of(source, knowledge, targets)
    known = merge(recording.table, label_files(source, recording.table), recording.names)
    screen(source, recording, known)
    return recording, known
