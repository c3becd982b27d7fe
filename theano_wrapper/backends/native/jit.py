"""Turning LLVM IR into machine code for a processor."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from threading import Thread

import llvmlite.binding as llvm

from theano_wrapper.backends.cache import compile_lock
from theano_wrapper.backends.native.assembler import Module


@dataclass(frozen=True)
class Target:
    """A processor, as LLVM names it."""

    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and not self.has("avx512f") else 32

    def machine(self, optimise: bool = True) -> llvm.TargetMachine:
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(self.cpu, self.features, opt=int(optimise), jit=True)


@cache
def host() -> Target:
    """Return the processor that this process runs on."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


class Machine:
    """A module's machine code, and that of the library that it calls. Both are freed with it."""

    def __init__(self, module: Module, target: Target) -> None:
        imports = dict(module.imports)
        if module.library:
            self._library = Machine(module.library, target)
            imports.update({name: partial(self._library.address, name) for name in module.library})
        with compile_lock:
            # A context and a target machine die with their engine, so neither is shared.
            parsed = llvm.parse_assembly(str(module), llvm.create_context())
            # Code generation aborts the process on bad IR, where this raises.
            parsed.verify()
            self._engine = llvm.create_mcjit_compiler(parsed, target.machine(module.optimise))
            for name in imports.keys() & module.declarations:
                self._engine.add_global_mapping(parsed.get_function(name), imports[name]())
        self.generated = False

    def generate(self) -> None:
        """Do the slow part, which does not hold the GIL. Doing it twice is harmless."""
        self._engine.finalize_object()
        self.generated = True

    def address(self, name: str) -> int:
        with compile_lock:
            if not self.generated:
                self.generate()
            return self._engine.get_function_address(name)


@contextmanager
def generating(*machines: Machine) -> Iterator[None]:
    """Generate code in other threads while the block runs."""
    threads = [Thread(target=machine.generate) for machine in machines if not machine.generated]
    with compile_lock, ExitStack() as stack:
        for thread in threads:
            # Without a thread, the code is generated when it is first needed.
            with suppress(RuntimeError):
                thread.start()
                stack.callback(thread.join)
        yield
