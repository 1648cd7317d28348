"""Preparing a subject beside a plain NiftiMasker loop, on SIMULATED files of the real size.

Each run is 73 x 90 x 74 x 300, gzipped; both sides resample to 4 mm, mask, detrend and z-score, in
one process on the same cores.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import nibabel
import numpy as np
import yaml
from harness import report, seconds
from nilearn.maskers import NiftiMasker

from lmfmri.data.study import load_study
from lmfmri.data.subject import map_subject, prepare_subject, subject_keys
from lmfmri.store import Store

SHAPE, N_SCANS = (73, 90, 74), 300


def ellipsoid(shape, size):
    axes = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij")
    return sum(axis**2 for axis in axes) < size


def simulate(folder, n_runs, shift_mm):
    rng, head = np.random.default_rng(0), ellipsoid(SHAPE, 0.92)
    corner = np.array([-72.0, -106, -64])
    for run in range(n_runs):
        volumes = np.zeros((*SHAPE, N_SCANS), np.int16, order="F")
        volumes[head] = 1000 + 20 * rng.standard_normal((head.sum(), N_SCANS), np.float32)
        affine = nibabel.affines.from_matvec(2 * np.eye(3), corner)
        nibabel.Nifti1Image(volumes, affine).to_filename(folder / f"s1_run{run}.nii.gz")
        rows = "".join(f"w{run}x{n},{n},{n + 1}\n" for n in range(2 * N_SCANS - 5))
        (folder / f"run{run}.csv").write_text(f"word,onset,offset\n{rows}")
    affine = nibabel.affines.from_matvec(4 * np.eye(3), corner + shift_mm)
    nibabel.Nifti1Image(ellipsoid((37, 45, 37), 0.8).astype(np.uint8), affine).to_filename(
        folder / "mask.nii"
    )
    study = {"tr": 2, "bold": "s{subject}_run{run}.nii.gz", "mask": "mask.nii", "resample": 4}
    runs = [{"words": f"run{run}.csv"} for run in range(n_runs)]
    (folder / "study.yaml").write_text(yaml.safe_dump(study | {"runs": runs}))


def ours(folder):
    study, store = load_study(folder), Store(folder / "store")
    key = subject_keys(store, study)["1"]
    prepare_subject(store, key, study.first)
    voxels = study.first.channels[np.load(store.path(key, "voxels.npy"))]
    return study.first.space.spread(voxels, map_subject(store, key))


def peer(folder):
    warnings.filterwarnings("ignore", "imgs are being resampled|Casting data")
    masker = NiftiMasker(folder / "mask.nii", detrend=True, standardize="zscore_sample").fit()
    return np.vstack([masker.transform(file) for file in sorted(folder.glob("s1_*"))])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument(
        "--shift-mm", type=float, default=0.5, help="of the 4 mm grid from the 2 mm"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        simulate(folder := Path(name), args.runs, args.shift_mm)
        (our_time, volume), (peer_time, expected) = seconds(ours, folder), seconds(peer, folder)
        found = volume[nibabel.load(folder / "mask.nii").get_fdata() > 0].T
    difference = float(np.abs(found - expected).max())
    assert difference < 1e-3, f"the values differ by {difference}"
    report(
        "preparing a subject",
        our_time,
        peer_time,
        "s",
        largest_difference=float(f"{difference:.1g}"),
    )


if __name__ == "__main__":
    main()
