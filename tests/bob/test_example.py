"""The example program."""

import runpy
from pathlib import Path


def test_example_learns_the_digits():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "bob_rprop.py"))
    assert example["main"]() > 0.93
