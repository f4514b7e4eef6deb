"""Runs the tests marked ``ranks`` under mpiexec too, and finds the measured data."""

import os
import sys
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from mpi4py import MPI
from support import ROOT, launch

# Seeded, so that every rank draws the same examples.
settings.register_profile(
    "feinv",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=15,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("feinv")


def pytest_addoption(parser):
    parser.addoption("--only-serial", action="store_true", help="do not launch mpiexec for `ranks`")


class OnRanks(pytest.Item):
    """One launch of mpiexec, for all tests that are marked for this many ranks."""

    def __init__(self, *, count, tests, **keywords):
        super().__init__(**keywords)
        self.count, self.tests = count, tests

    def runtest(self):
        command = "-m", "pytest", "-xq", "-p", "no:cacheprovider"
        result = launch(self.count, *command, *self.tests, timeout=600)
        if result.returncode:
            pytest.fail(result.stdout + result.stderr, pytrace=False)

    def reportinfo(self):
        return self.path, 0, self.name


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(session, config, items):
    if MPI.COMM_WORLD.size > 1 or config.getoption("--only-serial"):
        return
    launches = {}
    for item in items:
        for marker in item.iter_markers("ranks"):
            for count in marker.args:
                launches.setdefault(count, []).append(str(ROOT / item.nodeid))
    for count, tests in sorted(launches.items()):
        name = f"on_{count}_ranks"
        items.append(OnRanks.from_parent(session, name=name, nodeid=name, count=count, tests=tests))


def pytest_runtest_logreport(report):
    """A failure on one rank would leave the others waiting."""
    if report.failed and MPI.COMM_WORLD.size > 1:
        print(
            f"rank {MPI.COMM_WORLD.rank}: {report.nodeid}\n{report.longreprtext}",
            file=sys.__stderr__,
        )
        sys.__stderr__.flush()
        time.sleep(0.3)
        MPI.COMM_WORLD.Abort(1)


@pytest.fixture
def shared_tmp(tmp_path):
    """A temporary folder that is the same on all ranks."""
    return MPI.COMM_WORLD.bcast(tmp_path)


@pytest.fixture
def measured():
    """The folder of measured data."""
    if not os.environ.get("FEINV_DATA"):
        pytest.skip("FEINV_DATA does not name the folder of measured data")
    return Path(os.environ["FEINV_DATA"]).resolve()
