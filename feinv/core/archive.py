"""NumPy ``.npz`` files with a format version, whose rows are stored by key and not by rank."""

import contextlib
import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.lib import format as npy

from feinv.core.errors import InputError
from feinv.core.layout import Layout
from feinv.core.parallel import anywhere, lasting, together
from feinv.core.routes import sorted_places
from feinv.core.space import Space
from feinv.core.storage import Pieces, Writer


class KeyOrder:
    """The rows of a space by ascending key, shared evenly among the ranks. Collective."""

    def __init__(self, space: Space) -> None:
        self._space, self._shares = space, Layout.even(space.comm, space.size)
        self._places = sorted_places(space.comm, space.keys)
        self.keys = self.sort(space.keys)

    def sort(self, rows: np.ndarray) -> np.ndarray:
        return self._shares.put(rows, self._places)

    def restore(self, keys: np.ndarray, rows: np.ndarray, refusal: str) -> np.ndarray:
        """The inverse of `sort`. If the `keys` are another space's, `refusal` is the message."""
        if anywhere(self._space.comm, not np.array_equal(keys, self.keys)):
            raise InputError(refusal)
        return self._shares.take(rows, self._places)


def archive(
    kind: str, version: int, header: dict, arrays: Mapping[str, np.ndarray | Pieces]
) -> Writer:
    """The writer of such a file, whose entry ``header`` is JSON."""

    def write(path: Path) -> None:
        text = json.dumps({"format": f"feinv {kind}", "version": version, **header})
        with zipfile.ZipFile(path, "w") as file:
            for name, array in {"header": np.array(text.encode()), **arrays}.items():
                with file.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    if isinstance(array, Pieces):
                        form = {"descr": array.dtype.str, "shape": array.shape}
                        npy.write_array_header_1_0(entry, form | {"fortran_order": False})
                        for piece in array:
                            entry.write(piece.ravel().view(np.uint8))
                    else:
                        npy.write_array(entry, array, allow_pickle=False)

    return write


def check_intact(file: np.lib.npyio.NpzFile) -> None:
    """Test every checksum. A reader that stops at a damaged shape never reaches its entry's."""
    assert file.zip is not None
    if (name := file.zip.testzip()) is not None:
        raise zipfile.BadZipFile(f"{name} is damaged.")


class Archive(contextlib.ExitStack):
    """An open `archive` of at most this version, which rank 0 reads. Collective.

    Attributes
    ----------
    header, names
        Its JSON, and the names of its arrays.
    """

    def __init__(self, comm: MPI.Intracomm, path: Path, kind: str, version: int) -> None:
        super().__init__()
        self._comm, self._path, self._kind = lasting(comm), path, kind
        self._file: Any = None
        found = None
        with contextlib.ExitStack() as files:
            with self._reading() as is_reader:
                if is_reader:
                    if not path.is_file():
                        raise InputError(f"There is no {kind} at {path}.")
                    stream = files.enter_context(path.open("rb"))
                    self._file = files.enter_context(np.lib.npyio.NpzFile(stream))
                    check_intact(self._file)
                    found = self._header(version), self._file.files
            self.header, self.names = self._comm.bcast(found)
            self.push(files.pop_all())

    def whole(self, name: str) -> np.ndarray:
        with self._reading() as is_reader:
            array = self._file[name] if is_reader else None
        return self._comm.bcast(array)

    def share(self, name: str) -> np.ndarray:
        """This rank's even share of the rows of an array that was written in pieces."""
        comm, form = self._comm, None
        with self._reading() as is_reader:
            if is_reader:
                entry = self.enter_context(self._file.zip.open(f"{name}.npy"))
                npy.read_magic(entry)
                form = npy.read_array_header_1_0(entry)
        (size, *shape), _, dtype = comm.bcast(form)
        for rank, count in enumerate(Layout.even(comm, size).counts):
            pieces: list[Any] = [None] * comm.size
            with self._reading() as is_reader:
                if is_reader:
                    content = entry.read(count * math.prod(shape) * dtype.itemsize)
                    pieces[rank] = np.frombuffer(content, dtype).reshape(count, *shape)
            if (piece := comm.scatter(pieces)) is not None:
                rows = piece.copy()
        return rows

    def _header(self, version: int) -> dict[str, Any]:
        header = json.loads(self._file["header"].item())
        if header["format"] != f"feinv {self._kind}":
            raise InputError(f"{self._path} is a {header['format']}, not a feinv {self._kind}.")
        if (found := int(header["version"])) > version:
            raise InputError(
                f"{self._path} has format version {found}, and this feinv reads up to {version}. "
                "Upgrade feinv."
            )
        return header

    @contextlib.contextmanager
    def _reading(self) -> Iterator[bool]:
        with together(self._comm, f"Reading {self._path}"):
            try:
                yield self._comm.rank == 0
            except (InputError, MemoryError):
                raise
            except OSError as error:
                raise InputError(f"Cannot read {self._path}: {error.strerror or error}.") from None
            except Exception as error:
                message = f"{self._path} is damaged, or is not a feinv {self._kind}."
                raise InputError(message) from error
