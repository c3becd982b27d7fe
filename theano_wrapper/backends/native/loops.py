"""What kernels are written with: addresses, masked vector loops, and fused expressions."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from theano_wrapper.backends.native.assembler import Code
from theano_wrapper.backends.native.fusion import reach
from theano_wrapper.backends.native.ir import COMPUTED, ROWS, Node, Shape
from theano_wrapper.backends.native.jit import Target
from theano_wrapper.backends.native.mathematics import COSTLY, FUNCTIONS
from theano_wrapper.backends.native.plan import Plan, View, dense_strides
from theano_wrapper.backends.native.values import Value

# A row and a column. Each is a number, a Value, or None outside the loop over that axis.
Position = list[Any]


class Kernel:
    """A function being written for one task.

    It takes whatever it asks for through ``need``, and ``needs`` then tells the caller what to
    pass. A thread does the positions ``low`` to ``high`` of an axis of length ``extent``.
    """

    def __init__(self, code: Code, plan: Plan, target: Target, indexed: bool) -> None:
        self.code, self.plan, self.target, self.indexed = code, plan, target, indexed
        self.needs: dict[Any, Value] = {}
        self.extent = 1

    def need(self, what: Any, dtype: str = "int64") -> Value:
        if what not in self.needs:
            self.needs[what] = self.code.parameter(dtype)
        return self.needs[what]

    def report(self, failed: Value, fault: int) -> None:
        """Make the call raise if any lane of ``failed`` is true."""
        with self.code.when(failed.any()):
            self.need("fault", "ptr").store(fault)

    def address(self, view: View, position: Position) -> Value:
        offset: Any = view.offset
        for axis, (place, stride) in enumerate(zip(position, view.strides, strict=True)):
            if stride:
                place = self.data_row(place) if view.home == "rows" and axis == 0 else place
                term = place if stride == 1 else place * stride
                offset = term if isinstance(offset, int) and not offset else offset + term
        return self.need((view.home, view.place), "ptr").at(offset, view.dtype)

    def data_row(self, row: Any) -> Value:
        """Return which row of the caller's arrays is this row of the block."""
        row = self.need("start") + row
        return self.need("index", "ptr").at(row, "int64").load("int64") if self.indexed else row

    def span(self, shape: Shape, axis: int, split: int) -> tuple[Any, Any]:
        """Return the range to loop over, which along the axis ``split`` is this thread's share."""
        if axis == split and shape[axis] != 1:
            self.extent = shape[axis]
            return self.need("low"), self.need("high")
        return 0, self.need("block_rows") if shape[axis] == ROWS else shape[axis]

    def lanes(self, shape: Shape, axis: int, views: Sequence[View], dtypes: Sequence[str]) -> int:
        """Return the length of vectors along ``axis``: 1 if a view is not contiguous that way."""
        if shape[axis] == 1 or any(view.strides[axis] > 1 for view in views):
            return 1
        sizes = [np.dtype(dtype).itemsize for dtype in dtypes if "f" in dtype]
        return self.target.vector_bytes // min(sizes, default=4)

    def vectors(
        self, start: Any, stop: Any, lanes: int, long: bool = False
    ) -> Iterator[tuple[Any, Value | None]]:
        """Yield a position and a mask twice: inside the loop of whole vectors, and for the rest."""
        code = self.code
        if lanes > 1 and self.target.has("avx512f") and (long or isinstance(stop, Value)):
            # Masks cost next to nothing here, and one copy of the body compiles in half the time.
            with code.loop(start, stop, lanes) as position:
                yield position, code.first_lanes(stop - position, lanes)
            return
        whole = stop if lanes == 1 else stop - ((stop - start) & (lanes - 1))
        if (start < whole) is not False:
            with code.loop(start, whole, lanes) as position:
                yield position, None
        if lanes > 1 and (rest := whole < stop) is not False:
            with code.when(rest):
                yield whole, code.first_lanes(stop - whole, lanes)


