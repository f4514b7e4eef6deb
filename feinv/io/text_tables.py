"""Reads the numbers of a table in a text file, or names the line that is at fault."""

import io
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from bs4 import UnicodeDammit

from feinv.core.errors import InputError
from feinv.io.text_layout import MISSING, Line, Shape, find_table, is_number, split

_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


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
    text = read_characters(path).replace("−", "-")
    text = re.sub(r"[dD](?<=\d.)(?=[+-]\d)", "e", text)  # Fortran's 1.5D+03
    rows, shape, names = find_table(text, path, after, decimal)
    return _Body(path, rows, shape, len(names)).read(names, decimal)


@dataclass(frozen=True)
class _Body:
    """The rows, read by pandas; a row that it cannot read in full is looked at closely."""

    path: Path
    lines: list[Line]
    shape: Shape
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
            plain = frame.iloc[:, :-1].select_dtypes("number").columns
            values[:, plain] = frame[plain]
            is_whole = np.isfinite(values[:, numeric]).all(axis=1)
            doubtful = frame[self.width].notna().to_numpy() | ~is_whole
        for row in np.flatnonzero(doubtful).tolist():
            values[row, numeric] = self._numbers(row, decimal)
        is_read = np.isfinite(values).any(axis=0)  # also a column too sparse for the sample to show
        others = [i for i in range(self.width) if i not in numeric and not is_read[i]]
        faults = {column: self._fault(column) for column in others}
        return Columns(values, names, faults)

    def _numbers(self, row: int, decimal: str) -> list[float]:
        number, line = self.lines[row]
        cells, shape = split(line, self.shape.separator), self.shape
        place = f"{self.path}, line {number}"
        if shape.kind(line) in ("text", "header") and not any(map(is_number, cells)):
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
            if cell.lower() in MISSING:
                numbers.append(np.nan)
            elif is_number(cell) and ("," if decimal == "." else ".") not in cell:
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
            cells = split(line, self.shape.separator)
            for cell in (cells[i] for i in self.shape.numeric if i < len(cells)):
                if _GROUPED.fullmatch(cell) and self.shape.separator != ";":
                    grouped = grouped or (number, cell)
                elif is_number(cell) and (mark := re.search("[.,]", cell)):
                    return mark.group()
        if grouped:
            raise InputError(
                f"{self.path}, line {grouped[0]}: the comma in {grouped[1]!r} may mark decimals or "
                'thousands. Set decimal to ",", or save the file without thousands separators.'
            )
        return "."

    def _fault(self, column: int) -> str:
        for number, line in self.lines:
            cell = "".join(split(line, self.shape.separator)[column : column + 1])
            if cell.lower() not in MISSING and not is_number(cell):
                return f"{self.path}, line {number}: {cell!r} is not a number."
        return f"{self.path}: column {column} has no readings."
