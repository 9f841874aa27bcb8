"""Translates a kernel, and inlines the functions that it calls."""

import ast
import inspect
from collections.abc import Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any

import numpy as np

from minfer.language import tr
from minfer.sim import frozen, library, signatures
from minfer.sim.arguments import Arguments
from minfer.sim.compiler import complexes, flow, names, refusals
from minfer.sim.compiler.builder import Builder
from minfer.sim.compiler.values import Value, View, describe, like, type_of
from minfer.sim.errors import UnsupportedError
from minfer.sim.frontend import scopes
from minfer.sim.frontend.expressions import Frame, InnerFunction
from minfer.sim.frontend.statements import Statements
from minfer.sim.source import Definition, Site, Source, source_of


def kernel_frame(function: FunctionType) -> Frame:
    return Frame(function, _source(function), {}, identity=function)


def translate(b: Builder, kernel: Any, frame: Frame, arguments: Arguments) -> None:
    """Translate `kernel`, whose frame is `frame`, for these arguments."""
    args = tuple(arguments.values)
    if signature := signatures.for_launch(kernel, arguments.given):
        args = tuple(
            _as_declared(b, *pair) for pair in zip(args, signature.parameters, strict=True)
        )
    frame.kept, frame.debug = frozen.of(kernel, type_of(args)), _option(kernel, "debug")
    parameters = _parameters(frame.source.definition, _defaults(b, frame.function))
    frame.variables = _bind(b, parameters, args, {})
    Function(b, frame).translate()


class Function(Statements):
    def translate(self, is_used: bool = False) -> Value:
        """Translate the body, and give what it returns."""
        body = self.frame.source.definition.body
        if isinstance(body, ast.expr):
            return self.visit(body)
        for name in sorted(scopes.doubtful_names(self.frame.source.definition)):
            self.frame.variables[scopes.flag(name)] = self.b.constant(False)
        self.run(body)
        paths = self.frame.returns
        ends = [flow.Path(path.segment, {"": None}) for path in self.leave()]
        if self.frame.caller is None:
            return None
        if not paths + ends:
            self.b.refuse(tr("a function that never returns", "永不返回的函数"))
        # Numba lets a function fall off its end on a path that no thread takes.
        if any(path.variables[""] is not None for path in paths):
            ends = [flow.Path(path.segment, {}) for path in ends]
            if ends and is_used:
                construct = tr(
                    "using the result of a function that has ended without `return`",
                    "使用一个没有执行 `return` 就结束了的函数的结果",
                )
                self.b.refuse_unless(self.b.constant(False), construct)
        return flow.usable(self.b, flow.join(self.b, paths + ends)[""])

    def call(
        self, node: ast.Call, callee: Value, args: list[Value], options: dict[str, Value]
    ) -> Value:
        b, here = self.b, (self.frame.identity, node)
        hidden = hasattr(callee, "simulated")
        callee = callee.simulated if hidden else callee
        if (builtin := library.find(b, callee)) is not None:
            b.call = here
            return library.call_with(b, builtin, [b, *args], options)

        inlined = True
        if isinstance(callee, InnerFunction):
            home = callee.frame
            source = replace(home.source, definition=callee.definition)
            frame = replace(home, source=source, identity=here, enclosing=home, returns=[])
            defaults = callee.defaults
        else:
            function = getattr(callee, "py_func", callee)
            hidden |= self.frame.hidden
            if not isinstance(function, FunctionType) or (function is callee and not hidden):
                refusals.call(b, callee, ast.unparse(node.func))
            inlined = _option(callee, "inline") in (True, "always")
            frame = Frame(function, _source(function), {}, here, hidden=hidden)
            frame.kept, frame.debug = None if hidden else self.frame.kept, self.frame.debug
            defaults = _defaults(b, function)

        self.refuse_recursion(frame)
        frame.caller, frame.call_site = self.frame, b.site
        frame.variables = _bind(b, _parameters(frame.source.definition, defaults), args, options)
        returns = None if inlined or hidden else _compile_apart(b, callee, frame)
        first = len(b.program.segments)
        result = Function(b, frame).translate(is_used=node is not self.discarded)
        for segment in b.program.segments[first:] if hidden else ():
            segment.is_intrinsic = True
        if isinstance(result, View) and not (inlined or hidden):
            _require_given(b, result, [*args, *options.values()])
        return result if returns is None else _convert(b, result, returns)

    def refuse_recursion(self, callee: Frame) -> None:
        frame: Frame | None = self.frame
        while frame is not None:
            same_code = frame.source.definition is callee.source.definition
            if same_code and frame.function is callee.function:
                self.b.refuse(tr("recursion", "递归"))
            frame = frame.caller


