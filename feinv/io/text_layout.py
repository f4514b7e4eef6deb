"""Finds the table of numbers among the lines of a text: its rows, separator and names."""

import csv
import itertools
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from feinv.core.errors import InputError

type Line = tuple[int, str]
"""Its number in the file, and its text."""

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*|,\d+)?|[.,]\d+)([eE][+-]?\d+)?")
MISSING = {"", *"-–—?.", "--", "na", "n/a", "n.a.", "#n/a", "nan", "-nan", "null", "none"}
_BLANK = re.compile(r"""[\s,;|"\x1a]*$""")
_COMMENT = re.compile(r"\s*(#(?![A-Z/0]+[!?]|N/A)|%|//|!)+")  # but not a spreadsheet's #DIV/0!
_WORD = re.compile(r"(?![+-]?inf(inity)?$|#\w+.*[!?]$)(?![-+(]?[.,]?\d)(?!.*[.,]\d+$).", re.I)
_REMARK = re.compile(r".*[:=]|(grand )?totals?|sum|mean|average", re.I)
_SPACED_NAME = re.compile(r'"[^"]*"|\S+(?: [(\[][^)\]]*[)\]])?')  # time (s) is one name
_SAMPLE = 400


def find_table(
    text: str, path: Path, after: str | None, decimal: str | None
) -> tuple[list[Line], "Shape", list[list[str]]]:
    """The rows, their shape, and the names of each column."""
    lines = [(n, line) for n, line in enumerate(text.splitlines(), 1) if not _BLANK.match(line)]
    if after is not None:
        lines = _block_after(lines, after, path)
    content = [(n, line.partition(" # ")[0]) for n, line in lines if not _COMMENT.match(line)]
    sample = [line for _, line in content[:: 1 + len(content) // _SAMPLE]]
    separator = _separator(sample, decimal) or _comma_or_not(lines, path)
    rows = [cells for line in sample if any(map(is_number, cells := split(line, separator)))]
    if not rows:
        raise InputError(f"{path} holds no table of numbers.")
    shape = Shape.of(rows, separator)

    first, last = shape.bounds(content)
    header = shape.header([entry for entry in lines if entry[0] < content[first][0]])
    width = max([shape.width, *map(len, header)])
    names = [[cells[i] for cells in header if i < len(cells) and cells[i]] for i in range(width)]
    repeat = content[first - 1][1] if header and first else None  # as in files that were joined
    body = [entry for entry in content[first : last + 1] if entry[1] != repeat]
    return body, shape, names


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def split(line: str, separator: str) -> list[str]:
    line = re.sub(r"(?<!\d)\xa0|\xa0(?!\d)|\t", " ", line.strip()) if separator == " " else line
    rows = csv.reader([line], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(rows, [])]


def _block_after(lines: list[Line], title: str, path: Path) -> list[Line]:
    """The lines after the one that holds `title`, up to the next title."""
    places = (i for i, (_, line) in enumerate(lines) if title.casefold() in line.casefold())
    if (start := next(places, None)) is None:
        raise InputError(f"No line of {path} holds {title!r}.")
    is_row = re.compile(r"""[\s"]*[+-]?[.,]?\d""").match
    has_begun = False
    for index in range(start + 1, len(lines)):
        (number, line), before = lines[index], lines[index - 1][0]
        if has_begun and not is_row(line) and (number > before + 1 or not re.search(r"\d", line)):
            return lines[start + 1 : index]
        has_begun = has_begun or bool(is_row(line))
    return lines[start + 1 :]


def _separator(sample: list[str], decimal: str | None) -> str | None:
    """The one that leaves the most digits in cells that are numbers; None for rows like 1,5."""

    def digits(separator: str) -> int:
        cells = (cell for line in sample for cell in split(line, separator))
        return sum(sum(map(str.isdigit, cell)) for cell in cells if is_number(cell))

    best = max(",;\t| " if decimal != "," else ";\t| ,", key=digits)
    if best == " " and digits(";") and 2 * sum(";" in line for line in sample) > len(sample):
        return ";"  # the space in 1 234,5 separates nothing
    has_pairs = any("," in line and is_number(line.strip()) for line in sample)
    is_open = best == "," and decimal is None and has_pairs and digits(";") == digits(",")
    return None if is_open else best


def _comma_or_not(lines: list[Line], path: Path) -> str:
    """Only a header can tell whether 1,5 is one number or two."""
    first = next(index for index, (_, line) in enumerate(lines) if is_number(line.strip()))
    if not first:
        raise InputError(
            f"{path}, line {lines[0][0]}: its rows may be two columns, or one with a decimal "
            'comma. Add a header line, or set decimal to "." or ",".'
        )
    return "," if "," in lines[first - 1][1] else ";"


@dataclass(frozen=True)
class Shape:
    """What most rows look like: their separator and width, and which cells are numbers."""

    separator: str
    width: int
    numeric: list[int]

    @classmethod
    def of(cls, rows: list[list[str]], separator: str) -> "Shape":
        votes: Counter[int] = Counter()
        for cells in rows:
            votes[len(cells)] += sum(map(is_number, cells))
        width = votes.most_common(1)[0][0]
        columns = zip(*(cells for cells in rows if len(cells) == width), strict=True)
        numeric = [
            index
            for index, cells in enumerate(columns)
            if any(cells)
            and sum(map(is_number, cells)) * 2 >= sum(c.lower() not in MISSING for c in cells)
        ]
        return cls(separator, width, numeric or list(range(width)))

    def kind(self, line: str) -> str:
        """A "row" of data, sound or not; a "header"; "mixed", which may be either; or "text"."""
        cells = split(line, self.separator)
        mine = [cells[i] for i in self.numeric if i < len(cells)]
        words = [bool(_WORD.match(cell)) and cell.lower() not in MISSING for cell in mine]
        if not mine or _REMARK.fullmatch(cells[0]):
            return "text"
        if len(cells) < self.width:
            return "row" if all(map(is_number, filter(None, mine))) and any(mine) else "text"
        if not any(map(is_number, mine)) and (any(words) or set(mine) == {"-"}):
            return "header" if all(mine[1:]) else "text"
        return "mixed" if words[0] or not any(mine) else "row"

    def bounds(self, content: list[Line]) -> tuple[int, int]:
        """The first and last row. A faulty row must not pass for a title or a footer."""

        def kind(index: int) -> str:
            return self.kind(content[index][1]) if 0 <= index < len(content) else "text"

        def is_sound(index: int) -> bool:
            cells = split(content[index][1], self.separator)
            is_full = len(cells) >= self.width and all(is_number(cells[i]) for i in self.numeric)
            return is_full and kind(index) == "row"

        everything = range(len(content))
        rows = (i for i in everything if kind(i) == "row")
        first = start = next(itertools.chain(filter(is_sound, everything), rows), 0)
        while kind(first - 1) in ("row", "mixed"):
            first -= 1
        while first < start and kind(first) == "mixed" and kind(first - 1) != "header":
            first += 1
        last = next((i for i in reversed(everything) if kind(i) == "row"), start)
        while kind(last + 1) == "mixed":
            last += 1
        return first, last

    def header(self, above: list[Line]) -> list[list[str]]:
        """Up to two lines, such as names and units, that have a word for every column."""
        found = []
        for _, line in above[-3:]:
            comment = _COMMENT.match(line)
            line = line[comment.end() :] if comment else line
            cells = split(line, self.separator)
            if self.separator == " ":
                cells = [name.strip('"') for name in _SPACED_NAME.findall(line)]
            is_full = len(cells) >= self.width and all(cells[i] for i in self.numeric if i)
            if is_full and any(re.search(r"\w", cell) for cell in cells):
                found.append((bool(comment), cells))
        plain = [cells for is_comment, cells in reversed(found) if not is_comment]
        headers = plain[:2] or [cells for _, cells in found[-1:] if len(cells) == self.width]
        return sorted(headers, key=lambda cells: cells[-1][:1] in ("(", "["))  # units last
