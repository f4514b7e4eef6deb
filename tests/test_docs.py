"""The manual's code runs, and its gallery and API reference leave nothing out."""

import inspect
import pkgutil
import re
import typing

import matplotlib.pyplot as plt
import pytest
from support import ROOT

import feinv
from feinv.cli import schema

DOCS = ROOT / "docs"
BLOCK = re.compile(r"^(?:<!-- data: (\S+) -->\n+)?```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [page for page in sorted(DOCS.glob("*.md")) if "```python" in page.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch, request):
    """A block after `<!-- data: FOLDER -->` finds that folder's measured files beside it."""
    monkeypatch.chdir(tmp_path)
    request.addfinalizer(lambda: plt.close("all"))
    (tmp_path / "meshes").symlink_to(ROOT / "meshes")
    text, namespace = page.read_text(), {"__name__": "__main__"}
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```python"), "a block is indented, or not closed"
    for block in blocks:
        folder, code = block.groups()
        if folder:
            for file in (request.getfixturevalue("measured") / folder).iterdir():
                (tmp_path / file.name).symlink_to(file)
        padding = "\n" * text.count(
            "\n", 0, block.start(2)
        )  # tracebacks then cite the page's lines
        exec(compile(padding + code, str(page), "exec"), namespace)


def test_the_api_reference_has_every_public_name_and_result():
    paths = re.findall(r"^::: (\S+)", (DOCS / "api.md").read_text(), re.MULTILINE)
    listed = {pkgutil.resolve_name(path) for path in paths}
    public = {getattr(feinv, name) for name in feinv.__all__}
    assert {item.__name__ for item in (public | results_of(public | listed)) - listed} == set()
    assert [item.__name__ for item in listed if not item.__doc__] == []


def results_of(items):
    """feinv's classes that these functions return, or the public methods of these classes."""
    members = [
        member
        for item in filter(inspect.isclass, items)
        if item.__name__ not in feinv.__all__
        for name, member in vars(item).items()
        if not name.startswith("_")
    ]
    functions = filter(inspect.isfunction, [*items, *members])
    returned = filter(inspect.isclass, (typing.get_type_hints(f).get("return") for f in functions))
    return {kind for kind in returned if kind.__module__.startswith("feinv.")}


def test_the_problem_file_reference_has_every_key():
    code = " ".join(re.findall(r"(?<!`)`([^`\n]+)`", (DOCS / "command-line.md").read_text()))
    tables = [item for item in vars(schema).values() if hasattr(item, "model_fields")]
    keys = {field.alias or key for table in tables for key, field in table.model_fields.items()}
    assert keys and keys - set(re.findall(r"\w+", code)) == set()


def test_the_gallery_shows_every_demo():
    text = (DOCS / "gallery.md").read_text()
    demos = {demo.stem for demo in (ROOT / "demos").glob("*.py")} - {"common"}
    pictures = list((DOCS / "images" / "gallery").iterdir())
    assert set(re.findall(r"demos/(\w+)\.py", text)) == demos
    assert set(re.findall(r"images/gallery/(\w+)\.", text)) == demos
    assert {picture.stem for picture in pictures} == demos
    assert max(picture.stat().st_size for picture in pictures) < 60_000
