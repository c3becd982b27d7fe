"""Run the benchmarks, each in a process of its own: ``python -m benchmarks [NAME ...]``."""

import platform
import subprocess
import sys
from importlib.metadata import version

from theano_wrapper.backends.native.jit import host
from theano_wrapper.backends.native.resources import thread_limit

COMMANDS = {
    "training": ["training"],
    "interfaces": ["interfaces"],
    "tables": ["tables"],
    "table-sizes": ["tables", "--scaling"],
    "bob": ["bob"],
    "memmap": ["memmap"],
    "distributed": ["distributed"],
}
PACKAGES = "pytensor llvmlite numpy scikit-learn torch jax optax numba onnxruntime dask"

names = sys.argv[1:] or list(COMMANDS)
if not set(names) <= set(COMMANDS):
    sys.exit(f"Choose from: {', '.join(COMMANDS)}")
print(f"{thread_limit()} threads on {host().cpu}, Python {platform.python_version()}")
print(", ".join(f"{package} {version(package)}" for package in PACKAGES.split()))
for name in names:
    print(f"\n## {name}", flush=True)
    module, *options = COMMANDS[name]
    subprocess.run([sys.executable, "-m", f"benchmarks.{module}", *options], check=True)
