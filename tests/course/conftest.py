import itertools

import pytest
from course import attempts, classes

from minfer.cli import main
from minfer.course.running import confinement, grading


@pytest.fixture
def minfer(capsys):
    """Runs the command, and gives its status and all that it printed."""

    def run(*arguments):
        status = main(list(map(str, arguments)))
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run


@pytest.fixture
def graded(monkeypatch):
    """Notebooks are graded in this process, which is quick. Gives a list of those that ran."""
    ran, real = [], grading.grade_all

    def in_process(jobs, options, workers):
        for place, (name, found) in enumerate(jobs):
            if found and found.started and not found.error:
                ran.append(found)
                code = "\n".join(x for x in found.code if not x.startswith("minfer.check"))
                yield place, attempts.grade(name, code, seed=options.seed)
            else:
                yield place, dict(real([(name, found)], options, 1))[0]

    monkeypatch.setattr(grading, "grade_all", in_process)
    monkeypatch.setattr(confinement, "unavailable", lambda: None)
    return ran


@pytest.fixture
def grade_class(minfer, tmp_path):
    """Grades a download of these files, or of this zip, into tmp_path/out. Gives the output."""
    numbers = itertools.count()

    def run(files, *arguments, name="download", out="out", status=0):
        place = tmp_path / f"in-{next(numbers)}"
        if isinstance(files, bytes):
            download = classes.write(place, {f"{name}.zip": files}) / f"{name}.zip"
        else:
            download = classes.write(place / name, files)
        unconfined = ["--unconfined"] * bool(confinement.unavailable())
        result = minfer(
            "grade", "--class", download, "--out", tmp_path / out, *unconfined, *arguments
        )
        assert result[0] == status, result[1]
        return result[1]

    return run
