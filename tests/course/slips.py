"""Makes one-token slips in answers, and measures how often the trace names the edited line.

python tests/course/slips.py [--other | --tensor] [--seed 1] [--each 20] [NAME ...]
"""

import argparse
import ast
import io
import itertools
import random
import re
import sys
import textwrap
import time
import tokenize
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from course import attempts, gemm_designs

from minfer.course import catalogue, ladders
from minfer.course.judge import checking, trial
from minfer.course.judge.tracing import deep_weights, explain, ranking, tensor_weights, weights
from minfer.course.judge.wrong_cells import CAUSE
from minfer.course.specs import my_gemm, my_hgemm
from minfer.sim.context import Context

# The exercises in which a kernel computes an array, and for each a few small cases of every
# function. Whole grading would take twenty times as long.
_PRODUCT = ("ragged", "negative", "random_1")
_VECTOR = ("negative", "ragged_1027")
_MATRIX = ("negative", "ragged")
HUNT = "13_hanging_pipeline"
DEEP = "17_tiled_attention"  # it has factors of its own
CASES = {
    "00_saxpy": _VECTOR,
    "00_vector_add": _VECTOR,
    "01_naive_gemm": _PRODUCT,
    "02_coalesced_gemm": _PRODUCT,
    "02_constant_squares": _PRODUCT,
    "03_barriers_and_edges": _PRODUCT,
    "03_convolution": ("negative", "filter_3x3"),
    "03_stencil": _VECTOR,
    "03_tiled_matmul": _PRODUCT,
    "04_thread_tile_1d": _PRODUCT,
    "05_thread_tile_2d": _PRODUCT,
    "06_transpose": _MATRIX,
    "06_wide_loads": _PRODUCT,
    "07_warp_tile": _PRODUCT,
    "08_double_buffer": _PRODUCT,
    "09_histogram": ("extremes", "typical"),
    "09_reduction": _VECTOR,
    "09_split_k": _PRODUCT,
    "11_bias_relu": _PRODUCT,
    "11_kmeans": ("assign_negative", "assign_ties", "update_negative", "update_skewed"),
    "12_mma_tile": _PRODUCT,
    HUNT: ("ragged",),
    "13_swizzle": ("ragged",),
    "14_quantized_gemm": ("scales_zeros", "scales_negative", "quantize_outliers", *_MATRIX),
    "15_mlp": ("negative", "one_layer", "smaller_batch"),
    "16_decode_gemv": ("ragged",),
    "16_rmsnorm": ("ragged", "negative", "tiny"),
    "16_softmax": ("ragged", "negative"),
    "17_merge_splits": ("ragged_3",),
    DEEP: ("shares_6", "grouped", "last_queries", "rising"),
}
_GEMMS = "untiled()", "square(16)", "narrow(64, 64, 8, 4, 4)", "wide(128, 128, 8, 8, 8)"
_GROUPS = [
    ("+", "-", "*"),
    ("//", "%", "*"),
    ("/", "*"),
    ("<", "<=", ">"),
    (">=", ">", "<"),
    ("==", "!="),
    ("+=", "=", "-="),
    ("|=", "="),
    ("&", "|", "^"),
    ("<<", ">>"),
    ("and", "or"),
    ("min", "max"),
    ("x", "y"),
    ("threadIdx", "blockIdx"),
    ("shfl_xor_sync", "shfl_down_sync"),
]


class Slip(NamedTuple):
    line: int
    code: str

    @property
    def text(self):
        return self.code.splitlines()[self.line - 1].strip()


def _alternatives(code):
    """For the place of each name that is read: the others in its function, and the constants."""
    tree, found = ast.parse(code), {}
    stored = [x for node in tree.body if isinstance(node, ast.Assign) for x in ast.walk(node)]
    constants = {x.id for x in stored if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
    for node in tree.body:
        names = [x for x in ast.walk(node) if isinstance(x, ast.Name)]
        own = [(x.id, x.lineno) for x in names if isinstance(x.ctx, ast.Store)]
        own += [(x.arg, 0) for x in ast.walk(node) if isinstance(x, ast.arg)]
        arrays = {x.value.id for x in ast.walk(node) if _is_of_a_name(x)}
        for name in (x for x in names if isinstance(x.ctx, ast.Load)):
            known = constants | {each for each, line in own if line < name.lineno}
            if name.id in known:
                alike = {x for x in known if (x in arrays) == (name.id in arrays)}
                found[name.lineno, name.col_offset] = sorted(alike - {name.id})
    return found


def _is_of_a_name(node):
    return isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.value, ast.Name)


