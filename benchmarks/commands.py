"""Each command and its Python twin, on new outputs (cold) and again on the same ones (warm).

The inputs are SIMULATED. Every call is a new process, and so includes its imports.
There is no peer.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import seconds

from lmfmri.data.simulate import simulate_study
from lmfmri.erp.trials.simulate import simulate_trials

STUDY, MODEL = "study/study.yaml", "distilbert/distilgpt2"
# Each command's arguments, and the same call from Python. OUT stands for the output.
CALLS = {
    "score": (f"{STUDY} --model random --out OUT", f"'{STUDY}', 'random', 'OUT'"),
    "status": ("OUT", "'OUT'"),
    "report": ("OUT", "'OUT'"),
    "export": (f"{STUDY} --model random --out OUT", f"'{STUDY}', 'random', 'OUT'"),
    "run": ("sweep.py --dry-run --out OUT", "'sweep.py', 'OUT', dry_run=True"),
    "surprisal": (f"lines.txt --model {MODEL} --out OUT.csv", f"'lines.txt', '{MODEL}', 'OUT.csv'"),
    "erp": (
        "trials.csv --predictor true_surprisal --out OUT",
        "'trials.csv', 'true_surprisal', 'OUT'",
    ),
}


def timed(name, folder, *arguments):
    options = {"cwd": folder, "check": True, "capture_output": True}
    cold, warm = (
        seconds(subprocess.run, [sys.executable, *arguments], **options)[0] for _ in range(2)
    )
    print(
        json.dumps({"name": name, "cold": round(cold, 2), "warm": round(warm, 2), "unit": "s"}),
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commands", nargs="+", choices=CALLS, default=list(CALLS))
    parser.add_argument("--subjects", type=int, default=8)
    parser.add_argument("--scans", type=int, default=150, help="in each of four runs")
    parser.add_argument("--voxel-mm", type=int, default=8)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        simulate_study(folder / "study", args.subjects, 4, args.scans, args.voxel_mm)
        simulate_trials(folder / "trials.csv")
        text = (folder / "study/run1.txt").read_text()
        (folder / "lines.txt").write_text(text.replace(". ", ".\n"))
        script = (
            f"from lmfmri.sweep import Sweep\nsweep = Sweep(study='{STUDY}', models=['random'])"
        )
        (folder / "sweep.py").write_text(script)
        timed("lmfmri --help", folder, "-m", "lmfmri", "--help")
        for command in args.commands:
            words, call = CALLS[command]
            timed(
                f"lmfmri {command}",
                folder,
                "-m",
                "lmfmri",
                command,
                *words.replace("OUT", "a").split(),
            )
            code = f"from lmfmri import api; api.{command}({call.replace('OUT', 'b')})"
            timed(f"api.{command}", folder, "-c", code)


if __name__ == "__main__":
    main()
