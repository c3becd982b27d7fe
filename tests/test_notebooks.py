"""The example notebooks run, and are committed with clean outputs."""

import re
from pathlib import Path

import nbformat
import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpecManager

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "examples").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@pytest.fixture(scope="module")
def execute(tmp_path_factory):
    """Run code in one kernel, since starting it and importing take longer than a notebook."""
    folder = tmp_path_factory.mktemp("notebooks")
    # With no folders to search, the kernel is this interpreter's.
    manager = KernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    manager.start_kernel(cwd=folder, extra_arguments=["--HistoryManager.enabled=False"])
    client = manager.client()
    client.start_channels()

    def run(code):
        messages = []
        reply = client.execute_interactive(code, timeout=120, output_hook=messages.append)
        assert reply["content"]["status"] == "ok", "\n".join(reply["content"]["traceback"])
        return [message["content"] for message in messages]

    try:
        client.wait_for_ready(120)
        run(f"import sys; sys.path.insert(0, {str(ROOT)!r})\n%matplotlib inline")
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def code_cells(path):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


def count_pictures(outputs):
    return sum("image/png" in output.get("data", {}) for output in outputs)


def complaints(outputs):
    return [output for output in outputs if output.get("name") == "stderr" or "ename" in output]


def test_the_notebooks_are_found():
    assert len(NOTEBOOKS) == 5


@each_notebook
def test_a_notebook_runs_without_warnings_and_draws_its_pictures(path, execute):
    execute("%reset -f")
    for cell in code_cells(path):
        outputs = execute(cell.source)
        assert not complaints(outputs)
        assert count_pictures(outputs) == count_pictures(cell.outputs)


@each_notebook
def test_a_notebook_is_committed_small_and_run_from_the_top(path):
    cells = code_cells(path)
    outputs = [output for cell in cells for output in cell.outputs]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert count_pictures(outputs) > 0
    assert not complaints(outputs)
    assert path.stat().st_size < 400_000
    text = re.sub(r'"image/png": ".*"', "", path.read_text(encoding="utf-8"))
    assert not re.search(r"/(home|root|tmp|Users|usr|work)/|site-packages", text)
