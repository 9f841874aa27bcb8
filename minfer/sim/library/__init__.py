"""The functions and attributes that a kernel may use.

A built-in is a function of the `Builder` and of the call's arguments. It appends instructions and
returns a value. To add one, register it with `registry.builtin`: nothing else needs to change.
"""

from minfer.sim.library import atomics, grids, maths, memory, reductions, threads, ufuncs, warps  # noqa: F401
from minfer.sim.library.attributes import attribute
from minfer.sim.library.python import as_series, contains
from minfer.sim.library.registry import bind, call_with, find

__all__ = ["as_series", "attribute", "bind", "call_with", "contains", "find"]
