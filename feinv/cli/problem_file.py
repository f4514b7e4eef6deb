"""Reads a problem file and the overrides of the command line into checked settings."""

import hashlib
import json
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pydantic
from mpi4py import MPI

from feinv.cli import schema
from feinv.core import checks
from feinv.core.errors import InputError
from feinv.core.parallel import together
from feinv.io.text_tables import read_characters


@dataclass(frozen=True)
class ProblemFile:
    """Settings, and a `digest` of them and their files that tells one problem from another."""

    path: Path
    settings: schema.Settings
    digest: str


def read_problem(path: Path, overrides: Sequence[str] = ()) -> ProblemFile:
    """Each override is ``section.key=value``, with a TOML value or bare text. Collective."""
    with together(MPI.COMM_WORLD, f"Reading {path}"):
        if not path.is_file():
            raise InputError(f"There is no problem file {path}.")
        try:
            given = tomllib.loads(read_characters(path))
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{path} is not valid TOML: {error}.") from None
        for override in overrides:
            _override(given, override)
        files: list[Path] = []
        settings = _validate(path, given, files)
        digest = _digest(settings, files) if MPI.COMM_WORLD.rank == 0 else ""
    return ProblemFile(path, settings, MPI.COMM_WORLD.bcast(digest))


def _override(given: dict[str, Any], override: str) -> None:
    name, equals, text = override.partition("=")
    *sections, key = name.strip().split(".")
    for section in sections:
        given = given.setdefault(section, {}) if isinstance(given, dict) else given
    if not (equals and key and isinstance(given, dict)):
        raise InputError(f"--set takes section.key=value, as in prior.std=2; got {override!r}.")
    try:
        given[key] = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        given[key] = text
    if not text:
        del given[key]


def _validate(path: Path, given: dict[str, Any], files: list[Path]) -> schema.Settings:
    model = given.get("model")
    kind = model.get("kind") if isinstance(model, dict) else None
    # Without a kind, the schema of any will name the misspelt key.
    parts = schema.KINDS["fredholm"]
    if kind is not None:
        kind = given["model"]["kind"] = checks.one_of(f"{path}: model.kind", kind, schema.KINDS)
        parts = schema.KINDS[kind]
    elif isinstance(model, dict):
        raise InputError(f"{path}: model.kind is missing; give one of {', '.join(schema.KINDS)}.")
    try:
        context = {"folder": path.parent, "files": files}
        generic: Any = schema.Settings
        return generic[parts].model_validate(given, context=context)
    except pydantic.ValidationError as error:
        faults = [_describe(fault, given) for fault in error.errors()]
        raise InputError(f"{path}: " + "\n  also ".join(faults)) from None


def _describe(fault: Mapping[str, Any], given: Any) -> str:
    keys = []
    for key in fault["loc"]:  # which also holds the names of the schema's own types
        if isinstance(given, list) or (isinstance(given, dict) and key in given):
            keys.append(str(key))
            given = given[key]
    match fault["type"]:
        case "missing":
            return f"{'.'.join([*keys, fault['loc'][-1]])} is missing."
        case "value_error":
            text = str(fault["ctx"]["error"])
        case "union_tag_invalid" | "union_tag_not_found":
            text = f"kind must be one of {', '.join(schema.PRIORS)}"
        case "model_type" | "model_attributes_type":
            text = f"expected a section of keys; got {given!r}"
        case _:
            text = f"{fault['msg'].replace('Input should be', 'expected')}; got {given!r}"
    return f"{'.'.join(keys)}{': ' if keys else ''}{text}{'' if text.endswith('?') else '.'}"


def _digest(settings: schema.Settings, files: Sequence[Path]) -> str:
    """Files count by their contents, so that a job can move; limits may change on resuming."""
    free: Any = {"title": True, "solve": {"max_iterations", "checkpoint_seconds"}}
    tree = settings.model_dump(exclude=free, exclude_defaults=True)
    digest = hashlib.sha256(json.dumps(tree, sort_keys=True, default=lambda _: "file").encode())
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