def slips(code, rng):
    """Without end: a token at random, and another in its place."""
    names, options, before = _alternatives(code), [], ""
    tree = ast.parse(code)
    specs = [x for x in tree.body if getattr(x, "name", "").startswith("spec")]
    for token in tokenize.generate_tokens(io.StringIO(code).readline):
        text, others = token.string, names.get(token.start, [])
        if text.isdigit():
            others = [str(x) for x in (int(text) - 1, int(text) + 1, 2 * int(text)) if x >= 0]
        elif not others and (before == "." or text not in "xy") and text != "=":
            others = next((group for group in _GROUPS if text in group), ())
        others, before = [x for x in others if x != text], text
        if others and not any(x.lineno <= token.start[0] <= x.end_lineno for x in specs):
            options.append((token, others))
    while True:
        token, others = rng.choice(options)
        lines, (line, start) = code.splitlines(keepends=True), token.start
        old = lines[line - 1]
        lines[line - 1] = old[:start] + rng.choice(others) + old[token.end[1] :]
        yield Slip(line, "".join(lines))


def wider_slips(code, rng):
    """For fitting, also what people do to two tokens: exchange two indices, or drop a term."""
    edits = []
    for number, line in enumerate(code.splitlines(), 1):
        text = line.partition("#")[0]
        for found in re.finditer(r" [-+] \w+(?=[],) ])(?! [*/%])|(?<=[(\[, ])\w+ \+ ", text):
            edits.append((number, text[: found.start()] + text[found.end() :]))
        names = list(re.finditer(r"(?<![\w.])[a-z]\w{0,3}(?=[],])", text))
        for a, b in itertools.pairwise(names):
            parts = text[: a.start()], b[0], text[a.end() : b.start()], a[0], text[b.end() :]
            edits.append((number, "".join(parts)))
    for slip in slips(code, rng):
        yield slip
        number, text = rng.choice(edits)
        lines = code.splitlines()
        yield Slip(number, "\n".join([*lines[: number - 1], text, *lines[number:], ""]))


def _at_most(launches):
    """A slip can make a loop in the host's code endless."""
    counter = itertools.count()

    def admit(launch):
        if next(counter) >= launches:
            raise RuntimeError("too many launches")
        return True

    return admit


def _small_cases(name):
    exercise = catalogue.find(name)
    if exercise.levels:
        return my_gemm._RIGHT[1:3] if name == "my_gemm" else my_hgemm._RIGHT[:3]
    return [case for prefix in CASES[name] for case in exercise.cases_named(prefix)]


def failure_of(name, slip):
    """The failure that grading would trace, or None unless all that is wrong is values."""
    exercise = catalogue.find(name)
    try:
        functions = attempts.functions(name, slip.code)
    except Exception:
        return None
    with Context(steps=10**8, admit=_at_most(200)), trial.collecting() as failures:
        for case in _small_cases(name):
            (outcome,) = checking._outcomes(replace(exercise, cases=[case]), [case], functions, 0)
            if any(not x.cause.startswith(CAUSE) for x in outcome.mistakes):
                return None
            if failures and name == "my_hgemm":  # as its check does, whose cases take long
                break
    alike = [each for each in failures if each.mistake.kind == failures[0].mistake.kind]
    return next(iter(explain.smallest_first(alike)), None)


def sample(name, code, seed, make=slips, most=400):
    """Different slips that give wrong values and no finding on small cases, with their failures."""
    drawn = itertools.islice(make(code, random.Random(f"{seed} {name} {len(code)}")), most)
    for slip in dict.fromkeys(drawn):
        if failure := failure_of(name, slip):
            yield slip, failure


def is_named(slip, found):
    return found is not None and slip.line in [line.number for line in found.lines]


def checked(name, code, seed):
    """For each slip, whether the whole check names its line first thing, and in how long."""
    for slip, _ in sample(name, code, seed):
        start = time.process_time()
        with Context(compile_check=False, admit=_at_most(2000)):
            mistakes = attempts.grade(name, slip.code).mistakes
        if all(x.cause.startswith(CAUSE) for x in mistakes):  # no case has a finding
            yield is_named(slip, next(iter(mistakes), None)), time.process_time() - start


def answers():
    """Each exercise's name with its answer. The weights are fitted to slips in these."""
    yield from ((name, attempts.answer(name)) for name in CASES if name != HUNT)
    yield from (("my_gemm", ladders.answer(x)) for x in catalogue.find("my_gemm").levels[2:])


def tensor_answers():
    """The factors for tensor-core kernels are fitted to slips in these."""
    yield from (("my_hgemm", ladders.answer(x)) for x in catalogue.find("my_hgemm").levels)
    yield HUNT, attempts.answer(HUNT)


def other_designs():
    yield from ((name, attempts.other_answer(name)) for name in CASES if name != HUNT)
    text = Path(gemm_designs.__file__).read_text(encoding="utf-8")
    factories = {x.name: x for x in ast.parse(text).body if isinstance(x, ast.FunctionDef)}
    for design in _GEMMS:
        code = text
        for name in {x.partition("(")[0] for x in _GEMMS} - {design.partition("(")[0]}:
            code = code.replace(ast.get_source_segment(text, factories[name]), "")
        yield "my_gemm", f"{code}\nlaunch = {design}\n"


