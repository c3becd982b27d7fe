"""Write a file of each model kind, with its predictions: python -m tests.storage.write_fixtures

They go into the folder of the present format version. Once a release has written that version,
its folder is never written again: raise the version instead.
"""

from pathlib import Path

import numpy as np

from tests.storage.cases import CASES, behaviour, make
from theano_wrapper import save
from theano_wrapper.storage.files import VERSION

FIXTURES = Path(__file__).parent / "fixtures"


def main():
    folder, expected = FIXTURES / f"v{VERSION}", {}
    folder.mkdir(parents=True, exist_ok=True)
    for name in CASES:
        model = make(name)
        save(model, folder / f"{name}.h5")
        expected.update({f"{name}.{key}": value for key, value in behaviour(name, model).items()})
    np.savez_compressed(folder / "expected.npz", **expected)


if __name__ == "__main__":
    main()