class Expression:
    """The elementwise work behind ``roots``, in vectors along ``axis``.

    A root is loaded if it is stored, unless it is the ``fresh`` one that this kernel makes.
    """

    def __init__(
        self,
        kernel: Kernel,
        roots: Sequence[Node],
        outputs: Sequence[View] = (),
        fresh: Node | None = None,
    ) -> None:
        self.kernel, self.shape, self.outputs = kernel, roots[0].shape, outputs
        plan, everything = kernel.plan, reach(roots, kernel.plan.stored - {fresh})
        computed = {
            x for x in everything if x.op in COMPUTED and (x is fresh or x not in plan.stored)
        }
        self.steps = reach(roots, set(everything) - computed)
        self.loads = {
            x: plan.view_through(x) if x is fresh else plan.view(x)
            for x in self.steps
            if x not in computed
        }
        # A broadcast does not change along the axes that it adds.
        sources = {x: x if x in self.loads else x.unfilled for x in self.steps}
        self.varies = {x: (s.shape[0] != 1, s.shape[1] != 1) for x, s in sources.items()}
        self.long = any(x.op == "map" and x.attr[0] in COSTLY for x in computed)

        self.axis = int(not roots[0].by_column)
        views, dtypes = [*self.loads.values(), *outputs], [x.dtype for x in self.steps]
        self.lanes = kernel.lanes(self.shape, self.axis, views, dtypes)
        if self.lanes == 1:
            self.axis = int(self.shape[1] > 1)

    def flatten(self) -> None:
        """Treat whole contiguous arrays as one long row, so that any shape can share the kernel."""
        whole = (dense_strides(self.shape), (0, 0))
        if (
            ROWS not in self.shape
            and all(view.strides in whole for view in (*self.loads.values(), *self.outputs))
            and all(node.op != "iota" for node in self.steps)
        ):
            self.shape, self.axis = (1, self.shape[0] * self.shape[1]), 1
            self.loads = {x: _as_row(view) for x, view in self.loads.items()}
            self.outputs = [_as_row(view) for view in self.outputs]
            self.varies = {x: (False, any(varies)) for x, varies in self.varies.items()}

    def place(self, along: Any, across: Any) -> Position:
        """Return the position that is ``along`` the vectors and ``across`` them."""
        return [across, along] if self.axis else [along, across]

    def vectors(self, start: Any, stop: Any) -> Iterator[tuple[Any, Value | None]]:
        return self.kernel.vectors(start, stop, self.lanes, self.long)

    def evaluate(
        self, known: dict[Node, Value], position: Position, mask: Value | None = None
    ) -> dict[Node, Value]:
        """Return ``known``, and each further step that needs only the axes in ``position``."""
        values = dict(known)
        for node in self.steps:
            pairs = zip(self.varies[node], position, strict=True)
            if node not in values and not any(varies and p is None for varies, p in pairs):
                # What is the same in every lane is a scalar until it meets a vector.
                lanes = self.lanes if self.varies[node][self.axis] else 1
                values[node] = self._step(
                    node, values, position, lanes, mask if lanes > 1 else None
                )
        return values

    def _step(
        self, node: Node, values: dict[Node, Value], at: Position, lanes: int, mask: Value | None
    ) -> Value:
        kernel, code = self.kernel, self.kernel.code
        if node in self.loads:
            return kernel.address(self.loads[node], at).load(node.dtype, lanes, mask)
        if node.op == "const":
            return code.const(node.attr, node.dtype)
        if node.op == "count":
            return kernel.need("count")
        if node.op == "iota":
            place = kernel.need("start") + at[0] if node.has_rows else code.number(at[node.attr])
            return place.to(node.dtype).splat(lanes) + code.vector(range(lanes), node.dtype)
        name, args = node.attr[0], [values[x].splat(lanes) for x in node.args]
        if name == "checked":
            kernel.report(~args[0] if mask is None else ~args[0] & mask, node.attr[1])
            return args[1]
        return args[0].to(node.dtype) if name == "cast" else FUNCTIONS[name](*args)


def _as_row(view: View) -> View:
    return view._replace(strides=(0, int(any(view.strides))))
