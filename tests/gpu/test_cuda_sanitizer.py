"""The kernels under compute-sanitizer, on shapes that between them reach every one."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.server import BUILD

RUNS = [
    ("memcheck", "f32_odd"),
    ("memcheck", "f16_large_group"),
    ("memcheck", "q6_k"),
    ("memcheck", "q4_k_m"),
    ("memcheck", "mixed"),
    ("memcheck", "test_sampling"),
    ("synccheck", "mixed"),
    ("racecheck", "q4_k_m"),
]


def sanitize(tool, shape):
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
    # cuBLASLt's kernels are not ours to check.
    command += ["--kernel-name-exclude", "kns=nvjet"]
    command += [BUILD / "test_cuda_backend", shape, "--instrumented"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="no compute-sanitizer")
def test_kernels_are_clean():
    with ThreadPoolExecutor(len(RUNS)) as pool:
        results = list(pool.map(sanitize, *zip(*RUNS, strict=True)))
    for run, result in zip(RUNS, results, strict=True):
        assert result.returncode == 0, f"{run}\n{result.stdout[:4000]}\n{result.stderr}"
        assert f"OK ] {run[1]}" in result.stdout
