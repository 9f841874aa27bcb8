"""Whatever has been released keeps working. released.txt lists it, a promise on each line.

When you add to the public API, add the lines that the second test prints. Never remove one.
"""

import argparse
import dataclasses
import importlib
import inspect
import pkgutil
from pathlib import Path

import pytest

pytest.importorskip("jupytext", reason="needs the book's tools: make setup")

import api

import minfer.cli
from minfer.course.catalogue import EXERCISES

RELEASED = set(Path(__file__).with_name("released.txt").read_text(encoding="utf-8").splitlines())


def of_function(name, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    yield f"{name} needs ({', '.join(p.name for p in parameters if p.default is p.empty)})"
    for place, p in enumerate(parameters):
        if p.default is not p.empty:
            where = "" if p.kind is p.KEYWORD_ONLY else f" at {place}"
            default = repr(p.default) if isinstance(p.default, str | int | float | None) else "..."
            yield f"{name} takes {p.name}={default}{where}"


def of_class(name, kind):
    if dataclasses.is_dataclass(kind):
        yield from (f"{name}.{f.name}" for f in dataclasses.fields(kind) if f.name[0] != "_")
    if inspect.isfunction(vars(kind).get("__init__")) and kind.__bases__ == (object,):
        yield from of_function(name, kind)
    for member in (member for member in vars(kind) if member[0] != "_"):
        value = getattr(kind, member)
        is_method = inspect.isroutine(value)
        yield from of_function(f"{name}.{member}", value) if is_method else [f"{name}.{member}"]


def of_commands():
    commands = argparse.ArgumentParser().add_subparsers()
    for found in pkgutil.iter_modules(minfer.cli.__path__, "minfer.cli."):
        getattr(importlib.import_module(found.name), "add_commands", id)(commands)
    for name, parser in commands.choices.items():
        for action in parser._actions:
            for flag in action.option_strings or [action.dest.upper()]:
                yield f"minfer {name} {flag}"
                yield from (f"minfer {name} {flag} {choice}" for choice in action.choices or ())


def promises():
    for module in map(importlib.import_module, api.MODULES):
        for short in module.__all__:
            name, thing = f"{module.__name__}.{short}", getattr(module, short)
            yield name
            if inspect.isclass(thing):
                yield from of_class(name, thing)
            elif inspect.isfunction(thing):
                yield from of_function(name, thing)
    yield from of_commands()
    yield from (f"stage {stage}" for stage in minfer.STAGES)
    yield from (f"exercise {each.name} takes ({', '.join(each.functions)})" for each in EXERCISES)


def test_every_promise_is_kept():
    assert not sorted(RELEASED - set(promises()))


def test_everything_public_is_promised():
    new = sorted(set(promises()) - RELEASED)
    assert not new, "add to tests/released.txt:\n" + "\n".join(new)
