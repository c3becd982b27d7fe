"""Settings for the whole suite."""

import pytensor
import pytest
from pytensor.compile.mode import Mode

from theano_wrapper import backends
from theano_wrapper.backends import cache


@pytest.fixture(autouse=True, scope="session")
def python_linker():
    """Interpret what goes through ``pytensor.function``, whose default mode compiles slowly."""
    with pytensor.config.change_flags(cxx="", mode=Mode("py", None)):
        yield


@pytest.fixture
def compiled(monkeypatch):
    """Start from an empty cache of compiled code, and list the graphs compiled from then on."""
    graphs, compile_graph = [], backends._compile

    def record(graph, backend):
        graphs.append(graph)
        return compile_graph(graph, backend)

    monkeypatch.setattr(cache, "_entries", type(cache._entries)())
    monkeypatch.setattr(backends, "_compile", record)
    return graphs