def _require_given(b: Builder, returned: View, args: Sequence[Value]) -> None:
    given = [x for x in args if isinstance(x, View) and x.ndim == returned.ndim]
    if not returned.origins <= frozenset().union(*(x.origins for x in given)):
        b.fail(
            "a device function may return only an array that was passed to it. Return a tuple of "
            "numbers, or declare the array in the caller and pass it in.",
            "设备函数只能返回传给它的数组。请改为返回由数组成的元组，或者在调用方声明数组再传进来。",
        )


def _option(jitted: Any, name: str) -> Any:
    return getattr(jitted, "targetoptions", {}).get(name)


def _source(function: FunctionType) -> Source:
    source = source_of(function)
    if source is None:
        code = function.__code__
        line = code.co_firstlineno
        raise UnsupportedError(
            Site(code.co_filename, line, f"def {code.co_name}", code.co_name),
            tr(
                "a function whose source it cannot read: define it in a file, "
                "or in a notebook cell without %%time",
                "读不到源码的函数，请把它写在文件里，或不带 %%time 的 notebook 单元格里",
            ),
        )
    return source


def _defaults(b: Builder, function: FunctionType) -> dict[str, Value]:
    return {
        name: names.lift(b, parameter.default, name)
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.default is not parameter.empty
    }


def _parameters(definition: Definition, defaults: dict[str, Value]) -> inspect.Signature:
    kind, args = inspect.Parameter, definition.args
    groups = [
        (kind.POSITIONAL_OR_KEYWORD, [*args.posonlyargs, *args.args]),
        (kind.VAR_POSITIONAL, [args.vararg] if args.vararg else []),
        (kind.KEYWORD_ONLY, args.kwonlyargs),
    ]
    return inspect.Signature(
        [
            kind(name.arg, group, default=defaults.get(name.arg, kind.empty))
            for group, members in groups
            for name in members
        ]
    )


def _bind(
    b: Builder, parameters: inspect.Signature, args: Sequence[Value], options: dict[str, Value]
) -> flow.Variables:
    bound = library.bind(b, parameters, args, options)
    bound.apply_defaults()
    return dict(bound.arguments)


def _compile_apart(b: Builder, callee: Any, frame: Frame) -> signatures.Type | None:
    """Fit `frame` to the version of a device function that this call gets. Gives its result."""
    args, result = tuple(frame.variables.values()), None
    if declared := signatures.declared(callee):
        if type(callee).__name__ == "CPUDispatcher":
            mend = "take its signature away, or use @cuda.jit", "请去掉它的签名，或者改用 @cuda.jit"
            refusals.cannot(b, f"{frame.function.__name__}()", mend)
        types = [type_of(arg) for arg in args]
        fitting = signatures.best(declared, types)
        if not fitting:
            b.fail(*signatures.no_match(frame.function.__name__, declared, types))
        args = _convert(b, args, signatures.tuple_of(fitting[0].parameters))
        frame.variables, result = dict(zip(frame.variables, args, strict=True)), fitting[0].result
    frame.identity = frame.function, describe(args)
    frame.kept, frame.debug = frozen.of(callee, type_of(args)), _option(callee, "debug")
    return result


def _as_declared(b: Builder, argument: Value, declared: signatures.Type) -> Value:
    if isinstance(argument, View) and argument.dtype.name != declared.name:
        name, given = argument.name, argument.dtype
        b.warn(
            "signature",
            tr(
                f"{name} holds {given}, and is read as {declared.name}",
                f"{name} 里存的是 {given}，却被当作 {declared.name} 来读",
            ),
            tr(
                "Numba goes by the signature, so large or negative numbers change their value.",
                "Numba 以签名为准，所以很大的数和负数会变成别的值。",
            ),
        )
        argument = replace(argument, dtype=np.dtype(declared.name))
    return _convert(b, argument, declared)


def _convert(b: Builder, value: Value, declared: signatures.Type) -> Value:
    given = type_of(value)
    if signatures.conversion(given, declared) is signatures.Conversion.IMPOSSIBLE:
        b.fail(
            f"the signature says {declared}, but the value is {given}",
            f"签名里写的是 {declared}，实际的值却是 {given}",
        )
    if declared.items is not None:
        return like(value, (_convert(b, *pair) for pair in zip(value, declared.items, strict=True)))
    if isinstance(value, View):
        return replace(value, layout=declared.layout)
    if declared.name.startswith("complex"):
        return complexes.cast(b, value, declared.name)
    return value if declared.number is None else b.cast(value, declared.number)
