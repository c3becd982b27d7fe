"""A short run of the fuzzer, and code generation for another architecture."""

import llvmlite.binding as llvm
import pytest

from tests.native import fuzz
from tests.native.graphs import RandomGraph
from theano_wrapper.backends.base import Graph
from theano_wrapper.backends.native import compiler, gemm, jit, runtime


@pytest.mark.parametrize("seed", range(50))
@pytest.mark.parametrize("name", fuzz.targets())
def test_random_graphs_match_the_python_linker(name, seed):
    fuzz.check(seed + 1000 * len(name), fuzz.targets()[name])


def test_code_can_be_emitted_for_arm():
    jit.host()
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    arm = jit.Target("aarch64-unknown-linux-gnu", "generic", "+neon")
    cases = map(RandomGraph, range(6))
    plans = [compiler.plan_graph(Graph(c.inputs, c.outputs, c.updates), 0)[0] for c in cases]
    modules = [runtime.runtime_module(arm), compiler.write_stages(plans, arm, indexed=True)[0]]
    modules += [module.library for module in modules]
    listings = [
        arm.machine().emit_assembly(llvm.parse_assembly(str(module)))
        for module in [*modules, gemm.gemm_module(arm, "float32")]
    ]
    assert all("ret" in listing for listing in listings)
    assert "fmla" in listings[-1]
