"""The dense matrix product, compiled once for each dtype and shared by all graphs.

Every element of a result is one chain of multiply-adds along the inner axis, whatever the tile,
so results do not depend on how the work is split.
"""

from functools import cache

import numpy as np

from theano_wrapper.backends.native.assembler import Code, Module
from theano_wrapper.backends.native.jit import Machine, Target
from theano_wrapper.backends.native.values import Value

# The most that is copied into a panel of B, per byte of vector width. Deep panels spare passes
# over C. Up to _FEW rows, though, half that depth is quicker, as it stays in the first-level cache.
_PANEL_BYTES_PER_VECTOR_BYTE = 1024
_THIN, _FEW = 2, 48


class _Product:
    """Writes ``gemm(c, ldc, a, a_down, a_across, b, b_down, b_across, m, n, k, add)``.

    It sets C to A @ B, or adds that to C. C's rows and either B's rows or columns are contiguous.
    """

    def __init__(self, target: Target, dtype: str) -> None:
        self.module, self.dtype = Module(), dtype
        self.lanes = target.vector_bytes // np.dtype(dtype).itemsize
        self.widest = 4 if target.registers == 32 else 2
        # Without fused multiply-add, each product needs a spare register.
        self.sums = target.registers * 3 // 4 if target.has("fma") or not target.is_x86 else 8
        self.panel_bytes = _PANEL_BYTES_PER_VECTOR_BYTE * target.vector_bytes
        self.depth = self.panel_bytes // (self.widest * target.vector_bytes)
        self.slack = self.lanes * self.widest * target.vector_bytes
        self._driver()

    def _driver(self) -> None:
        code, lanes, dtype = Code(self.module), self.lanes, self.dtype
        kinds = ["ptr", "int64", *["ptr", "int64", "int64"] * 2, *["int64"] * 4]
        c, ldc, a, a_down, a_across, b, b_down, b_across, m, n, k, add = map(code.parameter, kinds)
        packed = code.stack(self.panel_bytes + self.slack)
        code.leave_if((m <= 0) | (n <= 0), 0)
        # Copying B pays only if several rows then read it.
        direct = (m <= _THIN) & b_across.eq(1)
        deepest = (m > _FEW).where(self.depth, self.depth // 2)
        blocks = ((k + deepest - 1) // deepest).at_least(1)
        depth = ((k + blocks - 1) // blocks).at_least(1)
        with code.loop(0, k.at_least(1), depth) as k0:
            deep, adding = (k - k0).at_most(depth), add | k0
            column = code.cell(0)
            with code.repeat() as again:
                j = column.value
                left = (n - j + (lanes - 1)) // lanes
                # Three and two vectors run faster than four and one.
                vectors = left.eq(self.widest + 1).where(self.widest - 1, left.at_most(self.widest))
                width = (n - j).at_most(vectors * lanes)
                source = b.at(k0 * b_down + j * b_across, dtype)
                pitch = vectors * lanes
                with code.when(~direct):
                    with code.when(b_across.eq(1)):
                        self._pack(code, packed, pitch, source, b_down, deep, width)
                    with code.when(b_across.ne(1)):
                        self._pack_transposed(code, packed, pitch, source, b_across, deep, width)
                panel = [direct.where(source, packed), direct.where(b_down, pitch)]
                first = [c.at(j, dtype), ldc, a.at(k0 * a_across, dtype), a_down, a_across]
                for count in range(1, self.widest + 1):
                    with code.when(vectors.eq(count)):
                        args = [*first, *panel, m, width, deep, adding]
                        code.call(f"@{self._panel(count)}", args, "int64")
                column.value = j + pitch
                again(column.value < n)
        self.module.add(code, "gemm")

    def _pack(
        self, code: Code, packed: Value, pitch: Value, b: Value, ldb: Value, k: Value, n: Value
    ) -> None:
        lanes, dtype = self.lanes, self.dtype
        last = pitch - lanes
        mask = code.first_lanes(n - last, lanes)
        with code.loop(0, k) as i:
            source, target = b.at(i * ldb, dtype), packed.at(i * pitch, dtype)
            for j in range(0, (self.widest - 1) * lanes, lanes):
                with code.when(last > j):
                    target.at(j, dtype).store(source.at(j, dtype).load(dtype, lanes))
            target.at(last, dtype).store(source.at(last, dtype).load(dtype, lanes, mask))

    def _pack_transposed(
        self, code: Code, packed: Value, pitch: Value, b: Value, ldb: Value, k: Value, n: Value
    ) -> None:
        lanes, dtype, half = self.lanes, self.dtype, self.lanes // 2
        zips = [[h + i // 2 + lanes * (i % 2) for i in range(lanes)] for h in (0, half)]
        with code.loop(0, n, lanes) as j:
            starts = [b.at((j + i).at_most(n - 1) * ldb, dtype) for i in range(lanes)]
            with code.loop(0, k, lanes) as k0:
                mask = code.first_lanes(k - k0, lanes)
                rows = [start.at(k0, dtype).load(dtype, lanes, mask) for start in starts]
                # Interleaving the two halves log2(lanes) times transposes the square.
                for _ in range(lanes.bit_length() - 1):
                    rows = [rows[i].shuffle(rows[i + half], z) for i in range(half) for z in zips]
                target = packed.at(k0 * pitch + j, dtype)
                for row in rows:
                    target.store(row)
                    target = target.at(pitch, dtype)

    def _panel(self, vectors: int) -> str:
        """Write the function that multiplies all the rows of A by a panel ``vectors`` wide."""
        code, lanes, dtype = Code(self.module), self.lanes, self.dtype
        kinds = ["ptr", "int64", "ptr", "int64", "int64", "ptr", *["int64"] * 5]
        c, ldc, a, a_down, a_across, b, ldb, m, n, k, add = map(code.parameter, kinds)
        masks = [*[None] * (vectors - 1), code.first_lanes(n - (vectors - 1) * lanes, lanes)]
        columns = list(zip(range(0, vectors * lanes, lanes), masks, strict=True))

        def tile(top: Value, height: int) -> None:
            # Rows past the end repeat the last one, and so store what it stores.
            rows = [top, *[(top + i).at_most(m - 1) for i in range(1, height)]]
            starts = [a.at(row * a_down, dtype) for row in rows]
            outputs = [c.at(row * ldc, dtype) for row in rows]
            places = [(output, j, mask) for output in outputs for j, mask in columns]
            sums = [code.cell(code.const(0, dtype, lanes)) for _ in places]
            with code.when(add.ne(0)):
                for total, (output, j, mask) in zip(sums, places, strict=True):
                    total.value = output.at(j, dtype).load(dtype, lanes, mask)
            thin = height == _THIN
            with code.loop(0, k) as i:
                line, along = b.at(i * (ldb if thin else vectors * lanes), dtype), i * a_across
                right = [
                    line.at(j, dtype).load(dtype, lanes, x if thin else None) for j, x in columns
                ]
                for row, start in enumerate(starts):
                    left = start.at(along, dtype).load(dtype).splat(lanes)
                    for total, vector in zip(sums[row * vectors :], right, strict=False):
                        total.value = left.times_plus(vector, total.value)
            for total, (output, j, mask) in zip(sums, places, strict=True):
                output.at(j, dtype).store(total.value, mask)

        height = min(8, self.sums // vectors)
        spare = m - m // height * height
        tall = (spare > (2 * _THIN if vectors > 2 else _THIN)).where(m, m - spare)
        with code.loop(0, tall, height) as top:
            tile(top, height)
        with code.loop(tall, m, _THIN) as top:
            tile(top, _THIN)
        return self.module.add(code)


def gemm_module(target: Target, dtype: str) -> Module:
    """Return the IR of the product."""
    return _Product(target, dtype).module


@cache
def gemm_machine(target: Target, dtype: str) -> Machine:
    """Return the product's code, which lives as long as the process."""
    return Machine(gemm_module(target, dtype), target)
