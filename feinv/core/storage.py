"""Files that are never seen half-written, and rows that are stored by name, not by rank."""

import glob
import json
import os
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from feinv.core.errors import FeinvError, InputError
from feinv.core.layout import Block
from feinv.core.parallel import together
from feinv.core.space import Space

type Writer = Callable[[Path], Any]
"""Writes one file, at the path that it is given."""


def write_atomically(files: Mapping[Path, Writer]) -> None:
    """Write all files under temporary names, and only then rename them. Not collective."""
    drafts = {path: path.with_name(f".{path.name}.{secrets.token_hex(4)}.part") for path in files}
    try:
        for path, draft in drafts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            files[path](draft)
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise FeinvError(
            f"Cannot write {path}: {error.strerror or error}. Make room, or choose another folder."
        ) from None
    finally:
        for path in files:  # ours, and those of a job that was killed
            for draft in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.part"):
                draft.unlink(missing_ok=True)


def require_writable(folder: Path) -> None:
    """Make the folder and try a write, so that a long solve is not in vain. Not collective."""
    probe = folder / f".probe-{secrets.token_hex(4)}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            probe.write_bytes(bytes(4096))
        finally:
            probe.unlink(missing_ok=True)
    except OSError as error:
        raise FeinvError(
            f"Cannot write to the folder {folder}: {error.strerror}. Choose another folder."
        ) from None


def archive(kind: str, version: int, header: dict, arrays: Mapping[str, np.ndarray]) -> Writer:
    """The writer of a NumPy ``.npz`` file, whose entry ``header`` is JSON."""

    def write(path: Path) -> None:
        text = json.dumps({"format": f"feinv {kind}", "version": version, **header})
        entries: dict[str, Any] = {"header": np.array(text.encode()), **arrays}
        with path.open("wb") as file:
            np.savez(file, allow_pickle=False, **entries)

    return write


def read_archive(path: Path, kind: str, version: int) -> tuple[dict, dict[str, np.ndarray]]:
    """The header and arrays of an `archive` of at most this version. Not collective."""
    if not path.is_file():
        raise InputError(f"There is no {kind} at {path}.")
    try:
        with path.open("rb") as file:
            arrays = dict(np.load(file))
        header = json.loads(arrays.pop("header").item())
        found = header["format"], int(header["version"])
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except Exception as error:
        raise InputError(f"{path} is damaged, or is not a feinv {kind}.") from error
    if found[0] != f"feinv {kind}":
        raise InputError(f"{path} is a {found[0]}, not a feinv {kind}.")
    if found[1] > version:
        raise InputError(
            f"{path} has format version {found[1]}, and this feinv reads up to {version}. "
            "Upgrade feinv."
        )
    return header, arrays


def gather_rows(space: Space, block: Block) -> np.ndarray:
    """All rows on rank 0, in the order of their keys; none on other ranks. Collective."""
    pieces = space.comm.gather((space.keys, block))
    if pieces is None:
        return block[:0]
    keys, rows = map(np.concatenate, zip(*pieces, strict=True))
    return rows[np.argsort(keys)]


def scatter_rows(space: Space, keys: Any, rows: Any, refusal: str) -> Block:
    """The inverse of `gather_rows`, for rank 0's sorted `keys` and their `rows`. Collective.

    If the keys are not those of the space, `refusal` is the error's message.
    """
    wanted, pieces = space.comm.gather(space.keys), None
    with together(space.comm, "Restoring rows"):
        if wanted is not None:
            order = np.argsort(joined := np.concatenate(wanted))
            if not np.array_equal(joined[order], keys):
                raise InputError(refusal)
            placed = np.empty_like(rows)
            placed[order] = rows
            pieces = np.split(placed, space.starts[1:-1])
    return space.comm.scatter(pieces)
