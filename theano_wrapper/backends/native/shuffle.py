"""Fisher-Yates shuffling, drawing from a Mersenne Twister just as ``RandomState`` does."""

from theano_wrapper.backends.native.assembler import Code, Module
from theano_wrapper.backends.native.values import Value
from theano_wrapper.backends.shuffling import WORDS


def _twist(code: Code, state: Value) -> None:
    with code.loop(0, WORDS) as i:
        places = [i, *[(i + d >= WORDS).where(i + (d - WORDS), i + d) for d in (1, 397)]]
        this, after, far = (state.at(place, "uint32").load("uint32") for place in places)
        mixed = (this & 0x80000000) | (after & 0x7FFFFFFF)
        state.at(i, "uint32").store(far ^ (mixed >> 1) ^ (-(mixed & 1) & 0x9908B0DF))


def _temper(word: Value) -> Value:
    word ^= word >> 11
    word ^= (word << 7) & 0x9D2C5680
    word ^= (word << 15) & 0xEFC60000
    return word ^ (word >> 18)


def shuffle_module() -> Module:
    """Return the IR of ``shuffle(order, count, shuffler)``."""
    code = Code(Module())
    order, count, state = map(code.parameter, ("ptr", "int64", "ptr"))
    code.leave_if(count < 2, 0)
    top, used = (
        code.cell(count - 1),
        code.cell(state.at(WORDS, "uint32").load("uint32").to("int64")),
    )
    with code.repeat() as again:
        with code.when(used.value >= WORDS):
            _twist(code, state)
            used.value = code.const(0)
        draw = _temper(state.at(used.value, "uint32").load("uint32"))
        used.value += 1
        i = top.value
        zeros = code.call("llvm.ctlz.i64", [i, code.const(1, "bool")], "int64")
        j = draw.to("int64") & (code.const(-1, "uint64") >> zeros)
        # A draw that is too large swaps nothing, which is cheaper than a branch.
        here, there = order.at(i, "int64"), order.at(j.at_most(i), "int64")
        first, second = here.load("int64"), there.load("int64")
        here.store(second)
        there.store(first)
        top.value = i - (j <= i).to("int64")
        again(top.value > 0)
    state.at(WORDS, "uint32").store(used.value.to("uint32"))
    code.module.add(code, "shuffle")
    return code.module
