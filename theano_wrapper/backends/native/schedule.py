"""Deciding the order of the kernels.

Rows go through in blocks. In a *pass*, each thread takes its share of a block's rows through
every row kernel; then the threads share out the sums over those rows, by output element. So no
value depends on the number of threads, and memory does not grow with the rows. A sum that feeds
back into the rows, as in batch normalisation, takes a further pass.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from theano_wrapper.backends.native.fusion import Task


class Pass(NamedTuple):
    """The kernels for each block of rows. Those in ``repeats`` already ran in an earlier pass."""

    rows: list[Task]
    sums: list[Task]
    repeats: set[Task]


def schedule(sources: Mapping[Task, Sequence[Task]]) -> list[Task | Pass]:
    """Order tasks, given operands first with those that each reads. Sums go as late as they can."""
    passes_after: dict[Task, int] = defaultdict(int)
    for task in reversed(list(sources)):
        for source in sources[task]:
            crossing = not source.node.has_rows and (task.ends_pass or task.node.has_rows)
            passes_after[source] = max(passes_after[source], passes_after[task] + crossing)
    ends = [task for task in sources if task.ends_pass]

    done: set[Task] = set()
    order: list[Task | Pass] = [*_ready(sources, done)]
    for remaining in sorted({passes_after[task] for task in ends}, reverse=True):
        needed = {task for task in ends if passes_after[task] == remaining}
        for task in reversed(list(sources)):
            if task in needed:
                needed.update(source for source in sources[task] if source.node.has_rows)
        rows = [task for task in sources if task in needed and not task.sums_rows]
        sums = [task for task in sources if task in needed and task.sums_rows]
        order.append(Pass(rows, sums, needed & done))
        done |= needed
        order += _ready(sources, done)
    return order


def _ready(sources: Mapping[Task, Sequence[Task]], done: set[Task]) -> list[Task]:
    """Mark done and return the tasks without rows that can now run, in independent waves."""
    wave: dict[Task, int] = {}
    for task, needs in sources.items():
        waiting = not (task.node.has_rows or task.sums_rows or task in done)
        if waiting and all(source in done or source in wave for source in needs):
            wave[task] = 1 + max((wave.get(source, 0) for source in needs), default=0)
    done.update(wave)
    return sorted(wave, key=wave.__getitem__)
