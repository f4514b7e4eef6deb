"""Finds the table of numbers in a text file: its lines, separator, decimal mark and names."""

import csv
import io
import itertools
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from bs4 import UnicodeDammit

from feinv.core.errors import InputError

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*|,\d+)?|[.,]\d+)([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_MISSING = {"", *"-–—?.", "--", "na", "n/a", "n.a.", "#n/a", "nan", "-nan", "null", "none"}
_BLANK = re.compile(r"""[\s,;|"\x1a]*$""")
_COMMENT = re.compile(r"\s*(#(?![A-Z/0]+[!?]|N/A)|%|//|!)+")  # but not a spreadsheet's #DIV/0!
_WORD = re.compile(r"(?![+-]?inf(inity)?$|#\w+.*[!?]$)(?![-+(]?[.,]?\d)(?!.*[\s\d.,]\d+$).", re.I)
_REMARK = re.compile(r".*[:=]|(grand )?totals?|sum|mean|average", re.I)
_SAMPLE = 400


@dataclass(frozen=True)
class Columns:
    """Numbers with NaN for missing ones, the names of each column, and why some are not numbers."""

    values: np.ndarray
    names: list[list[str]]
    faults: dict[int, str]


def read_characters(path: Path) -> str:
    encodings = ["utf-8", "cp1252", "latin-1"]  # unless there is a byte-order mark
    return UnicodeDammit(path.read_bytes(), user_encodings=encodings).unicode_markup or ""


def read_text(path: Path, after: str | None, decimal: str | None) -> Columns:
    text = read_characters(path)
    text = re.sub(r"[dD](?<=\d.)(?=[+-]\d)", "e", text.replace("−", "-"))
    lines = [(n, line) for n, line in enumerate(text.splitlines(), 1) if not _BLANK.match(line)]
    if after is not None:
        lines = _block_after(lines, after, path)
    content = [entry for entry in lines if not _COMMENT.match(entry[1])]
    sample = [line for _, line in content[:: 1 + len(content) // _SAMPLE]]
    separator = _separator(sample, decimal, path)
    rows = [cells for line in sample if any(map(_is_number, cells := _split(line, separator)))]
    if not rows:
        raise InputError(f"{path} holds no table of numbers.")
    shape = _Shape.of(rows, separator)

    first, last = shape.bounds(content)
    header = shape.header([entry for entry in lines if entry[0] < content[first][0]])
    width = max([shape.width, *map(len, header)])
    names = [[cells[i] for cells in header if i < len(cells) and cells[i]] for i in range(width)]
    repeat = content[first - 1][1] if header and first else None  # as in files that were joined
    body = [entry for entry in content[first : last + 1] if entry[1] != repeat]
    return _Body(path, body, shape, width).read(names, decimal)


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _split(line: str, separator: str) -> list[str]:
    line = re.sub(r"(?<!\d)\xa0|\xa0(?!\d)|\t", " ", line.strip()) if separator == " " else line
    cells = next(
        csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), []
    )
    return [cell.strip() for cell in cells]


def _block_after(lines: list[tuple[int, str]], title: str, path: Path) -> list[tuple[int, str]]:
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


def _separator(sample: list[str], decimal: str | None, path: Path) -> str:
    """The separator that leaves the most digits in cells that are numbers."""

    def digits(separator: str) -> int:
        cells = (cell for line in sample for cell in _split(line, separator))
        return sum(sum(map(str.isdigit, cell)) for cell in cells if _is_number(cell))

    pairs = [line for line in sample if "," in line and _is_number(line.strip())]
    best = max(",;\t| " if decimal != "," else ";\t| ,", key=digits)
    if digits(";") and 2 * sum(";" in line for line in sample) > len(sample) and not pairs:
        return ";" if best == " " else best  # the spaces of 1 234,5 separate nothing
    if best == "," and decimal is None and pairs and digits(";") == digits(","):
        # 1,5 is one number or two, and only a header can tell.
        if _is_number(sample[0].strip()):
            raise InputError(
                f"{path}: {pairs[0].strip()!r} may be two columns, or one with a decimal comma. "
                'Add a header line, or set decimal to "." or ",".'
            )
        titles = list(itertools.takewhile(lambda line: not _is_number(line.strip()), sample))
        return "," if "," in titles[-1] else ";"
    return best


@dataclass(frozen=True)
class _Shape:
    """What most rows look like: their separator and width, and which cells are numbers."""

    separator: str
    width: int
    numeric: list[int]

    @classmethod
    def of(cls, rows: list[list[str]], separator: str) -> "_Shape":
        votes: Counter[int] = Counter()
        for cells in rows:
            votes[len(cells)] += sum(map(_is_number, cells))
        width = votes.most_common(1)[0][0]
        columns = zip(*(cells for cells in rows if len(cells) == width), strict=True)
        numeric = [
            index
            for index, cells in enumerate(columns)
            if any(cells)
            and sum(map(_is_number, cells)) * 2 >= sum(c.lower() not in _MISSING for c in cells)
        ]
        return cls(separator, width, numeric or list(range(width)))

    def kind(self, line: str) -> str:
        """A "row" of data, sound or not; a "header"; "mixed", which may be either; or "text"."""
        cells = _split(line, self.separator)
        mine = [cells[i] for i in self.numeric if i < len(cells)]
        words = [bool(_WORD.match(cell)) and cell.lower() not in _MISSING for cell in mine]
        if not mine or _REMARK.fullmatch(cells[0]):
            return "text"
        if len(cells) < self.width:
            return "row" if all(map(_is_number, filter(None, mine))) and any(mine) else "text"
        if all(word or cell == "-" for word, cell in zip(words[1:], mine[1:], strict=True)) and (
            words[0] or mine[0] == "-" or (not mine[0] and len(mine) > 1)
        ):
            return "header"
        if words[0] or not any(mine):
            return "mixed" if not any(words) or any(map(_is_number, mine)) else "text"
        return "row"

    def bounds(self, content: list[tuple[int, str]]) -> tuple[int, int]:
        """The first and last row. A faulty row must not pass for a title or a footer."""

        def kind(index: int) -> str:
            return self.kind(content[index][1]) if 0 <= index < len(content) else "text"

        def is_sound(index: int) -> bool:
            cells = _split(content[index][1], self.separator)
            is_full = len(cells) >= self.width and all(_is_number(cells[i]) for i in self.numeric)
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

    def header(self, above: list[tuple[int, str]]) -> list[list[str]]:
        """Up to two lines, such as names and units, that have a word for every column."""
        found = []
        for _, line in above[-3:]:
            comment = _COMMENT.match(line)
            line = line[comment.end() :] if comment else line
            if self.separator == " ":  # time (s) is one name
                cells = [
                    c.strip('"') for c in re.findall(r'"[^"]*"|\S+(?: [(\[][^)\]]*[)\]])?', line)
                ]
            else:
                cells = _split(line, self.separator)
            is_full = len(cells) >= self.width and all(cells[i] for i in self.numeric if i)
            if is_full and any(re.search(r"\w", cell) for cell in cells):
                found.append((bool(comment), cells))
        headers = [cells for is_comment, cells in found if not is_comment] or [
            cells for _, cells in found[-1:] if len(cells) == self.width
        ]
        headers = headers[:-3:-1]
        return sorted(headers, key=lambda cells: cells[-1][:1] in ("(", "["))  # units last


@dataclass(frozen=True)
class _Body:
    """The rows, read by pandas; a row that it cannot read in full is looked at closely."""

    path: Path
    lines: list[tuple[int, str]]
    shape: _Shape
    width: int

    def read(self, names: list[list[str]], decimal: str | None) -> Columns:
        separator, numeric = self.shape.separator, self.shape.numeric
        text = "\n".join(line for _, line in self.lines)
        if decimal is None:
            decimal = self._decimal_mark() if ('"' if separator == "," else ",") in text else "."
        try:
            frame = pd.read_csv(
                io.StringIO(text),
                sep=r"\s+" if separator == " " else separator,
                names=range(self.width + 1),  # what lands in the last column is one cell too many
                decimal=decimal,
                skipinitialspace=True,
                float_precision="round_trip",
                low_memory=False,
            )
        except pd.errors.ParserError:
            frame = None
        values = np.full((len(self.lines), self.width), np.nan)
        doubtful = np.ones(len(values), dtype=bool)
        if frame is not None and frame.index.equals(pd.RangeIndex(len(values))):
            plain = frame.select_dtypes("number").columns.intersection(numeric)
            values[:, plain] = frame[plain]
            doubtful = frame[self.width].notna().to_numpy() | ~np.isfinite(values[:, numeric]).all(
                1
            )
        for row in np.flatnonzero(doubtful).tolist():
            values[row, numeric] = self._numbers(row, decimal)
        faults = {i: self._fault(i) for i in range(self.width) if i not in numeric}
        return Columns(values, names, faults)

    def _numbers(self, row: int, decimal: str) -> list[float]:
        number, line = self.lines[row]
        cells, shape = _split(line, self.shape.separator), self.shape
        place = f"{self.path}, line {number}"
        if shape.kind(line) in ("text", "header") and not any(map(_is_number, cells)):
            raise InputError(
                f"{place}: {line.strip()[:40]!r} is not a row of numbers. If the file has several "
                "tables, set `after` to the title of the one to read."
            )
        if any(cells[self.width :]) or (shape.separator == " " and len(cells) < shape.width):
            raise InputError(
                f"{place}: expected {shape.width} cells, but found {len(cells)}. "
                "Write NaN for a missing reading, and quote a cell that holds the separator."
            )
        numbers = []
        for column in shape.numeric:
            cell = cells[column] if column < len(cells) else ""
            if cell.lower() in _MISSING:
                numbers.append(np.nan)
            elif _is_number(cell) and (",." if decimal == "." else ".,")[0] not in cell:
                numbers.append(float(cell.replace(",", ".")))
            else:
                mark = f" with the decimal mark {decimal!r}" if re.search("[.,]", cell) else ""
                raise InputError(
                    f"{place}: {cell!r} is not a number{mark}. Correct it, or write NaN if the "
                    "reading is missing."
                )
        return numbers

    def _decimal_mark(self) -> str:
        grouped = None
        for number, line in self.lines:
            cells = _split(line, self.shape.separator)
            for cell in (cells[i] for i in self.shape.numeric if i < len(cells)):
                if _GROUPED.fullmatch(cell) and self.shape.separator != ";":
                    grouped = grouped or (number, cell)
                elif _is_number(cell) and (mark := re.search("[.,]", cell)):
                    return mark.group()
        if grouped:
            raise InputError(
                f"{self.path}, line {grouped[0]}: the comma in {grouped[1]!r} may mark decimals or "
                'thousands. Set decimal to ",", or save the file without thousands separators.'
            )
        return "."

    def _fault(self, column: int) -> str:
        for number, line in self.lines:
            cell = "".join(_split(line, self.shape.separator)[column : column + 1])
            if cell.lower() not in _MISSING and not _is_number(cell):
                return f"{self.path}, line {number}: {cell!r} is not a number."
        return f"{self.path}: column {column} has no readings."
