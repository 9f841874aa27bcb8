"""Runs every chapter. Of the book's tools this needs only nbclient, so it runs on a bare GPU."""

import json
import re

import nbformat
import pytest
import running

import minfer
from minfer.backend.detect import on_gpu

NOTEBOOKS = sorted((running.ROOT / "notebooks").glob("??/[0-9][0-9]_*.ipynb"))
CHAPTERS = [f"{path.parent.name}/{path.stem}" for path in NOTEBOOKS if "." not in path.stem]

# Products, and names of kernels, functions, variables and weights that the prose doesn't quote.
NAMES = {"Python", "Tensor", "Core", "minfer", *minfer.STAGES, "attention", "plain", "swizzled"}
NAMES |= {"row", "col", "turn", "down", "output"}
TERMS = {"lane", "bank", "wavefront", "swizzle", "halo", "box", "logit", "shuffle", "softmax"}
TERMS |= {"Stream"}  # of Stream-K, which the glossary keeps


def english_labels(notebook):
    """Labels with a plain English word that is no name of code, and no term that Chinese keeps."""
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    names = " ".join(re.findall(r"`[^`\n]+`", prose) + re.findall(r"(\w+)(?:, \w+)* = ", code))
    known = NAMES | TERMS | set(re.findall(r"\w+", names))
    word = r"(?a)(?<![\w.\\（])[A-Za-z][a-z]{2,}(?![\w\[(.])"
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    labels = {label for output in outputs for label in output.get("metadata", {}).get("labels", ())}
    assert labels
    return sorted(label for label in labels if set(re.findall(word, label)) - known)


def notebook_of(*sources):
    return nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(each) for each in sources])


@pytest.mark.parametrize("name", CHAPTERS)
def test_the_chapter_runs_and_draws(name, tmp_path):
    notebook = nbformat.read(running.ROOT / "notebooks" / f"{name}.ipynb", as_version=4)
    # Without a GPU the site's build shares these runs. With one, every run is measured anew.
    ran = running.executed(notebook, name, cache=tmp_path if on_gpu() else running.CACHE)
    shown = [out.get("data", {}) for cell in ran.cells for out in cell.get("outputs", ())]
    assert sum("image/png" in data for data in shown) >= 2
    if name.startswith("zh/"):
        assert english_labels(ran) == []
    if name == "en/01_first_gemm":
        assert ("Measured here" if on_gpu() else "Recorded on") in json.dumps(shown)


def test_an_error_stops_the_run_and_is_not_kept(tmp_path):
    notebook = notebook_of("1 / 0")
    notebook.cells[0].metadata.tags = ["skip-execution"]  # a reader's Run All would not skip it
    with pytest.raises(running.ChapterError, match=r"(?s)en/broken failed.*ZeroDivisionError"):
        running.executed(notebook, "en/broken", cache=tmp_path)
    assert not list(tmp_path.rglob("*.json"))


def test_warnings_and_bare_objects_are_refused(tmp_path):
    notebook = notebook_of(
        "from minfer.plots.style import figure\nfig = figure(1, 1)\nfig.text(0, 0, '龘')\nfig",
        "print(repr(fig))",
        "object()",
    )
    with pytest.raises(running.ChapterError) as refusal:
        running.executed(notebook, "zh/untidy", cache=tmp_path)
    for complaint in "wrote to stderr", "Glyph", "bare <Figure", "bare <object":
        assert complaint in str(refusal.value)


def test_outputs_are_kept_until_the_code_or_the_package_changes(tmp_path, monkeypatch):
    runs = []

    def run(notebook, name):
        runs.append(name)
        return [[{"output_type": "stream", "name": "stdout", "text": str(len(runs))}]]

    def output(notebook, **options):
        ran = running.executed(notebook, "en/toy", cache=tmp_path, **options)
        return ran.cells[0].outputs[0].text

    monkeypatch.setattr(running, "_run", run)
    notebook = notebook_of("x = 1")
    assert output(notebook) == "1"
    notebook.cells.append(nbformat.v4.new_markdown_cell("New prose."))
    assert output(notebook) == "1"
    notebook.cells[0].source = "x = 2"
    assert output(notebook) == "2"
    monkeypatch.setattr(running, "surroundings", lambda: "another package")
    assert output(notebook, any_package=True) == "2"
    assert output(notebook) == "3"


def test_a_change_to_any_file_of_the_package_is_noticed(tmp_path):
    (tmp_path / "record.json").write_text("1")
    before = running.surroundings.__wrapped__(tmp_path)
    assert running.surroundings.__wrapped__(tmp_path) == before
    (tmp_path / "record.json").write_text("2")
    assert running.surroundings.__wrapped__(tmp_path) != before
