"""What every benchmark shares: a stopwatch, and one JSON line per case."""

import json
import time


def seconds(function, *args, **kwargs):
    """Return the wall time of one call, and its result."""
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return time.perf_counter() - start, result


def report(name, ours, peer, unit, *, higher_is_better=False, **more):
    """Print a case. Its ratio is above 1 where lmfmri is better."""
    ratio = ours / peer if higher_is_better else peer / ours
    figures = {"ours": ours, "peer": peer, "ratio": ratio}
    rounded = {key: float(f"{value:.4g}") for key, value in figures.items()}
    print(json.dumps({"name": name, **rounded, "unit": unit, **more}), flush=True)


def rate(name, events, **more):
    """Print the share of some events that happened, and their number."""
    figures = {"share": sum(events) / len(events), **more}
    rounded = {key: round(float(value), 4) for key, value in figures.items()}
    print(json.dumps({"name": name, "n": len(events), **rounded}), flush=True)
