"""Test and then measure everything on this machine's GPU: python -m benchmarks.gpu [MATRIX_OR_EDGE_LIST ...]

It needs torch, NumPy, pyarrow, psutil, rich, pytest and a built distgnn.
The tests fail if UVA falls back to copies.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from benchmarks import gpu_ops, gpu_pipeline, harness

NO_TESTS = 5  # pytest's exit status for a file without GPU tests


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no GPU. `make test-cuda` runs the checks that need none.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {harness.machine()}\n", flush=True)
    started, root = time.monotonic(), Path(__file__).parent.parent
    # Most of the tests' time goes into compiling kernels, on one core per process.
    files = [path for folder in ("cuda", "gpu") for path in sorted((root / "tests" / folder).glob("test_*.py"))]
    pytest, failed = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-p", "no:cacheprovider"], False
    with tempfile.TemporaryDirectory() as folder:
        runs = []
        for i, path in enumerate(files):
            with Path(folder, str(i)).open("w") as log:
                environment = os.environ | {"OMP_NUM_THREADS": "2"}
                runs.append(subprocess.Popen([*pytest, path], cwd=root, env=environment, stdout=log, stderr=log))
        for i, run in enumerate(runs):
            if run.wait() != NO_TESTS:
                print(files[i].relative_to(root), Path(folder, str(i)).read_text(), sep="\n", flush=True)
                failed |= run.returncode != 0
    if failed:
        print("Tests failed, so these figures may be of wrong results.\n")
    gpu_pipeline.main([])  # first, since the profiler that times the ops slows down what follows it
    gpu_ops.main(sys.argv[1:])
    print(f"All this took {time.monotonic() - started:.0f} s.")
    sys.exit("Tests failed: see above." if failed else 0)


if __name__ == "__main__":
    main()
