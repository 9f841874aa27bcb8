"""Reads the learner's code around the kernels: the lines behind a launch, and the constants."""

import ast
import functools
import linecache
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType

import minfer
from minfer.course.judge.verdict import Line
from minfer.sim.debugger.recording import Recording

_PACKAGE = Path(minfer.__file__).parent
_JUDGE = _PACKAGE / "course"
_MOST_SLOTS = 8  # a constant up to here may count the stages of a pipeline


@functools.cache
def is_own(file: str) -> bool:
    return not (Path(file).is_relative_to(_PACKAGE) or "site-packages" in file)


def tree_of(file: str) -> ast.Module:
    return _parse("".join(linecache.getlines(file)))


@functools.lru_cache(maxsize=8)
def _parse(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError:  # a notebook's cell may have magics
        return ast.Module([], [])


def _names(node: ast.AST, context: type[ast.expr_context]) -> set[str]:
    return {x.id for x in ast.walk(node) if isinstance(x, ast.Name) and isinstance(x.ctx, context)}


def _has(node: ast.stmt | ast.expr, number: int) -> bool:
    return node.lineno <= number <= (node.end_lineno or node.lineno)


def launch_lines(recording: Recording) -> dict[Line, int]:
    """The lines that make a launch and work out its operands, each with its distance from it."""
    found: dict[Line, int] = {}
    for code, number in recording.callers:
        if Path(code.co_filename).is_relative_to(_JUDGE):
            break
        if is_own(code.co_filename) and number:
            nearest = int(bool(found))
            for line, depth in _feeding(tree_of(code.co_filename), number):
                found.setdefault(Line(code.co_filename, line), nearest + depth)
    return found


@functools.lru_cache(maxsize=32)
def _feeding(tree: ast.Module, number: int) -> list[tuple[int, int]]:
    functions = [x for x in tree.body if isinstance(x, ast.FunctionDef) and _has(x, number)]
    statements = [x for each in functions for x in ast.walk(each) if isinstance(x, ast.stmt)]
    simple = [x for x in statements if not hasattr(x, "body")]
    tests = [x.test for x in statements if isinstance(x, ast.If)]
    depths: dict[ast.AST, int] = {x: 0 for x in simple if _has(x, number)}
    depths |= {x: 0 for x in tests if _has(x, number)}
    makers = [(x, x) for x in simple] + [
        (x.target, x.iter) for x in statements if isinstance(x, ast.For)
    ]
    for node in (queue := list(depths)):
        read = _names(node, ast.Load)
        for target, source in makers:
            if source not in depths and read & _names(target, ast.Store):
                depths[source] = depths[node] + 1
                queue.append(source)
    return [
        (line, depth)
        for node, depth in depths.items()
        for line in {x.lineno for x in ast.walk(node) if isinstance(x, ast.Name)}
    ]


def conditions(code: CodeType) -> Iterator[Line]:
    """The lines of a function's `if` statements."""
    file, numbers = code.co_filename, {number for _, _, number in code.co_lines()}
    for node in ast.walk(tree_of(file)) if is_own(file) else ():
        if isinstance(node, ast.If) and node.lineno in numbers:
            yield Line(file, node.lineno)


def skipping_lines(function: object) -> Iterator[Line]:
    """The conditions in a host function, of which one kept it from launching."""
    code = getattr(function, "__code__", None)
    for test in conditions(code) if code else ():
        yield from (Line(test.file, line) for line, _ in _feeding(tree_of(test.file), test.number))


@functools.lru_cache(maxsize=8)
def _by_line(tree: ast.Module) -> dict[int, list[ast.AST]]:
    lines: dict[int, list[ast.AST]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.expr | ast.AugAssign):
            lines.setdefault(node.lineno, []).append(node)
    return lines


def size_of(line: Line) -> int:
    """How many names, numbers and operators the line has: each is a chance to go wrong."""
    nodes = _by_line(tree_of(line.file)).get(line.number, [])
    kinds = ast.Constant | ast.BinOp | ast.Compare | ast.BoolOp | ast.AugAssign | ast.Name
    return sum(
        isinstance(x, kinds) and not isinstance(getattr(x, "ctx", None), ast.Store) for x in nodes
    )


@functools.lru_cache(maxsize=512)
def _definitions(tree: ast.Module, number: int) -> list[tuple[int, bool]]:
    read = {x.id for x in _by_line(tree).get(number, []) if isinstance(x, ast.Name)}
    around = [x for x in tree.body if isinstance(x, ast.FunctionDef) and _has(x, number)]
    inner = [x for each in around for x in ast.walk(each) if getattr(x, "lineno", number) < number]
    return [
        (node.lineno, node in tree.body)
        for node in (*tree.body, *inner)
        if isinstance(node, ast.Assign) and node.lineno != number and read & _names(node, ast.Store)
    ]


def makers(line: Line) -> list[Line]:
    """The lines that assign the functions which this one calls, as `make_wgmma` does."""
    tree = tree_of(line.file)
    calls = (x for x in _by_line(tree).get(line.number, []) if isinstance(x, ast.Call))
    called = {x.func.id for x in calls if isinstance(x.func, ast.Name)}
    made = (x for x in tree.body if isinstance(x, ast.Assign) and called & _names(x, ast.Store))
    return [Line(line.file, x.lineno) for x in made]


def definitions(line: Line) -> list[tuple[Line, bool]]:
    """The lines that assign what this one reads, and whether each is outside any function."""
    found = _definitions(tree_of(line.file), line.number)
    return [(Line(line.file, number), is_outside) for number, is_outside in found]


def crossed(line: Line) -> Iterator[Line]:
    """The headers of the functions to which a line passes `k0` as `n0`, though they take a `k0`."""
    tree = tree_of(line.file)
    functions = {x.name: x for x in tree.body if isinstance(x, ast.FunctionDef)}
    for call in _by_line(tree).get(line.number, []):
        if isinstance(call, ast.Call) and (callee := functions.get(ast.unparse(call.func))):
            names = [x.arg for x in callee.args.args]
            pairs = zip(map(ast.unparse, call.args), names, strict=False)
            if any(given != name and given in names for given, name in pairs):
                yield Line(line.file, callee.lineno)


def is_uneven(line: Line) -> bool:
    """Whether it multiplies, divides or counts by an odd number, or sets a size such as 129.

    Masks, shifts and what is added to round up are odd in right code too.
    """
    tree, numbers = tree_of(line.file), []
    for node in _by_line(tree).get(line.number, []):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.FloorDiv | ast.Mod):
            numbers += _integers([node.left, node.right])
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("range", "unroll"):
            numbers += _integers(node.args)
    for node in tree.body:
        if isinstance(node, ast.Assign) and node.lineno == line.number:
            sizes = _integers(getattr(node.value, "elts", [node.value]))
            numbers += [x for x in sizes if x > _MOST_SLOTS]
    return any(x > 1 and x % 2 for x in numbers)


def _integers(nodes: Iterable[ast.expr]) -> list[int]:
    return [x.value for x in nodes if isinstance(x, ast.Constant) and isinstance(x.value, int)]
