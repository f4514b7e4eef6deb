"""The command line gives what the same problem gives in Python, and says what is wrong."""

import json
import re
import subprocess
import sys
import tomllib

import numpy as np
import pytest
from dolfinx import fem, mesh
from support import P1, ROOT, WORLD, launch, nodal

import feinv
from feinv.cli import environment, schema
from feinv.cli.main import main


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs a command in a new folder; with `fails`, one whose only message must match that."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")

    def run(command, *overrides, fails=None):
        monkeypatch.setattr(
            sys, "argv", ["feinv", *command.split(), *(f"--set={o}" for o in overrides)]
        )
        status, said = main(), capsys.readouterr()
        assert status == bool(fails), said.err
        assert not fails or re.fullmatch(f"feinv: error: .*{fails}.*\n", said.err, re.S), said.err
        return said.out

    return run


RUN = "run job/problem.toml --out result"


def assert_same(a, b, tolerance=1e-8):
    a, b = nodal(a)[1], nodal(b)[1]
    assert np.abs(a - b).max() <= tolerance * np.abs(b).max()


@pytest.mark.parametrize(
    ("kind", "name", "points", "truth", "tolerance"),
    [
        ("fredholm", "mean", [0.1, 0.35, 0.65], [0, 1, 0.6], 0.06),
        ("volterra", "mean", [0.25, 0.5], [0.75, 1], 0.06),
        ("ct", "mean", [[-0.3, 0.2], [0.3, -0.3], [0.2, 0.4]], [0, 1.7, 1], 0.2),
        ("eit", "transformed", [[0.35, 0.2], [-0.4, -0.3]], [0.3, 1], 0.12),
    ],
)
def test_each_sample_recovers_its_truth(cli, tmp_path, kind, name, points, truth, tolerance):
    cli(f"init {kind} job")
    cli(RUN, *(["solve.std=false", "model.kind=CT"] if kind == "ct" else []))
    found = feinv.evaluate(feinv.load("result")[name], points)
    np.testing.assert_allclose(found, truth, atol=tolerance)
    page = (tmp_path / "result/report.html").read_text()
    assert page.count('src="data:image/png') == (4 if kind == "fredholm" else 3)


def test_heat_from_an_untidy_table_agrees_with_python(cli, tmp_path):
    cli("init heat job")
    rows = np.loadtxt("job/readings.csv", delimiter=",", skiprows=1)
    V = fem.functionspace(feinv.read_mesh("job/plate.msh").mesh, P1)
    forward = feinv.PointValues(V, rows[:36, 1:3]) @ feinv.Heat(V, [0.1, 0.2, 0.4], 0.05)
    noise = np.where(np.arange(108) == 40, 1e6, 0.01)  # as good as missing
    post = feinv.posterior(feinv.Problem(forward, rows[:, 3], noise, feinv.MaternField(V, 1, 0.3)))

    rows[40, 3] = np.nan
    lines = [";".join(map(str, row)) for row in np.random.default_rng(0).permutation(rows)]
    text = "\n".join(["Run 1", "Time (s);X;Y;Temperature", *lines]).replace(".", ",")
    (tmp_path / "job/readings.csv").write_text(text.replace("nan", ""))
    assert "107 data, 1 missing" in cli("check job/problem.toml")
    cli(RUN, "prior.length=0.3", "model.diffusivity={plate=0.05}", "title=<b>A & B</b>")
    assert_same(feinv.load("result")["mean"], post.mean, 1e-5)
    assert_same(feinv.load("result")["std"], post.std(), 1e-3)
    summary = json.loads((tmp_path / "result/summary.json").read_text())
    assert (summary["data"]["missing"], summary["seed"]) == (1, 1)
    assert summary["settings"]["prior"]["length"] == 0.3
    page = (tmp_path / "result/report.html").read_text()
    assert "<b>" not in page and "&lt;b&gt;A &amp; B" in page


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("prior.lenght=1", "prior: unknown key 'lenght'. Did you mean 'length'"),
        ("solver.alpha=1", "Did you mean 'solve'"),
        ("model.kind=volterr", "Did you mean 'volterra'"),
        ("prior.kind=smooth", "kind must be one of matern"),
        ("prior.std=", "prior.std is missing"),
        ("prior.std=-1", "std must be positive"),
        ("prior.std=[1]", "prior.std: expected a number, a formula"),
        ("prior.std={a=1}", "only in a mesh from mesh.file"),
        ("data.noise=0", "data.noise: expected a positive number"),
        ("data.file=other.csv", "no file job/other.csv"),
        ("data.values=sginal", "Did you mean 'signal'"),
        ("model.kernel=exp(x)", "model.kernel: the formula has no name 'x'"),
        ("mesh.cells=1_000_000_000_000", "1,000,000,000,000 cells would need about 1,000,000.0 GB"),
        ("mesh.scale=2", "scale does not go with box"),
        ("solve.lower=0", "need method"),
        ("unknown.transform=log(u)", r"\[unknown\]: .*-inf"),
        ("version=2", "version: expected 1"),
        ("title.x=1", "--set takes"),
    ],
)
def test_a_mistake_gives_one_message(cli, override, message):
    cli("init volterra job")
    cli("check job/problem.toml", override, fails=message)


