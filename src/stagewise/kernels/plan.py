"""Dividing a batch's histograms among threads: laid end to end, and cut at equal costs."""

from stagewise.kernels.workspace import Workspace
from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import kernel
from stagewise.runtime.simd import maximum, minimum

# Costs, in the time that it takes to add one row to one cell.
ROW_COST = 6  # To stage a row.
CELL_COST = 8  # To clear, subtract and scan a cell.
SMALLEST_TASK = 16_000
LARGE_TASK = 1_500_000
TASKS_PER_THREAD = 4


@helper
def _costs(work: Workspace, job: int, block: int) -> tuple[int, int]:
    """Of adding a job's rows to a block, and of finishing its cells."""
    shape = work.layout.blocks[block]
    return work.jobs[job].rows * (shape.lanes + ROW_COST), shape.cells * CELL_COST


@kernel
def plan_pieces(work: Workspace) -> int:
    """Fill in the pieces, each task's first piece, and the leftovers. Returns how many tasks."""
    threads, total = len(work.staging), 0
    for job in range(work.job_count):
        for block in range(len(work.layout.blocks)):
            adding, finishing = _costs(work, job, block)
            total += adding + finishing
    rounds = maximum(1, minimum(TASKS_PER_THREAD, total // (threads * LARGE_TASK)))
    tasks = 1 if threads == 1 else maximum(1, minimum(threads * rounds, total // SMALLEST_TASK))
    work.task_count, work.task_cost, work.room = 1, total // tasks, total // tasks
    work.piece_count = work.spare_count = work.leftover_count = 0
    for block in range(len(work.layout.blocks)):  # So that a block tends to stay with one thread.
        for job in range(work.job_count):
            _cut(work, job, block, tasks)
    work.task_starts[work.task_count] = work.piece_count
    return work.task_count


@kernel
def _cut(work: Workspace, job: int, block_number: int, tasks: int) -> None:
    """Few rows are shared out by tile. Many are shared out by row, and summed in spares."""
    block = work.layout.blocks[block_number]
    rows = work.jobs[job].rows
    first_spare = work.spare_count
    adding, finishing = _costs(work, job, block_number)
    tiles, by_tile = block.stop_tile - block.first_tile, block.words and adding < 2 * finishing
    size, start = tiles if by_tile else maximum(rows, 1), 0
    step_cost = (adding + finishing) / size
    least = 1 if by_tile else int(finishing / 2 / step_cost) + 1
    while start < size:
        stop = start + int(work.room / step_cost + 0.5)
        stop = size if work.task_count == tasks or stop > size - least else stop
        if stop == size or stop >= start + least:
            piece = work.pieces[work.piece_count]
            piece.job, piece.block, piece.spare = job, block_number, -1
            piece.start, piece.stop = (0, rows) if by_tile else (start, minimum(stop, rows))
            piece.first_tile = block.first_tile + (start if by_tile else 0)
            piece.stop_tile = block.first_tile + (stop if by_tile else tiles)
            piece.whole = piece.stop - piece.start == rows and not work.reduce
            if piece.start:
                piece.spare = work.spare_count
                work.spare_count += 1
            work.piece_count += 1
            work.room -= int((stop - start) * step_cost)
            start = stop
        if start < size:
            work.task_starts[work.task_count] = work.piece_count
            work.task_count += 1
            work.room += work.task_cost
    for tile in range(tiles if work.reduce or work.spare_count > first_spare else 0):
        leftover = work.leftovers[work.leftover_count]
        leftover.job, leftover.block, leftover.tile = job, block_number, block.first_tile + tile
        leftover.first_spare, leftover.stop_spare = first_spare, work.spare_count
        work.leftover_count += 1
