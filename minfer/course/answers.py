"""Takes a learner's functions out of their notebooks, to put them to work in this process."""

import contextlib
import io
import linecache
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import Mock, patch

from IPython.core.inputtransformer2 import TransformerManager

from minfer.course import catalogue, grading, inside, runner, submissions
from minfer.course.model import Function
from minfer.course.submissions import Submission
from minfer.course.verdict import Verdict, mistake
from minfer.language import tr


def _run_cells(submission: Submission) -> dict[str, Any]:
    """What the cells define. They run as the grader ran them, but with every magic ignored."""
    namespace: dict[str, Any] = {"__name__": "__main__", "get_ipython": Mock()}
    with (
        patch.object(sys, "path", [*sys.path, str(submission.path.resolve().parent)]),
        patch.object(sys, "dont_write_bytecode", True),
        patch.object(sys, "stdin", io.StringIO()),
        patch.dict(os.environ, MPLBACKEND="agg"),
        tempfile.TemporaryDirectory(prefix="minfer-") as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()),
        inside.without_experiments(),
    ):
        for number, code in enumerate(submission.code, 1):
            name = f"{submission.path}, code cell {number}"
            with contextlib.suppress(Exception, SystemExit):  # the grader let it pass, too
                text = TransformerManager().transform_cell(runner.untimed(code))
                linecache.cache[name] = len(text), None, text.splitlines(True), name
                exec(compile(text, name, "exec", dont_inherit=True), namespace)
    return namespace


def load(folder: Path, names: Sequence[str]) -> list[list[Function] | Verdict]:
    """For each exercise, its functions if they pass, and otherwise the verdict that says why not.

    Grading comes first, so a notebook that hangs or crashes does so in a process of its own.
    """
    found, _ = submissions.find(folder)
    jobs = [(name, found.get(name)) for name in names]
    verdicts = grading.grade_all(jobs, runner.Options(), grading.cores())
    return [_functions(found[v.exercise], v) if v.status == "passed" else v for v in verdicts]


def _functions(submission: Submission, verdict: Verdict) -> list[Function] | Verdict:
    namespace, wanted = _run_cells(submission), catalogue.find(verdict.exercise).functions
    if missing := [name for name in wanted if name not in namespace]:
        headline = tr(
            f"it passes, but outside Jupyter it does not define {missing[0]}",
            f"它通过了评分，但在 Jupyter 之外没有定义出 {missing[0]}",
        )
        advice = tr("Define it in a cell without magics.", "请在不含魔法命令的单元格里定义它。")
        return Verdict(verdict.exercise, obstacle=mistake("undefined", headline, advice))
    return [namespace[name] for name in wanted]
