"""Compare the native back end with PyTensor's Python linker on random graphs.

Every argument and the workspace touch an unreadable page at one end, and every buffer inside the
workspace lies between canaries. Run ``python -m tests.native.fuzz [cases] [first seed]``.
"""

import ctypes
import dataclasses
import faulthandler
import mmap
import sys
import warnings
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytensor
from pytensor.compile.mode import Mode
from pytensor.link.vm import VMLinker
from scipy import sparse
from tqdm import tqdm

from tests.native.graphs import RandomGraph
from theano_wrapper.backends.base import Graph
from theano_wrapper.backends.native import arguments, compiler, jit, plan, resources, run, stage

CANARY, GAP = 0xFF, 128
AVX2 = "+avx,+avx2,+fma,+sse4.2"


def targets():
    """Return the host, and the lesser instruction sets that it can also run."""
    host = jit.host()
    found = {"host": host}
    if host.has("avx2"):
        found["avx2"] = dataclasses.replace(host, cpu="haswell", features=AVX2)
    if host.is_x86:
        found["baseline"] = dataclasses.replace(host, cpu="x86-64", features="")
    return found


def guarded(array, at_end):
    """Return a copy of ``array`` that starts or ends at a page which may not be touched."""
    page = mmap.PAGESIZE
    body = -(-max(array.nbytes, 1) // page) * page
    memory = np.frombuffer(mmap.mmap(-1, body + 2 * page), np.uint8)
    for offset in (0, page + body):
        address = ctypes.c_void_p(memory.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = page + (body - array.nbytes if at_end else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def expected_results(case):
    """Return the oracle's outputs and updates, and the size of the largest value on the way."""
    results = [*case.outputs, *[new.astype(old.dtype) for old, new in case.updates.items()]]
    mode = Mode(VMLinker(use_cloop=False, c_thunks=False), None)
    dense = [v.toarray() if sparse.issparse(v) else v for v in case.values]
    with pytensor.config.change_flags(cxx="", mode=mode), warnings.catch_warnings(action="ignore"):
        graphs = [*results, *[term.x for term in case.terms]]
        values = pytensor.function(list(case.inputs), graphs, on_unused_input="ignore")(*dense)
    # The Python linker sometimes computes in a wider dtype than the graph declares.
    values = [np.asarray(value, x.dtype) for value, x in zip(values, graphs, strict=True)]
    floats = [v for v in values if v.dtype.kind == "f"]
    return values[: len(results)], max(np.abs(v[np.isfinite(v)]).max(initial=1) for v in floats)


def native_results(function, extents, case, shapes, threads):
    """Call ``function`` on guarded arrays, and return its outputs and updates."""
    at_end, workspaces = threads == 1, []
    outputs = [np.full(shape, 7, x.dtype) for shape, x in zip(shapes, case.outputs, strict=False)]
    plain, _ = arguments.conform(function._arguments, [*case.values, *outputs])
    arrays = [guarded(array, at_end) for array in plain]
    if case.csr:
        arrays[2] = guarded(case.values[0].indptr.astype(np.int64), at_end)[:-1]

    def borrow(size):
        workspaces.append(guarded(np.full(size, CANARY, np.uint8), at_end))
        return size, workspaces[-1].ctypes.data, workspaces[-1]

    with (
        mock.patch.multiple(run, borrow=borrow, give_back=lambda _: None),
        mock.patch.object(resources, "team", lambda _: nullcontext(threads)),
        mock.patch.object(function, "_count_rows", lambda _: case.rows),
    ):
        assert function._call_with_care(tuple(arrays), convert=False) == 0
    for workspace in workspaces[0].reshape(-1, function._size):
        for start, stop in extents:
            workspace[start:stop] = CANARY
        assert (workspace == CANARY).all(), "a kernel wrote outside its buffer"
    given = dict(zip(case.inputs, arrays[2 * case.csr :], strict=False))
    for x, value in list(zip(case.inputs, case.values, strict=True))[case.csr :]:
        if x not in case.updates:
            np.testing.assert_array_equal(given[x], value, "an input was changed")
    return [*arrays[-len(outputs) :], *[given[x] for x in case.updates]]


def check(seed, target):
    """Check one random graph, on one thread and on several."""
    case = RandomGraph(seed)
    expected, scale = expected_results(case)
    graph = Graph(case.inputs, case.outputs, case.updates)
    with (
        mock.patch.object(jit, "host", lambda: target),
        mock.patch.object(plan, "GAP", GAP),
        # Half of the cases share out even the smallest kernels.
        mock.patch.object(stage, "_SOLO_WORK", stage._SOLO_WORK * (seed % 2)),
    ):
        function, extents = run.NativeFunction(graph), compiler.plan_graph(graph, 0)[0].extents
    shapes = [value.shape for value in expected]
    alone = native_results(function, extents, case, shapes, 1)
    together = native_results(function, extents, case, shapes, 3 if seed % 5 == 0 else 2)
    tolerance = scale * (2e-4 if case.dtype == "float32" else 1e-11)
    for wanted, one, many in zip(expected, alone, together, strict=True):
        np.testing.assert_allclose(one, wanted, rtol=0, atol=tolerance, strict=True)
        np.testing.assert_array_equal(many, one, "the result depends on the number of threads")


def main(cases=21_000, first=0):
    faulthandler.enable()
    choices, failures = list(targets().items()), 0
    for seed in tqdm(range(first, first + cases), mininterval=5):
        name, target = choices[seed % len(choices)]
        try:
            check(seed, target)
        except Exception as error:
            failures += 1
            tqdm.write(f"seed {seed} on {name}: {type(error).__name__}: {str(error)[:400]}")
    print(f"{cases - failures} passed, {failures} failed")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
