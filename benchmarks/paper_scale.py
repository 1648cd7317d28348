"""One model over a SIMULATED study of the paper's size, through a real sweep, timed by stage.

51 subjects x 26,164 voxels x 2,816 scans, and an untrained GPT-2 of four layers: 3,840 features.
It needs about 26 GB of disk in its folder. There is no peer; `peer` is the budget for memory, and
null for times.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel
import numpy as np
import yaml
from harness import report, seconds
from ridge import SCANS
from watching import timed_sweep

from lmfmri import api
from lmfmri.corpus.tokenizer import END_OF_TEXT, train_tokenizer
from lmfmri.data.simulate import AUDITORY, LANGUAGE, region, simulate_run

MEMORY_BUDGET_GB = 10


def simulate(folder, n_subjects, n_voxels):
    from nilearn.datasets import load_mni152_gm_template

    template = load_mni152_gm_template(resolution=4)
    density = template.get_fdata()
    inside = density >= np.sort(density, axis=None)[-n_voxels]
    box = tuple(slice(each.min(), each.max() + 1) for each in np.nonzero(inside))
    mask = nibabel.Nifti1Image(inside.astype(np.uint8), template.affine).slicer[box]
    mask.to_filename(folder / "mask.nii")
    inside = inside[box]
    auditory, language = (region(mask, centres)[inside] for centres in (AUDITORY, LANGUAGE))
    signals = [np.column_stack(simulate_run(folder, n, scans)) for n, scans in enumerate(SCANS, 1)]
    shared = np.random.default_rng(0).standard_normal((signals[0].shape[1] - 1, len(language)))
    tuning = np.vstack([0.4 * auditory, 0.15 * shared * language]).astype(np.float32)

    def write_subject(subject):
        rng = np.random.default_rng([1, subject])
        for run, signal in enumerate(signals, 1):
            series = rng.standard_normal((len(signal), len(language)), np.float32)
            series += signal.astype(np.float32) @ tuning
            volumes = np.zeros((len(signal), inside.size), np.int8)
            positions = np.ravel_multi_index(np.nonzero(inside), inside.shape, order="F")
            volumes[:, positions] = np.rint(16 * series).clip(-127, 127)
            data = volumes.T.reshape(*inside.shape, -1, order="F")
            nibabel.Nifti1Image(data, mask.affine).to_filename(
                folder / f"s{subject:02}_run{run}.nii"
            )

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write_subject, range(n_subjects)))
    runs = [{"words": f"run{n}.csv", "text": f"run{n}.txt"} for n in range(1, len(SCANS) + 1)]
    study = {"simulated": True, "tr": 2, "bold": "s{subject}_run{run}.nii", "mask": "mask.nii"}
    (folder / "study.yaml").write_text(yaml.safe_dump(study | {"runs": runs}))


def describe_model(folder):
    import transformers

    texts = [file.read_text() for file in sorted(folder.glob("run*.txt"))]
    tokenizer = train_tokenizer("bpe", 2000, lambda: texts)
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token=END_OF_TEXT
    )
    wrapped.save_pretrained(folder / "gpt2")
    transformers.GPT2Config(
        vocab_size=len(wrapped), n_layer=4, bos_token_id=0, eos_token_id=0
    ).save_pretrained(folder / "gpt2")
    return f"untrained:{folder / 'gpt2'}"


def compare_layers(study, model, out):
    """On the voxel set, beside the same on all voxels. The model's own fit is stored by now."""
    (thinned, first), (whole, second) = (
        seconds(api.score, study, model, out, controls={"layers": True, "whole_maps": whole})
        for whole in (False, True)
    )
    curves = [np.array(each[0].curves["layer_score"])[:, 1] for each in (first, second)]
    error = np.abs(curves[0] - curves[1]).max()
    assert error < 0.005, curves
    report("layers", thinned, whole, "s", difference=float(f"{error:.1g}"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the simulated study, which is reused")
    parser.add_argument("--subjects", type=int, default=51)
    parser.add_argument("--voxels", type=int, default=26164)
    parser.add_argument("--layers", action="store_true", help="then time its layers, both ways")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    if not (args.folder / "study.yaml").exists():
        simulate(args.folder, args.subjects, args.voxels)
    model, out = describe_model(args.folder), args.folder / "results"
    timed_sweep(MEMORY_BUDGET_GB, api.score, args.folder / "study.yaml", model, out)
    if args.layers:
        compare_layers(args.folder / "study.yaml", model, out)


if __name__ == "__main__":
    main()
