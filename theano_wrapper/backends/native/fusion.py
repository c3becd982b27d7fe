"""Deciding which nodes get memory. The rest are computed inside the kernels that use them."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from theano_wrapper.backends.native.ir import COMPUTED, SCALAR, Node, Shape
from theano_wrapper.backends.native.mathematics import COSTLY, LIBM

_VIEWS = ("transpose", "reshape")


@dataclass(eq=False)
class Task:
    """One kernel. It fills its one node's buffer, or copies ``nodes`` to the arguments ``slots``.

    ``reads`` are the stored nodes that it needs, and ``writes`` those whose memory it changes.
    """

    nodes: list[Node]
    slots: list[int] = field(default_factory=list)
    writes: list[Node] = field(default_factory=list)
    reads: list[Node] = field(default_factory=list)

    @property
    def node(self) -> Node:
        return self.nodes[0]

    @property
    def operands(self) -> Sequence[Node]:
        return self.nodes if self.slots else self.node.args

    @property
    def ends_pass(self) -> bool:
        """Whether it is the last to see a block of rows: a sum over them, or an output."""
        return self.sums_rows or bool(self.slots and self.node.has_rows)

    @property
    def sums_rows(self) -> bool:
        return not self.node.has_rows and any(x.has_rows for x in self.operands)


def reach(roots: Iterable[Node], stop: Container[Node] = ()) -> list[Node]:
    """List ``roots`` and what they depend on, operands first, without going behind ``stop``."""
    found = set(roots)
    stack = list(found)
    while stack:
        node = stack.pop()
        fresh = set() if node in stop else set(node.args) - found
        found |= fresh
        stack += fresh
    return sorted(found, key=lambda node: node.number)


def fuse_updates(updates: Mapping[Node, Node]) -> list[Task]:
    """Return kernels that overwrite inputs, in an order in which each reads only old values."""
    groups: list[tuple[set[Node], list[Node]]] = []
    for old, new in updates.items():
        # Updates of one shape that read each other's inputs go element by element together.
        linked, stack = {old}, [new]
        while stack:
            node = stack.pop()
            if node.shape == old.shape and node not in linked:
                linked.add(node)
                stack += node.args if node.op == "map" else ()
        linked.intersection_update(updates)
        touching = [g for g in groups if g[0] & linked or g[1][0].shape == old.shape == SCALAR]
        groups = [group for group in groups if group not in touching]
        members = [*(member for group in touching for member in group[1]), old]
        groups.append((linked.union(*(group[0] for group in touching)), members))
    tasks = [Task([updates[x] for x in olds], [x.attr for x in olds], olds) for _, olds in groups]
    # What can be broadcast is overwritten only after everything that it could reach.
    return sorted(tasks, key=lambda task: task.node.shape.count(1))


def choose_stored(nodes: Sequence[Node], sinks: Sequence[Task]) -> set[Node]:
    """Return what must have memory, and what would be costly to compute repeatedly."""
    # The kernels that would evaluate each node, with the shapes that they loop over.
    users: dict[Node, set[tuple[object, Shape]]] = defaultdict(set)
    for sink in sinks:
        for node in sink.nodes:
            users[node].add((sink, node.shape))
    updated = {node for sink in sinks for node in sink.writes}
    # An output that lies across the vectors is copied out in a loop of its own.
    addressed = {sink.node for sink in sinks if sink.node.by_column and sink.node.shape[1] > 1}
    # A reshape needs its argument in C order.
    stored = {node.args[0] for node in nodes if node.op == "reshape"}

    for node in reversed(nodes):
        if node.op in _VIEWS:
            source = node.args[0]
            crosswise = node.op == "transpose" and 1 not in node.shape
            keep = bool(users[node]) and (crosswise or source.op in _VIEWS or source in updated)
        elif node.op in COMPUTED:
            keep = node in addressed or _worth_storing(node, users[node])
        else:
            keep = node.op != "one_hot"
        if keep:
            stored.add(node)
        for x in node.args:
            if node.op == "map":
                users[x] |= {(node, node.shape)} if node in stored else users[node]
            elif node.op in ("reduce", "join"):
                users[x].add((node, x.shape))
            else:
                addressed.add(x)
    return stored


def _worth_storing(node: Node, users: set[tuple[object, Shape]]) -> bool:
    if node.op != "map":
        return False
    if node.shape == SCALAR:
        return node.attr[0] in LIBM and len(users) > 1
    costly = node.attr[0] in COSTLY or (node.attr[0] in ("div", "sqrt") and "f" in node.dtype)
    return costly and (len(users) > 1 or any(shape != node.shape for _, shape in users))
