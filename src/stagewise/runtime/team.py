"""Threads that share out a kernel's tasks, at a cost of about a microsecond a launch.

The helpers are Python threads that wait inside a kernel, and live only as long as one fit or
prediction. Numba's own thread pools are never started: one kills a forked child, and another
aborts when two Python threads use it. Whoever is free takes the next task, so a helper that the
system has paused holds nobody up.
"""

import platform
import sys
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from stagewise.runtime.jit import Kernel, address_of, call, helper, kernel
from stagewise.runtime.lowering import primitive
from stagewise.runtime.spans import WORD, IntegerMatrix, aligned_zeros, locate
from stagewise.runtime.structs import Struct

Item = TypeVar("Item")
Result = TypeVar("Result")
State = TypeVar("State", bound=Struct)

# A thread's row on the board: tasks left in its share, where the share ends, the job, tasks done.
LEFT, END, FUNCTION, STATE, DONE, CLOSED = range(6)
SPINS_BEFORE_YIELDING = 400
SPINS_BEFORE_SLEEPING = 4000
NAP_SECONDS = 0.0002

_yield_core = types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32()
)


def _word(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address = locate(context, builder, signature.args[0], values[0], values[1])
    return builder.bitcast(address, WORD.as_pointer())


@primitive(lambda span, _index: types.int64(span, types.int64))
def _observe(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load_atomic(_word(context, builder, signature, values), "acquire", 8)


@primitive(lambda span, _index, _value: types.none(span, types.int64, types.int64))
def _publish(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    builder.store_atomic(values[2], _word(context, builder, signature, values), "release", 8)
    return context.get_dummy_value()


@primitive(lambda span, _index, _value: types.int64(span, types.int64, types.int64))
def _fetch_and_add(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    word = _word(context, builder, signature, values)
    return builder.atomic_rmw("add", word, values[2], "acq_rel")


@primitive(lambda: types.none())
def _pause(context: Any, builder: Any, _signature: Any, _values: Any) -> Any:
    if platform.machine().lower() in ("x86_64", "amd64"):
        kind = ir.FunctionType(ir.VoidType(), [])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse2.pause"), []
        )
    return context.get_dummy_value()


@helper
def _wait(spins: int) -> None:
    if spins < SPINS_BEFORE_YIELDING:
        _pause()
    else:
        _yield_core()


@kernel
def _work(board: IntegerMatrix, thread: int) -> None:
    """Do this thread's share, whose data its cache may still hold, and then the others'."""
    done = 0
    for turn in range(len(board)):
        share = board[(thread + turn) % len(board)]
        while _observe(share, LEFT) > 0:
            left = _fetch_and_add(share, LEFT, -1)
            if left > 0:  # The job cannot change until this task is counted as done.
                call(share[FUNCTION], share[STATE], share[END] - left, thread)
                done += 1
    if done:
        _fetch_and_add(board[0], DONE, done)


@kernel
def _serve(board: IntegerMatrix, thread: int) -> None:
    """Work until the team is closed, or has been idle for a while."""
    spins = 0
    while spins < SPINS_BEFORE_SLEEPING and not _observe(board[thread], CLOSED):
        if _observe(board[thread], LEFT) > 0:
            _work(board, thread)
            spins = 0
        _wait(spins)
        spins += 1


class Board(Struct):
    """Where the leading thread posts a job: one row of 128 bytes for each thread."""

    shares: IntegerMatrix
    jobs: int = 0


@kernel
def _lead(board: Board, function: int, state: int, tasks: int, threads: int) -> None:
    shares = board.shares
    threads = min(threads, tasks, len(shares))
    if threads <= 1:
        for task in range(tasks):
            call(function, state, task, 0)
        return
    board.jobs += 1
    shares[0][DONE] = 0
    for thread in range(threads):
        share = shares[thread]
        share[FUNCTION], share[STATE] = function, state
        share[END] = tasks * (thread + 1) // threads
        _publish(share, LEFT, share[END] - tasks * thread // threads)
    _work(shares, 0)
    spins = 0
    while _observe(shares[0], DONE) < tasks:
        _wait(spins)
        spins += 1


@helper
def spread(board: Board, task: Any, state: Any, tasks: int, threads: int) -> None:
    """From a kernel: run `task(state, number, thread)` for each number, on at most `threads`."""
    _lead(board, address_of(task), address_of(state), tasks, threads)


class Team:
    """`size` threads, counting the caller's. The others run inside a `with` block only."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.board = Board(shares=aligned_zeros((size, 16), np.int64))
        self._helpers: list[threading.Thread] = []

    def __enter__(self) -> Self:
        for thread in range(1, self.size):
            _serve.address  # noqa: B018 (compiled here, where an error reaches the caller)
            self._helpers.append(threading.Thread(target=self._help, args=[thread], daemon=True))
            self._helpers[-1].start()
        return self

    def __exit__(self, *_error: object) -> None:
        self.board.shares[:, CLOSED] = 1
        for thread in self._helpers:
            thread.join()

    def _help(self, thread: int) -> None:
        """Serve while jobs keep coming, and otherwise sleep, so as to leave the core free."""
        shares, seen = self.board.shares, -1
        while not shares[thread, CLOSED]:
            if seen != self.board.jobs:
                _serve(shares, thread)
                seen = self.board.jobs
            else:
                time.sleep(NAP_SECONDS)

    def run(self, task: Kernel[[State, int, int], None], state: State, tasks: int) -> None:
        """Run `task(state, number, thread)` for each number below `tasks`."""
        _lead.direct(self.board.address, task.address, state.address, tasks, self.size)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Apply a Python function that mostly runs without the GIL."""
        if self.size == 1:
            return list(map(function, items))
        with ThreadPoolExecutor(self.size) as executor:
            return list(executor.map(function, items))
