"""Weighs the roles that the lines played in several wrong cells, and picks the lines to show.

A role is a few words, such as "wrong parting index": the line computed an index of the load at
which a wrong element first took the place of the right one. Only tensor-core kernels have words
that start with "+", and the marks of marks.py.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

from minfer.course.judge.tracing import deep_weights, host, tensor_weights
from minfer.course.judge.tracing.clues import Clues
from minfer.course.judge.tracing.marks import Mark
from minfer.course.judge.tracing.weights import POWERS, ROLES
from minfer.course.judge.verdict import Line

MOST_LINES = 4
_LEAST_SHARE = 0.01  # of the first line's score


class Evidence(NamedTuple):
    roles: dict[str, float]  # how strongly the line played each, on average
    traits: tuple[float, ...]


def evidence(cells: Sequence[Clues]) -> dict[Line, Evidence]:
    found = {}
    defects = [each for clues in cells for each in clues.defects]
    for line in dict.fromkeys(line for clues in cells for line in clues.roles):
        roles: dict[str, float] = defaultdict(float)
        for clues in cells:
            for role, strength in clues.roles.get(line, {}).items():
                roles[role] += strength / len(cells)
        here = [{x for x in each.cleared if Line(x.file, x.line) == line} for each in cells]
        traits: tuple[float, ...] = (
            1 + host.size_of(line),
            sum(bool(clues.roles.get(line)) for clues in cells) / len(cells),  # in how many cells
            math.exp(sum(map(bool, here)) / len(cells)),  # it did something right too
            # It is in a helper, which did something right when it was called from elsewhere.
            math.exp(
                sum(bool(x - y.sites.keys()) for x, y in zip(here, cells, strict=True)) / len(cells)
            ),
            (1 + sum(line in each for each in defects)) / (1 + len(defects)),  # and wrong terms
            1 + any(line in clues.direct for clues in cells),
            sum(roles.values()),  # many roles are not many times as telling as one
        )
        if factors_for(cells) is tensor_weights:
            shares = (sum((mark, line) in x.marks for x in cells) / len(cells) for mark in Mark)
            traits += tuple(math.exp(2 * math.sqrt(share)) for share in shares)
        found[line] = Evidence(roles, traits)
    return {line: each for line, each in found.items() if each.roles}


def factors_for(cells: Sequence[Clues]) -> ModuleType | None:
    """Deep formulas and tensor-core kernels have a factor more for each word, and for each role."""
    if any(clues.is_deep for clues in cells):
        return deep_weights
    return tensor_weights if any(clues.is_tensor for clues in cells) else None


def weight(role: str, more: ModuleType | None) -> float:
    plain = ROLES.get(" ".join(word for word in role.split() if word[0] != "+"), 1)
    factors = [more.ROLES.get(x, 1) for x in (*role.split(), f"({role})")] if more else []
    return float(plain * math.prod(factors))


def rank(cells: Sequence[Clues]) -> list[Line]:
    more = factors_for(cells)
    powers = more.POWERS if more else POWERS
    scores = {
        line: sum(weight(role, more) * strength for role, strength in roles.items())
        * math.prod(map(math.pow, traits, powers))
        for line, (roles, traits) in evidence(cells).items()
    }
    best = sorted(scores, key=lambda line: (-scores[line], line.number))
    likely = [line for line in best if scores[line] >= _LEAST_SHARE * scores[best[0]]]
    certain = cells[0].certain if all(each.certain for each in cells) else []
    return list(dict.fromkeys(certain + likely))[:MOST_LINES]