def fit(examples, are_factors=False):
    """The numbers for ranking.py that make the edited lines likeliest, by gradient ascent.

    An example is the edited line, and the evidence on each line by its number. Factors go on
    top of the others.
    """
    rows = [
        (place, number == line, *each)
        for place, (line, lines) in enumerate(examples)
        for number, each in lines.items()
        if line in lines
    ]
    example, is_edited, played, traits = zip(*rows, strict=True)
    roles = sorted({role for each in played for role in each})
    words = sorted({word for role in roles for word in role.split()})
    strengths = np.array([[each.get(role, 0) for role in roles] for each in played])
    has = np.array([[word in role.split() for word in words] for role in roles], float)
    has = np.hstack([has, np.eye(len(roles))])  # a role has a factor for each word, and its own
    base = np.array([ranking.weight(role, None) if are_factors else 1 for role in roles])
    example, traits = np.array(example), np.log(traits)
    numbers, mean, square = np.zeros((3, has.shape[1] + traits.shape[1]))
    # A mark is rare, and speaks against its line unless the examples show otherwise.
    usual = np.where(np.arange(traits.shape[1]) < len(ranking.POWERS), 0, 1)
    for step in range(1, 400):
        logs, powers = np.split(numbers, [has.shape[1]])
        weights = base * np.exp(has @ logs)
        sums = strengths @ weights
        scores = sums * np.exp(traits @ powers)
        error = is_edited - scores / np.bincount(example, scores)[example]
        slope = np.r_[
            error / sums @ strengths * weights @ has - logs / 2, error @ traits - powers + usual
        ]
        mean, square = 0.9 * mean + 0.1 * slope, 0.99 * square + 0.01 * slope**2
        numbers += 0.04 * mean / (np.sqrt(square / (1 - 0.99**step)) + 1e-6)
    pairs = zip(roles, weights / np.median(weights), strict=True)
    if are_factors:
        factors = zip([*words, *(f"({role})" for role in roles)], np.exp(logs), strict=True)
        pairs = ((name, x) for name, x in factors if not 0.9 < x < 1.1)
    rounded = {name: float(f"{x:.2g}") for name, x in pairs}
    return rounded, tuple(powers.round(1).tolist())


def write_weights(module, options, roles, powers):
    items = " ".join(f'"{role}": {x:g},'.replace(" ", "~") for role, x in roles.items())
    table = textwrap.indent(textwrap.fill(items, 96), "    ").replace("~", " ")
    plain, marks = powers[: len(weights.POWERS)], powers[len(weights.POWERS) :]
    more = f"POWERS += {marks}  # of the marks\n" if marks else ""
    kind = ": tuple[float, ...]" if marks else ""
    Path(module.__file__).write_text(
        f'"""The numbers of ranking.py. Written by `python tests/course/slips.py {options}`."""\n\n'
        f"POWERS{kind} = {plain}  # of the traits\n{more}"
        f"ROLES = {{\n{table}\n}}  # fmt: skip\n",
        encoding="utf-8",
    )


def example_of(slip, failure):
    found = ranking.evidence([cell.clues for cell in explain.examine(failure)])
    return slip.line, {line.number: each for line, each in found.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="only these exercises")
    parser.add_argument("--other", action="store_true", help="in other designs than the answers")
    parser.add_argument("--tensor", action="store_true", help=f"in my_hgemm and {HUNT}")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--each", type=int, default=10, help="slips for each answer")
    parser.add_argument("--fit", action="store_true", help="rewrite the weights in tracing/")
    options, results = parser.parse_args(), []
    sources = tensor_answers if options.tensor else other_designs if options.other else answers
    for name, code in sources():
        if options.names and name not in options.names:
            continue
        if options.fit and (name != DEEP or options.names):
            drawn = sample(name, code, options.seed, wider_slips, 10 * options.each + 40)
            results += [example_of(*x) for x in itertools.islice(drawn, options.each)]
        elif not options.fit:
            results += (own := [*itertools.islice(checked(name, code, options.seed), options.each)])
            print(_tally(name, own), flush=True)
    if not options.fit:
        print(_tally("all", results))
    elif options.tensor:
        write_weights(tensor_weights, "--tensor --fit", *fit(results, are_factors=True))
    elif options.names == [DEEP]:
        write_weights(deep_weights, f"--fit {DEEP}", *fit(results, are_factors=True))
    else:
        write_weights(weights, "--fit", *fit(results))


def _tally(name, results):
    hits, seconds = zip(*results, strict=True)
    share = f"{sum(hits)} of {len(hits)} ({np.mean(hits):.1%})"
    return f"{name:24} {share}, median {np.median(seconds):.1f} s, at most {max(seconds):.1f} s"


if __name__ == "__main__":
    main()
