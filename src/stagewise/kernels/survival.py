"""Cox's partial likelihood with Efron's rule for ties, and the concordance of risks."""

from stagewise.kernels.maths import exp, log
from stagewise.kernels.rows import WIDTH
from stagewise.runtime.declarations import helper
from stagewise.runtime.jit import kernel
from stagewise.runtime.simd import load, minimum, store
from stagewise.runtime.spans import FloatMatrix, Floats, Indices, Integers
from stagewise.runtime.structs import Struct

TASK_ROWS = 1 << 13


class Cohort(Struct):
    """A span is the rows that leave at an event's time, or between it and the next such time.

    Spans go from the latest to the earliest, so an event's risk is that of the spans up to its own.
    """

    slots: Indices  # By row: twice its span, plus 1 if it has an event.
    weights: Floats  # By row. Empty if they are all 1.
    event_counts: Integers  # By span.
    event_weights: Floats  # By span: their mean.
    null_logs: Floats  # By span: `logs` if all scores are 0.

    scores: Floats
    shift: float = 0.0  # Taken off the scores, so that no power overflows.
    risks: Floats  # By row.
    sums: Floats  # By slot: the weighted risks, and then the hazard that its rows have borne.
    logs: Floats  # By span: the mean log of the risk at its events.
    terms: FloatMatrix  # By row: losses, gradients and hessians.


@helper
def _rows_of(job: Cohort, task: int) -> tuple[int, int]:
    return task * TASK_ROWS, minimum((task + 1) * TASK_ROWS, len(job.slots))


@kernel
def risk_task(job: Cohort, task: int, _thread: int) -> None:
    (start, stop), risks = _rows_of(job, task), job.risks
    for row in range(start, stop):
        risks[row] = max(job.scores[row] - job.shift, -500.0)
    for row in range(start, stop, WIDTH):
        store(risks, row, exp(load(risks, row, WIDTH)))


@kernel
def accumulate(job: Cohort) -> None:
    sums, slots, risks, weights, at_risk = job.sums, job.slots, job.risks, job.weights, 0.0
    for slot in range(len(sums)):
        sums[slot] = 0.0
    for row in range(len(slots)):
        sums[slots[row]] += risks[row] * weights[row] if len(weights) else risks[row]
    for span in range(len(job.event_counts)):
        events, ending = job.event_counts[span], sums[2 * span + 1]
        at_risk += sums[2 * span]
        hazard = own = logs = 0.0
        for event in range(events):  # Tied events leave the risk one by one, all in equal parts.
            left = (events - event) / events
            risk = at_risk + left * ending
            hazard, own, logs = hazard + 1 / risk, own + left / risk, logs + log(risk)
        at_risk += ending
        sums[2 * span] = hazard * job.event_weights[span]
        sums[2 * span + 1] = own * job.event_weights[span]
        job.logs[span] = logs / max(events, 1)
    earlier = 0.0
    for span in range(len(job.event_counts) - 1, -1, -1):
        sums[2 * span + 1] += earlier
        earlier = sums[2 * span] = earlier + sums[2 * span]


@kernel
def terms_task(job: Cohort, task: int, _thread: int) -> None:
    """The hessian is the expected number of events, which bounds the true one from above."""
    start, stop = _rows_of(job, task)
    losses, gradients, hessians = job.terms[0], job.terms[1], job.terms[2]
    for row in range(start, stop):
        slot = job.slots[row]
        event, expected = slot & 1, job.risks[row] * job.sums[slot]
        surprise = job.logs[slot >> 1] - job.null_logs[slot >> 1] + job.shift - job.scores[row]
        losses[row] = event * (1 + surprise)
        gradients[row] = expected - event
        hessians[row] = expected


@helper
def _weight_below(tree: Floats, rank: int) -> float:
    total = 0.0
    while rank:
        total, rank = total + tree[rank], rank & (rank - 1)
    return total


@kernel
def concordance(slots: Indices, ranks: Integers, weights: Floats, tree: Floats) -> float:
    """Harrell's C, of rows in the order of their slots. `tree` is an empty Fenwick tree."""
    right = pairs = outlasting = 0.0
    entered = 0
    for row in range(len(slots)):
        while slots[entered] < slots[row]:
            node, outlasting = ranks[entered] + 1, outlasting + weights[entered]
            while node < len(tree):
                tree[node] += weights[entered]
                node += node & -node
            entered += 1
        if slots[row] & 1:
            lower, tied = _weight_below(tree, ranks[row]), _weight_below(tree, ranks[row] + 1)
            right += weights[row] * (lower + tied) / 2
            pairs += weights[row] * outlasting
    return right / pairs if pairs else 0.5
