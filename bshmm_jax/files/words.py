"""When two cells mean the same word, and in which order a column's words stand."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

GAPS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"})
SPREADSHEET_ERROR = re.compile(r"#(?:div/0!|value!|ref!|name\?|num!|null!|spill!|#+)", re.I)

_OFF_ON = (("0", "1"), ("false", "true"), ("no", "yes"), ("off", "on"), ("n", "y"), ("f", "t"))
_SWITCH = {word: position for pair in _OFF_ON for position, word in enumerate(pair)}
_PLAIN_NUMBER = re.compile(r"[+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d{1,2})?", re.I | re.ASCII)
_GENOTYPE = re.compile(r"[a-z]|(?:([a-z])[/|]?\1)+", re.I)
_FULL_STOP = re.compile(r"(?<=[^\W\d]{2})\.$")
_ESCAPED_FORMULA = re.compile(r"^'(?=\s*[=+\-@])")


def tidy(cell: str) -> str:
    """The cell without outer spaces, typographic variants, or the apostrophe that guards it."""
    if len(cell) <= 1000:  # a run of combining marks takes quadratic time to normalise
        cell = unicodedata.normalize("NFKC", cell)
    return _ESCAPED_FORMULA.sub("", cell.replace("\N{MINUS SIGN}", "-").strip()).strip()


def is_gap(cell: str) -> bool:
    return tidy(cell).casefold() in GAPS


def as_number(cell: str) -> float | None:
    text = tidy(cell)
    return float(text.replace(",", ".")) if _PLAIN_NUMBER.fullmatch(text) else None


def word_key(cell: str) -> str:
    """Equal for spellings of one word: `+1`, `1` and `1.0`; `Yes` and `YES`; not `Aa` and `aa`."""
    if (number := as_number(cell)) is not None:
        return f"{number + 0.0:.15g}"
    text = " ".join(tidy(cell).split())
    folded = text.casefold()
    return text if _GENOTYPE.fullmatch(text) and folded not in _SWITCH else folded


def name_key(name: str) -> str:
    """Equal for spellings of one column name: `pir_any`, `PIR any`, NumPy's `# pirAny`."""
    return re.sub(r"^#(?=.)|[\s_\ufeff]+", "", tidy(name).casefold())


def vocabulary(cells: Iterable[str]) -> tuple[str, ...]:
    """The distinct words as first spelt: numbers rising, off before on, then alphabetical."""
    spellings: dict[str, str] = {}
    for cell in cells:
        if not is_gap(cell):
            spellings.setdefault(word_key(cell), tidy(cell))
    for key in [key for key in spellings if _FULL_STOP.search(key) and key[:-1] in spellings]:
        del spellings[key]

    def rank(key: str) -> tuple[bool, float, str]:
        number = as_number(key)
        return number is None, number or 0.0, key

    return tuple(spellings[key] for key in sorted(spellings, key=rank))


def with_opposite(word: str) -> tuple[str, ...]:
    """The off/on pair that `word` belongs to, or `word` alone."""
    for pair in (*_OFF_ON, ("-1", "1")):
        if word_key(word) in pair:
            return tuple(word if other == word_key(word) else other for other in pair)
    return (word,)


class Lookup:
    """Finds a cell among known words, also in another letter case or as another off/on word."""

    def __init__(self, words: Sequence[str]) -> None:
        keys = [word_key(word) for word in words]
        self._exact = {key: index for index, key in enumerate(keys)}
        folded = [key.casefold() for key in keys]
        self._loose = {key: index for index, key in enumerate(folded) if folded.count(key) == 1}
        for pair in _OFF_ON:
            if set(keys) == set(pair):
                self._loose = {word: self._exact[pair[on]] for word, on in _SWITCH.items()}

    def __call__(self, cell: str) -> int | None:
        key = word_key(cell)
        key = key if key in self._exact else _FULL_STOP.sub("", key)
        return self._exact.get(key, self._loose.get(key.casefold()))


def printable(text: str) -> str:
    """A cell's control characters must not drive the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def quoted(text: str) -> str:
    """A cell for a one-line message: shortened, with control characters spelt out."""
    return repr(text if len(text) <= 40 else text[:37] + "...")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(words: Sequence[str], limit: int = 40) -> str:
    more = f" and {len(words) - limit} more" if len(words) > limit else ""
    return ", ".join(quoted(word) for word in words[:limit]) + more
