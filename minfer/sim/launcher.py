"""One launch from start to finish: check it, translate the kernel, run it, and report."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any, Literal

import numpy as np

from minfer.language import tr
from minfer.launch import Launch, TensorMap
from minfer.sim import context, feasibility, limits, primitives, spills  # noqa: F401  (registers them)
from minfer.sim.arguments import Arguments
from minfer.sim.compiler import analysis
from minfer.sim.compiler.builder import Builder
from minfer.sim.errors import CompileError, TooLargeError, UnsupportedError
from minfer.sim.findings import Finding
from minfer.sim.frontend import functions
from minfer.sim.frontend.expressions import Frame
from minfer.sim.geometry import Geometry
from minfer.sim.host import streams
from minfer.sim.host.watched import plain
from minfer.sim.machine.core import Machine
from minfer.sim.machine.memory import HollowMemory, Visits
from minfer.sim.machine.ordering import ACCESS_BITS
from minfer.sim.program import Program
from minfer.sim.queued import Queued
from minfer.sim.report import Report
from minfer.sim.source import Site

CompileCheck = Callable[[Any, Sequence[Any]], tuple[int | None, str] | Literal[False] | None]

_compile_check: CompileCheck | None = None


def set_compile_check(check: CompileCheck | None) -> None:
    """Have `check(kernel, args)` asked before each launch whether a real compiler would refuse.

    It answers with the line and the compiler's reason, which become a `compile-error` finding, with
    False if the compiler accepts, or with None if it can't tell.
    """
    global _compile_check
    _compile_check = check


def run(
    kernel: Any,
    grid: Any,
    block: Any,
    *args: Any,
    shared_bytes: int = 0,
    compile_check: bool = True,
) -> Report:
    """Run `kernel[grid, block](*args)` on the CPU, writing array arguments in place.

    The kernel's mistakes do not raise: they are in `report.findings`. Raises `UnsupportedError`
    for a construct that the simulator does not know, and `TooLargeError` past its limits.
    """
    launch = Launch.of(kernel, grid, block, args, shared_bytes=shared_bytes)
    report = simulate(launch, compile_check=compile_check)
    streams.wait_for(0)
    return report


def simulate(launch: Launch, *, compile_check: bool = True) -> Report:
    """`run`, for a launch that is already described. One that is skipped gets an empty report."""
    kernel, shared_bytes = launch.kernel, launch.shared_bytes
    if not isinstance(shared_bytes, int | np.integer) or shared_bytes < 0:
        raise ValueError(f"shared_bytes must be a whole number of bytes, not {shared_bytes!r}")
    launch = replace(
        launch,
        args=tuple(_as_simulated(arg, launch.stream) for arg in launch.args),
        shared_bytes=int(shared_bytes),
    )
    function = _python_function(kernel)
    frame = functions.kernel_frame(function)
    names = _parameter_names(function, launch.args)
    geometry = Geometry(launch.grid, launch.block, cluster=launch.cluster or 1)
    report = Report(function.__name__, frame.source, geometry, names)
    compile_check &= context.allows_compile_check()
    if context.admits(launch):
        for probe in context.probes():
            probe.start(context.Launched(launch, report))
        with np.errstate(all="ignore"):  # idle lanes compute nonsense, and a GPU never traps
            report = _simulate(launch, frame, report, compile_check)
        context.announce(context.Launched(launch, report))
    return report


def _as_simulated(arg: Any, stream: Any) -> Any:
    """A Tensor makes the launch's stream wait for its own, as when Numba takes it."""
    if isinstance(arg, TensorMap):
        return arg.of(_as_simulated(arg.owner, stream))
    return arg.on(stream or 0)._simulated if hasattr(arg, "_simulated") else plain(arg)


def _simulate(launch: Launch, frame: Frame, report: Report, compile_check: bool) -> Report:
    kernel, args, dynamic_bytes = launch.kernel, launch.args, launch.shared_bytes
    geometry, top = report.geometry, frame.site(frame.source.definition.lineno)
    b = Builder(top, dynamic_bytes)
    arguments = Arguments(b, report.parameters, args)
    report.writers = arguments.untouched()
    if b.mapped and not launch.large_shared_memory:
        raise feasibility.not_extended()

    if problem := feasibility.bad_shape(geometry, kernel):
        return replace(report, findings=[feasibility.bad_launch(top, problem)])
    if not context.is_sketching():
        feasibility.check_size(geometry)
    if refusal := _translate(b, kernel, frame, arguments, launch if compile_check else None):
        return replace(report, findings=[refusal])
    program = analysis.finish(b.program)
    if len(program.accesses) >= 2**ACCESS_BITS:
        b.refuse(tr("a kernel with so many array accesses", "数组访问如此之多的核函数"))
    report.warnings = list(b.warnings.values())
    report.spills = spills.find(program, launch, top)
    report.shared_bytes = program.shared_bytes + dynamic_bytes
    problem = feasibility.too_much_memory(program, launch)
    problem = problem or feasibility.not_cooperative(program, kernel)
    if problem := problem or feasibility.too_many_blocks(program, geometry, report.shared_bytes):
        return replace(report, findings=[feasibility.bad_launch(top, problem)])

    dynamic_start = _dynamic_start(program)
    if program.dynamic_start is not None:
        program.registers[program.dynamic_start] = dynamic_start
    if context.is_sketching():
        arguments.align()
        return replace(report, findings=_sketch(program, geometry, dynamic_start + dynamic_bytes))
    queued = Queued(launch.stream, arguments)
    with queued.running():
        machine = _run(program, geometry, arguments, dynamic_start + dynamic_bytes, queued)
        memory, history = machine.memories["global"], machine.histories["global"]
        report.writers = arguments.download(memory, history, machine.watched)
        report = replace(report, findings=machine.log.findings(), traffic=machine.traffic)
        report.timeline = machine.timeline
        return queued.conclude(report, machine)


