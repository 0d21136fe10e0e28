import contextlib

import pytest

from sandgate.pipeline.evaluate import evaluate
from sandgate.pipeline.runs import Runs
from sandgate.store.database import Database
from small_projects import project_of


@pytest.fixture
def runs(tmp_path, lanes):
    with contextlib.closing(Database(tmp_path / "store.db")) as db:
        yield Runs(db, lanes)


@pytest.fixture
def submit(runs):
    def submit(files, *candidates, **options):
        project = project_of(files)
        return evaluate(project, "v0", project.base, candidates, runs, **options)

    return submit