def test_nothing_is_overwritten_unasked(cli, tmp_path):
    cli("init volterra job")
    cli("init volterra job", fails="problem.toml exists")
    cli("run job/problem.toml --out job/readings.csv/result", fails="Cannot write to the folder")
    small = "mesh.cells=20", "solve.method=map"
    cli(f"{RUN} --resume", *small)
    before = (tmp_path / "result/fields.npz").read_bytes()
    cli(RUN, *small, fails="--overwrite")
    assert "finished already" in cli(f"{RUN} --resume", *small)
    cli(f"{RUN} --resume", *small, "prior.std=2", fails="another problem")
    with (tmp_path / "job/readings.csv").open("a") as file:
        file.write("0.51,1.1\n")
    cli(f"{RUN} --resume", *small, fails="another problem")
    assert (tmp_path / "result/fields.npz").read_bytes() == before
    cli(f"{RUN} --overwrite", *small)
    assert (tmp_path / "result/fields.npz").read_bytes() != before


def test_a_search_that_stops_short_can_go_on(cli, caplog):
    cli("init volterra job")
    settings = "mesh.cells=20", "solve.method=map", "unknown.transform=exp(u)"
    cli(RUN, *settings, "solve.max_iterations=2", fails="not converged.*--resume")
    cli(f"{RUN} --resume", *settings)
    assert "resuming" in caplog.text
    cli("run job/problem.toml --out unbroken", *settings)
    assert_same(feinv.load("result")["map"], feinv.load("unbroken")["map"], 1e-4)


def test_help_needs_no_dolfinx():
    command = [sys.executable, "-X", "importtime", "-m", "feinv", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT)
    assert "check" in result.stdout and not re.search("dolfinx|petsc|numpy", result.stderr)


def test_a_mistake_on_two_ranks_is_told_once(cli, tmp_path):
    cli("init volterra job")
    result = launch(
        2, "-m", "feinv", *RUN.split(), "--set=data.noise=-1", cwd=tmp_path, PYTHONPATH=str(ROOT)
    )
    assert result.returncode == 1 and re.fullmatch("feinv: error: .*noise.*\n", result.stderr)


def test_info_finds_a_foreign_launcher_and_too_many_threads(cli, monkeypatch):
    assert re.search(r"dolfinx +0\.11", cli("info"))
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "4")
    monkeypatch.setenv("OMP_NUM_THREADS", "9999")
    assert re.search("another MPI.*Too many threads", " ".join(environment.faults()))
    cli(RUN, fails="another MPI")


def test_the_manual_has_every_key():
    manual, sections = (ROOT / "docs/command-line.md").read_text(), schema.Section.__subclasses__()
    while sections:
        sections += (section := sections.pop()).__subclasses__()
        assert not [
            key for key in section.model_fields if not re.search(rf"[`\[{{ ]{key}\b", manual)
        ]


def from_the_manual(cli, tmp_path, title, folder):
    """Runs the manual's problem file with this title on the data in a folder."""
    blocks = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/command-line.md").read_text(), re.S)
    (text,) = [block for block in blocks if title in tomllib.loads(block).get("title", "")]
    (tmp_path / "job").mkdir()
    (tmp_path / "job/problem.toml").write_text(text)
    for file in folder.iterdir():
        (tmp_path / "job" / file.name).symlink_to(file)
    return lambda *overrides: (cli(RUN, *overrides), feinv.load("result"))[1]


def test_nmr_agrees_with_python_and_the_instrument(cli, tmp_path, measured):
    found = from_the_manual(cli, tmp_path, "Sandstone", measured / "nmr")()["map"]
    time, _, real, imaginary = np.loadtxt(measured / "nmr/CPMG_bunter.txt", skiprows=168).T
    echoes = real + 1j * imaginary
    signal = (echoes / np.exp(1j * np.angle(echoes @ np.abs(echoes)))).real
    V = fem.functionspace(mesh.create_interval(WORLD, 100, [-2, 4]), P1)
    forward = feinv.Fredholm(V, lambda t, s: np.exp(-t / 10**s), time)
    problem = feinv.Problem(forward, signal, 89, feinv.MaternField(V, 20000, 1.0))
    assert_same(found, feinv.map_estimate(problem, bounds=(0, None)).value, 1e-6)
    x, f = nodal(found)
    log_mean = 10 ** (np.trapezoid(x[:, 0] * f) / np.trapezoid(f))
    assert log_mean == pytest.approx(12.777, rel=0.03)


def test_htc2022_agrees_with_python(cli, tmp_path, measured):
    run = from_the_manual(cli, tmp_path, "Acrylic", measured / "htc2022")
    found = run("mesh.cells=24", "data.bin_views=20", "data.bin_detectors=14")["map"]
    scan = feinv.read_scan(measured / "htc2022/htc2022_ta_full.mat").without_air(12).binned(20, 14)
    square = mesh.create_rectangle(
        WORLD, [[-38, -38], [38, 38]], [24, 24], mesh.CellType.quadrilateral
    )
    V = fem.functionspace(square, P1)
    forward, prior = feinv.Radon(V, scan.starts, scan.ends), feinv.MaternField(V, 0.02, 10)
    best = feinv.map_estimate(feinv.Problem(forward, scan.sinogram, 0.02, prior), (0, None))
    assert_same(found, best.value, 1e-5)


def test_ktc2023_agrees_with_python(cli, tmp_path, measured):
    run = from_the_manual(cli, tmp_path, "Kuopio", measured / "ktc2023")
    found = run("mesh.tank.cell_size=0.2")["map"]
    frames = [feinv.read_eit(measured / "ktc2023" / name) for name in ("data1.mat", "ref.mat")]
    tank = frames[0].tank(cell_size=0.2)
    V = fem.functionspace(tank.mesh, P1)
    eit = feinv.eit_difference(V, tank, *frames)
    forward = eit.forward @ feinv.Pointwise(V, lambda u: eit.forward.background * np.exp(u))
    problem = feinv.Problem(forward, eit.data, eit.noise, feinv.MaternField(V, 0.5, 0.8))
    assert_same(found, feinv.map_estimate(problem, tolerance=1e-3).value, 1e-5)
