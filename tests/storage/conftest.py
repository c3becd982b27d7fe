from functools import cache

import pytest

from tests.storage.cases import make
from theano_wrapper import load, save


@pytest.fixture
def path(tmp_path):
    return tmp_path / "modèle.h5"


@pytest.fixture
def reloaded(path):
    def through_a_file(model):
        save(model, path)
        return load(path)

    return through_a_file


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """The bytes of a case's file."""
    path = tmp_path_factory.mktemp("saved") / "model.h5"

    @cache
    def content(name):
        save(make(name), path)
        return path.read_bytes()

    return content
