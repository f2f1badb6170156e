"""Loops and branches that run inside a kernel."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from llvmlite import ir

from .emit import FLOAT64, builder, setting
from .lanes import any_lane
from .memory import Index, Variable, as_index
from .vector import Vector, at_most, constant, where

_unrolling = ContextVar("unrolling", default=False)


def unrolling(allowed: bool) -> AbstractContextManager[None]:
    """Lets LLVM unroll the loops written in here, which pays where their counts are constants."""
    return setting(_unrolling, allowed)


@contextmanager
def when(condition: Vector) -> Iterator[None]:
    with builder().if_then(condition.value):
        yield


def where_rare(mask: Vector, chosen: Callable[[], Vector], otherwise: Vector) -> Vector:
    """`where`, but `chosen` is computed only if some lane needs it."""
    result = Variable(otherwise.splat(max(mask.lanes, otherwise.lanes)))
    with when(any_lane(mask)):
        result.set(where(mask, chosen(), otherwise))
    return result.get()


@contextmanager
def loop_while(condition: Callable[[], Vector]) -> Iterator[None]:
    emit = builder()
    test, body, end = (emit.append_basic_block(name) for name in ("test", "body", "end"))
    emit.branch(test)
    emit.position_at_end(test)
    emit.cbranch(condition().value, body, end)
    emit.position_at_end(body)
    yield
    back = emit.branch(test)
    if not _unrolling.get():
        back.set_metadata("llvm.loop", _keep_as_written(emit.module))
    emit.position_at_end(end)


def _keep_as_written(module: ir.Module) -> ir.MDValue:
    """Loops here are vectorised by hand; LLVM's own attempts only lengthen the compile."""
    hints = [
        module.add_metadata(["llvm.loop.unroll.disable"]),
        module.add_metadata(["llvm.loop.vectorize.width", ir.IntType(32)(1)]),
        module.add_metadata(["llvm.loop.interleave.count", ir.IntType(32)(1)]),
    ]
    # LLVM wants a loop's node to name itself first, which add_metadata cannot express.
    node = ir.MDValue(module, [], name=str(len(module.metadata)))
    node.operands = (node, *hints)
    return node


@contextmanager
def for_range(start: Index, stop: Index, step: Index = 1) -> Iterator[Vector]:
    counter = Variable(as_index(start))
    with loop_while(lambda: counter.get() < as_index(stop)):
        yield counter.get()
        counter.set(counter.get() + as_index(step))


def for_vectors(count: Vector, lanes: int, body: Callable[[Vector, int], None]) -> None:
    """Cover `count` elements with `body(start, lanes)`, which must not mind seeing some twice.

    The last vector overlaps the one before. Less than one vector is done a lane at a time.
    """
    with when(count >= lanes), for_range(0, count, lanes) as start:
        body(at_most(start, count - lanes), lanes)
    with when(count < lanes), for_range(0, count) as start:
        body(start, 1)


def count_down(
    count: int, state: tuple[Vector, ...], step: Callable[..., tuple[Vector, ...]]
) -> tuple[Vector, ...]:
    """Apply `state = step(n, *state)` for n = count, ..., 1, with n a float64 vector."""
    n = Variable(constant(count, FLOAT64))
    variables = [Variable(value) for value in state]
    with for_range(0, count):
        updated = step(n.get(), *(variable.get() for variable in variables))
        for variable, value in zip(variables, updated, strict=True):
            variable.set(value)
        n.set(n.get() - 1)
    return tuple(variable.get() for variable in variables)
