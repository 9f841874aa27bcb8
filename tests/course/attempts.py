"""Makes attempts at the exercises, as functions or as saved notebooks."""

import hashlib
import linecache
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from minfer.course import catalogue, notebook, paths, stubs
from minfer.course.judge import checking

NAMES = [exercise.name for exercise in catalogue.EXERCISES]


class Wrong(NamedTuple):
    """The answer with some text replaced, and a mistake that the grader has to name."""

    exercise: str
    story: str
    kind: str
    edits: tuple[str, ...]  # old, new, old, new, ...

    @property
    def code(self):
        return edited(answer(self.exercise), *self.edits)


def wrong(exercise, story, kind, *edits):
    return Wrong(catalogue.find(exercise).name, story, kind, edits)


def _definitions(saved):
    cells = [cell for cell in saved["cells"] if cell["cell_type"] == "code"]
    return "\n\n".join(notebook.source(c) for c in cells if c["id"] not in ("demo", "check")) + "\n"


def answer(name):
    return _definitions(notebook.read(paths.solution(catalogue.find(name).name)))


def stub(name):
    return _definitions(stubs.pristine(catalogue.find(name).name))


def other_answer(name):
    """A right answer that is written in another way than the solution."""
    path = Path(__file__).with_name("other_answers") / f"{catalogue.find(name).short_name}.py"
    return path.read_text(encoding="utf-8")


def edited(code, *edits):
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in code, f"the answer no longer has {old!r}"
        code = code.replace(old, new)
    return code


def define(code):
    """Run `code` the way a notebook cell is run, with its source kept."""
    file = f"<cell {hashlib.sha256(code.encode()).hexdigest()[:8]}>"
    linecache.cache[file] = len(code), None, code.splitlines(keepends=True), file
    namespace = {"__name__": "attempt"}
    exec(compile(code, file, "exec"), namespace)
    return namespace


def functions(name, code):
    namespace = define(code)
    return [namespace[function] for function in catalogue.find(name).functions]


def grade(name, code, **options):
    return checking.grade(catalogue.find(name), functions(name, code), **options)


def grade_until_named(name, code):
    """The verdict of the first case that names a mistake: no later one could come before it."""
    exercise, mine = catalogue.find(name), functions(name, code)
    for case in exercise.cases:
        verdict = checking.grade(replace(exercise, cases=[case]), mine)
        if set(kinds(verdict)) - {"wrong-values"}:
            return verdict
    return checking.grade(exercise, mine)


def kinds(verdict):
    return [found.kind for found in verdict.mistakes]


def code_cell(text):
    return notebook.with_source({"cell_type": "code", "metadata": {}}, text)


def as_notebook(name, *cells):
    """The exercise's notebook, with these cells in place of those that are to be worked on."""
    saved = stubs.pristine(catalogue.find(name).name)
    kept = [cell for cell in saved["cells"] if not cell["id"].startswith(("work", "demo"))]
    return {**saved, "cells": [*kept[:-1], *map(code_cell, cells), kept[-1]]}


def save(folder, name, *cells, file=None):
    """Save an attempt, or the stub if there are no cells."""
    name = catalogue.find(name).name
    path = Path(folder, file or f"{name}.ipynb")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        notebook.to_bytes(as_notebook(name, *cells) if cells else stubs.pristine(name))
    )
    return path


PLAIN_KERNEL = """

@cuda.jit
def plain(A, B, C):
    col, row = cuda.grid(2)
    if row < C.shape[0] and col < C.shape[1]:
        total = float32(0)
        for k in range(A.shape[1]):
            total += float32(A[row, k]) * float32(B[k, col])
        C[row, col] = total
"""
