"""Threads that share out a kernel's tasks, at a cost of about a microsecond a launch.

The helpers are Python threads that wait inside a kernel, and live only as long as one fit or
prediction. Numba's own thread pools are never started: one kills a forked child, and another
aborts when two Python threads use it. Whoever is free takes the next task, so a helper that the
system has paused holds nobody up.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

import numpy as np

from stagewise.runtime.atomics import fetch_and_add, observe, pause, publish
from stagewise.runtime.declarations import address_of, call, helper, system_function
from stagewise.runtime.jit import Kernel, kernel
from stagewise.runtime.spans import IntegerMatrix, aligned_zeros
from stagewise.runtime.structs import Struct

Item = TypeVar("Item")
Result = TypeVar("Result")
State = TypeVar("State", bound=Struct)

# A thread's row on the board: tasks left in its share, where the share ends, the job, tasks done.
LEFT, END, FUNCTION, STATE, DONE, CLOSED = range(6)
SPINS_BEFORE_YIELDING = 400
SPINS_BEFORE_SLEEPING = 4000
NAP_SECONDS = 0.0002

_yield_core = system_function(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", np.int32, 0
)


@helper
def _wait(spins: int) -> None:
    if spins < SPINS_BEFORE_YIELDING:
        pause()
    else:
        _yield_core()


@kernel
def _work(board: IntegerMatrix, thread: int) -> None:
    """Do this thread's share, whose data its cache may still hold, and then the others'."""
    done = 0
    for turn in range(len(board)):
        share = board[(thread + turn) % len(board)]
        while observe(share, LEFT) > 0:
            left = fetch_and_add(share, LEFT, -1)
            if left > 0:  # The job cannot change until this task is counted as done.
                call(share[FUNCTION], share[STATE], share[END] - left, thread)
                done += 1
    if done:
        fetch_and_add(board[0], DONE, done)


@kernel
def _serve(board: IntegerMatrix, thread: int) -> None:
    """Work until the team is closed, or has been idle for a while."""
    spins = 0
    while spins < SPINS_BEFORE_SLEEPING and not observe(board[thread], CLOSED):
        if observe(board[thread], LEFT) > 0:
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
        publish(share, LEFT, share[END] - tasks * thread // threads)
    _work(shares, 0)
    spins = 0
    while observe(shares[0], DONE) < tasks:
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
