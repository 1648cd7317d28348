"""The memory that `nested_ridge` takes beyond its inputs, at ten times the paper's size.

The data are SIMULATED noise. Each case has a process of its own. The peer is the budget.
"""

import resource
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import psutil
from harness import report
from ridge import SCANS, VOXELS

from lmfmri.encoding import nested_ridge
from lmfmri.encoding.sizing import USUAL_MEMORY_GB

CASES = {"voxels": (768, 10 * VOXELS), "features": (38_400, 1000)}
ALPHAS = [1e3, 1e5]


def growth_gb(n_features, n_voxels):
    rng = np.random.default_rng(0)
    designs, responses = (
        [rng.standard_normal((n, width), np.float32) for n in SCANS]
        for width in (n_features, n_voxels)
    )
    before = psutil.Process().memory_info().rss
    r = nested_ridge(designs, responses, ALPHAS, device="cpu").r
    assert abs(r.mean()) < 0.005 < r.std(), "noise should score about zero"
    return (1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1e9


def main():
    for name, size in CASES.items():
        with ProcessPoolExecutor(1) as process:
            used = process.submit(growth_gb, *size).result()
        report(f"ten times the {name}", used, USUAL_MEMORY_GB, "GB")


if __name__ == "__main__":
    main()