def _dynamic_start(program: Program) -> int:
    """Hopper's tiles get no more alignment than they ask for, as a GPU may give them no more."""
    unit = max(program.dynamic_alignment, 16)
    start = program.shared_bytes + -program.shared_bytes % unit
    is_lucky = program.is_hopper and program.dynamic and unit < 1024 and not start % (2 * unit)
    return start + unit if is_lucky else start


def _run(
    program: Program, geometry: Geometry, arguments: Arguments, shared_bytes: int, queued: Queued
) -> Machine:
    """If a block waits for one of a later batch, start again with all that a large GPU holds."""

    def attempt(together: bool) -> Machine:
        memory, watched = arguments.upload(program)
        for probe in context.probes():
            probe.laid_out(arguments)
        machine = Machine(program, geometry, memory, watched, shared_bytes)
        machine.touched = Visits(memory, program.accesses) if queued.noted else None
        machine.run(together)
        return machine

    most = feasibility.resident_blocks(
        geometry.block_size, shared_bytes, limits.MOST_MULTIPROCESSORS
    )
    may_wait = geometry.blocks <= most and any(loop.polls for loop in program.loops)
    machine = attempt(may_wait and bool(context.probes()))  # a probe must see only one attempt
    return attempt(True) if may_wait and machine.is_starved else machine


def _sketch(program: Program, geometry: Geometry, shared_bytes: int) -> list[Finding]:
    """Run a few blocks without data, and announce how much each of them touches."""
    sample = geometry.sampled()
    for probe in context.probes():
        sample = probe.sample(sample)
    sample = sample.in_whole_clusters()
    memory = HollowMemory(sample.blocks)
    machine = Machine(program, sample, memory, frozenset(), shared_bytes)
    try:
        machine.run()
    except TooLargeError:
        if not machine.log.causes:
            raise
    for access, moved in memory.moved.items():
        nbytes = dict(zip(sample.sample, moved.tolist(), strict=True))
        context.announce(context.Touched(access, nbytes))
    return machine.log.findings()


def _translate(
    b: Builder, kernel: Any, frame: Frame, arguments: Arguments, to_check: Launch | None
) -> Finding | None:
    """Translate the kernel, or say why it does not compile. Our own reasons read better."""
    unsupported = None
    try:
        functions.translate(b, kernel, frame, arguments)
    except CompileError as error:
        may_ask = to_check and not error.final and _compile_check
        if may_ask and may_ask(kernel, arguments.given) is False:  # as when Numba is extended
            construct = tr(
                f"this line, though Numba accepts it: {error.reason}",
                f"Numba 能接受的这一行：{error.reason}",
            )
            raise UnsupportedError(error.site, construct) from None
        return _compile_error(error.site, error.reason)
    except UnsupportedError as error:
        unsupported = error
    if to_check is not None and (refusal := ask_compiler(to_check)):
        return refusal
    if unsupported is not None:
        raise unsupported
    for freeze in b.to_freeze:
        freeze()
    return None


def static_shared_bytes(launch: Launch) -> int:
    """What the kernel declares. If it doesn't compile, its launch will say so."""
    function = _python_function(launch.kernel)
    frame = functions.kernel_frame(function)
    b = Builder(frame.site(frame.source.definition.lineno), launch.shared_bytes)
    arguments = Arguments(b, _parameter_names(function, launch.args), launch.args)
    _translate(b, launch.kernel, frame, arguments, None)
    return b.program.shared_bytes


def ask_compiler(launch: Launch) -> Finding | None:
    """Why a real compiler refuses the kernel, if there is one and it does."""
    refusal = _compile_check and _compile_check(launch.kernel, launch.args)
    if not refusal:
        return None
    line, reason = refusal
    frame = functions.kernel_frame(_python_function(launch.kernel))
    return _compile_error(frame.site(line or frame.source.definition.lineno), reason)


def _python_function(kernel: Any) -> FunctionType:
    function = getattr(kernel, "py_func", None)
    if not isinstance(function, FunctionType):
        name = getattr(kernel, "__name__", repr(kernel))
        raise TypeError(
            tr(
                f"{name} is not a kernel: decorate it with @cuda.jit",
                f"{name} 不是核函数，请给它加上 @cuda.jit",
            )
        )
    return function


def _parameter_names(function: FunctionType, args: tuple[Any, ...]) -> tuple[str, ...]:
    """A name for each argument."""
    signature = inspect.signature(function)
    try:
        bound = signature.bind(*args)
    except TypeError as error:
        expected = f"{function.__name__}({', '.join(signature.parameters)})"
        raise TypeError(
            tr(
                f"{expected} was launched with {len(args)} argument(s): {error}",
                f"启动 {expected} 时传入了 {len(args)} 个参数：{error}",
            )
        ) from None
    names: list[str] = []
    for name, value in bound.arguments.items():
        starred = signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
        names += [f"{name}[{i}]" for i in range(len(value))] if starred else [name]
    return tuple(names)


def _compile_error(site: Site, reason: str) -> Finding:
    headline = tr("this kernel does not compile", "这个核函数无法编译")
    return Finding("compile-error", headline, reason, site)
