"""Cases that are fitted to the kernels which a `launch` takes for a large product.

Fixed small cases miss what only those kernels do: a `launch` may send small products elsewhere,
and a tile order shows its slips only where there are more tiles than one band has.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from minfer.course.judge import device, trial
from minfer.course.judge.model import Function, Rng, Task
from minfer.course.judge.sampling import Shape
from minfer.course.judge.verdict import Outcome
from minfer.launch import Launch
from minfer.sim import lookalike
from minfer.sim.context import Context

_BAND, _SIDE = 16 * 128, 264  # rows in a band of 16 tiles; more than one tile along either axis
_DEPTHS = 8, 32, 64, 128, 256


def unless_slow(outcome: Outcome) -> Outcome:
    """These cases are larger than the rest, and a kernel is not wrong for taking long on them."""
    return Outcome() if [each.kind for each in outcome.mistakes] == ["too-much-work"] else outcome


def _outputs(large: list[Launch]) -> list[tuple[int, int]]:
    """In a grid with no more rows or columns than a cluster, a block works its tile out."""
    flat = [x for x in large if min(x.grid[:2]) <= max(x.cluster, 1)]
    if not flat:
        return [(_SIDE, _SIDE)]
    band = _BAND * (2 if any(x.cluster > 1 for x in flat) else 1)
    return [(band + 52, _SIDE), (_SIDE, _BAND + 56)]


@dataclass(frozen=True)
class MainKernel:
    make: Callable[..., Task]  # takes a random generator, and a `shape`
    dtype: Any
    large: Shape

    def launches(self, function: Function, shape: Shape | None = None) -> list[Launch]:
        """For this shape, or the large one. None of them is run."""
        launches: list[Launch] = []

        def note(launch: Launch) -> bool:
            launches.append(launch)
            return False

        (m, n, k), context = shape or self.large, Context(admit=note, sketch=True)
        with device.simulated(function), context:
            arrays = [lookalike.device_array(x, self.dtype) for x in ((m, k), (k, n), (m, n))]
            trial.attempt(function, arrays, context)
        return launches

    def is_used(self, function: Function, shape: Shape, large: list[Launch]) -> bool:
        """Whether this shape gets all the kernels of the large one's launches."""
        kernels = {each.kernel.py_func for each in self.launches(function, shape)}
        return all(each.kernel.py_func in kernels for each in large)

    def in_full(self, function: Function, shape: Shape, rng: Rng) -> Outcome:
        case = trial.kernel_case("", partial(self.make, shape=shape))
        return unless_slow(case.judge(function, rng))

    def every_tile(self, function: Function, rng: Rng) -> Outcome:
        """With the shortest K that the kernels are used for, which may be less than one step."""
        large = self.launches(function)
        for m, n in _outputs(large):
            k = next((k for k in _DEPTHS if self.is_used(function, (m, n, k), large)), _DEPTHS[0])
            if (outcome := self.in_full(function, (m, n, k), rng)).mistakes:
                return outcome
        return Outcome()
