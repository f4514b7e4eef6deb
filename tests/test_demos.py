import json
import re
import runpy
import sys

import matplotlib.pyplot as plt
import pytest
from support import ROOT, launch

DEMOS = sorted(path for path in (ROOT / "demos").glob("*.py") if path.stem != "common")


@pytest.mark.parametrize("demo", DEMOS, ids=lambda path: path.stem)
def test_a_demo_writes_its_picture_and_summary(demo, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(demo), "--quick", "--out", str(tmp_path)])
    monkeypatch.syspath_prepend(demo.parent)
    monkeypatch.delitem(sys.modules, "common", raising=False)
    runpy.run_path(str(demo), run_name="__main__")
    plt.close("all")
    assert (tmp_path / f"{demo.stem}.png").stat().st_size > 10_000
    assert json.loads((tmp_path / "summary.json").read_text())


def test_the_first_demo_runs_twice_and_gives_the_same_numbers_on_two_ranks(tmp_path):
    summaries = []
    for ranks in 1, 2:
        result = launch(ranks, "demos/backward_heat.py", "--quick", "--out", tmp_path)
        assert result.returncode == 0, result.stderr
        summaries.append(json.loads((tmp_path / "summary.json").read_text()))
    assert summaries[1] == pytest.approx(summaries[0], rel=1e-4)
    assert summaries[0]["map_rms_error"] < summaries[0]["mean_rms_error"] < 0.05


def test_the_example_in_the_readme_runs(tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    result = launch(2, "-c", example, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "out" / "heat").is_dir()
