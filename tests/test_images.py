"""BIDS folders, confounds, resampling, the group mask, and surface formats."""

import json
import shutil

import nibabel
import numpy as np
import pytest
from builders import edit_study, write_study
from nibabel import cifti2, gifti
from nilearn import signal
from nilearn.image import resample_img
from nilearn.masking import compute_epi_mask

from lmfmri.data.fmri.bold import inspect_bold, read_bold
from lmfmri.data.fmri.resampling import space_at
from lmfmri.data.group_mask import with_group_mask
from lmfmri.data.space import write_image
from lmfmri.data.study import load_study
from lmfmri.data.subject import map_subject, prepare_subject, subject_keys
from lmfmri.errors import InputError
from lmfmri.store import Store

SPACE = "space-MNI_desc-preproc_bold"


def prepared(study, name):
    store = Store(study.path.parent / "store")
    prepare_subject(store, key := subject_keys(store, study)[name], study.participants[name])
    return key, map_subject(store, key).T


@pytest.fixture
def bids(tmp_path, rng):
    """An fMRIPrep-like folder of two subjects, whose runs are numbered differently."""
    source, root = (
        write_study(tmp_path / "source", n_subjects=2, n_channels=24).parent,
        tmp_path / "bids",
    )
    for subject, places in {
        1: ["1_run-9", "1_run-10", "2_run-1"],
        2: ["2_run-3", "10_run-1", "10_run-2"],
    }.items():
        for run, place in enumerate(places, 1):
            session, number = place.split("_")
            folder = root / f"sub-0{subject}/ses-{session}/func"
            folder.mkdir(parents=True, exist_ok=True)
            stem = f"{folder}/sub-0{subject}_ses-{session}_task-story_{number}"
            volumes = np.load(source / f"s{subject}_run{run}.npy").T.reshape(2, 3, 4, -1, order="F")
            nibabel.Nifti1Image(volumes, np.eye(4)).to_filename(f"{stem}_{SPACE}.nii.gz")
            shutil.copy(source / f"run{run}.csv", f"{stem}_events.tsv")
            rows = [
                f"{a}\t{b if n else 'n/a'}\tn/a"
                for n, (a, b) in enumerate(rng.standard_normal((40, 2)))
            ]
            with open(f"{stem}_desc-confounds_timeseries.tsv", "w") as table:
                table.write("\n".join(["trans_x\tframewise_displacement\tunused", *rows]))
    (root / "task-story_bold.json").write_text('{"RepetitionTime": 2, "StartTime": 0.5}')
    (root / "task-rest_bold.json").write_text('{"RepetitionTime": 3}')
    return root


def test_a_bids_folder_is_a_study(bids):
    study = load_study(bids)
    assert (study.tr, [run.clock.start for run in study.runs]) == (2, [0.5] * 3)
    for subject in (1, 2):
        for run, file in enumerate(study.participants[f"0{subject}"].files, 1):
            expected = np.load(bids.parent / f"source/s{subject}_run{run}.npy")
            np.testing.assert_array_equal(read_bold(file, study.first.channels), expected)


def test_sidecars_override_what_they_inherit_and_must_agree(bids):
    (bids / "task-story_bold.json").write_text(
        '{"RepetitionTime": 2, "SliceTimingCorrected": true}'
    )
    assert load_study(bids).runs[0].clock.start == 1
    file = load_study(bids).participants["02"].files[0]
    file.with_name(file.name.replace(".nii.gz", ".json")).write_text(json.dumps({"StartTime": 0.2}))
    with pytest.raises(InputError, match=r"StartTime is 1 for .*sub-01.* but 0\.2 for .*sub-02"):
        load_study(bids)


def test_two_spaces_are_never_mixed(bids):
    for file in list(bids.rglob("*.nii.gz")):
        shutil.copy(file, str(file).replace("space-MNI", "space-T1w"))
    with pytest.raises(InputError, match=r"more than one space: MNI, T1w.*entities"):
        load_study(bids)
    (bids / "study.yaml").write_text("bids: .\nentities: {space: T1w}\n")
    assert all("T1w" in file.name for file in load_study(bids).participants["01"].files)


def test_subjects_who_heard_the_runs_in_another_order_are_refused(bids):
    first, *_, last = sorted(bids.glob("sub-02/**/*_events.tsv"))
    shutil.copy(first, last)
    with pytest.raises(InputError, match="If subjects have their own stories"):
        load_study(bids)


def test_confounds_are_removed_as_nilearn_does_and_only_the_first_row_may_be_missing(bids):
    (bids / "study.yaml").write_text("bids: .\nconfounds: [trans_x, framewise_displacement]\n")
    study = load_study(bids)
    table = next(bids.glob("sub-01/**/*run-9_desc-confounds*"))
    confounds = np.genfromtxt(table, skip_header=1, usecols=(0, 1))
    confounds[0, 1] = confounds[1, 1]
    bold = read_bold(study.participants["01"].files[0], study.first.channels)
    expected = signal.clean(bold, confounds=confounds, standardize="zscore_sample")
    key, found = prepared(study, "01")
    np.testing.assert_allclose(found[:40], expected, atol=1e-5)

    lines = table.read_text().splitlines()
    table.write_text("\n".join([*lines[:5], "1\t2\t3", *lines[6:]]))
    assert prepared(study, "01")[0] != key
    table.write_text("\n".join([*lines[:5], "1\tn/a\t3", *lines[6:]]))
    with pytest.raises(InputError, match="line 6: framewise_displacement is 'n/a'"):
        load_study(bids)


@pytest.mark.filterwarnings("ignore:NaNs or infinite")
@pytest.mark.parametrize("case", ["aligned", "shifted", "flipped", "oblique", "with NaN"])
@pytest.mark.parametrize("voxel_mm", [4, 2.7])
def test_resampling_equals_nilearn(tmp_path, rng, case, voxel_mm):
    volumes = np.float32(rng.uniform(0, 100, (11, 12, 9, 5)))
    volumes[:3] = 0
    volumes[5, 5, 5] = np.nan if case == "with NaN" else 100
    affine = nibabel.affines.from_matvec(
        np.diag([-2.0 if case == "flipped" else 2, 2, 2]), [-9, 4, 1]
    )
    affine[0, 1] = 0.3 * (case == "oblique")
    image = nibabel.Nifti1Image(volumes, affine)
    image.to_filename(path := tmp_path / "a.nii")
    target = space_at(inspect_bold(path)[1], voxel_mm)
    target.affine[:3, 3] += 0.7 * (case == "shifted")
    found = read_bold(path, np.arange(target.size), target)
    expected = resample_img(nibabel.load(path), target.affine, target.shape).get_fdata()
    np.testing.assert_allclose(target.spread(np.arange(target.size), found.T), expected, atol=1e-3)
    if (case, voxel_mm) == ("aligned", 4):
        assert not found.T.reshape(expected.shape, order="F")[:2].any()


def test_a_flipped_subject_is_refused_unless_resampled(bids):
    before = prepared(load_study(bids), "02")[1]
    for file in bids.glob("sub-02/**/*.nii.gz"):
        flipped = nibabel.load(file).slicer[::-1]
        flipped.to_filename(file)
    with pytest.raises(InputError, match="set `resample:`"):
        load_study(bids)
    (bids / "study.yaml").write_text("bids: .\nresample: 1\n")
    np.testing.assert_allclose(prepared(load_study(bids), "02")[1], before, atol=1e-4)


@pytest.mark.parametrize("standardised", [False, True])
def test_the_group_mask_keeps_voxels_present_in_half_of_the_subjects(tmp_path, rng, standardised):
    path, own = write_study(tmp_path, n_subjects=4), []
    for subject in range(1, 5):
        head = np.zeros((24, 16, 16), dtype=bool)
        head[2 * subject : 2 * subject + 12, 3:13, 3:13] = True
        for run in (1, 2, 3):
            noise = rng.standard_normal((*head.shape, 40))
            volumes = (
                head[..., None] * noise if standardised else 500 * head[..., None] + np.abs(noise)
            )
            (image := nibabel.Nifti1Image(volumes, np.eye(4))).to_filename(
                tmp_path / f"s{subject}_run{run}.nii"
            )
        own.append(head if standardised else compute_epi_mask(image).get_fdata() > 0)
    edit_study(path, bold="s{subject}_run{run}.nii")
    study = with_group_mask(Store(tmp_path / "store"), load_study(path))
    assert (
        study.first.channels.tolist()
        == np.flatnonzero((np.sum(own, axis=0) >= 2).ravel(order="F")).tolist()
    )


def test_regions_and_an_atlas_on_another_grid(bids):
    atlas = np.repeat(np.int16([1, 7]), 2 * 6 * 8).reshape(4, 6, 8)
    nibabel.Nifti1Image(atlas, np.diag([0.5, 0.5, 0.5, 1])).to_filename(bids / "atlas.nii")
    (bids / "study.yaml").write_text(
        "bids: .\natlas: atlas.nii\natlas_names: {7: back}\nregions: {all: atlas.nii}"
    )
    regions = {name: voxels.tolist() for name, voxels in load_study(bids).regions.items()}
    assert regions == {
        "all": list(range(24)),
        "label 1": list(range(0, 24, 2)),
        "back": list(range(1, 24, 2)),
    }


def test_gifti_hemispheres_are_read_together_and_written_apart(tmp_path, rng):
    series = rng.standard_normal((12, 9), dtype=np.float32)
    for side, part in zip("LR", (series[:, :4], series[:, 4:]), strict=True):
        arrays = [gifti.GiftiDataArray(row, "NIFTI_INTENT_TIME_SERIES") for row in part]
        gifti.GiftiImage(darrays=arrays).to_filename(tmp_path / f"a_hemi-{side}_bold.func.gii")
    n_scans, grid = inspect_bold(path := tmp_path / "a_hemi-L_bold.func.gii")
    assert (n_scans, grid.shape) == (12, (4, 5))
    np.testing.assert_array_equal(read_bold(path, np.arange(9)), series)

    left, _ = write_image(tmp_path / "copy", grid, np.arange(9), series, "", tr=2)
    np.testing.assert_array_equal(read_bold(left, np.arange(9)), series)
    _, right = map(
        nibabel.load, write_image(tmp_path / "map", grid, np.array([1, 5]), np.array([3, 4]), "")
    )
    np.testing.assert_array_equal(right.agg_data(), [np.nan, 4, np.nan, np.nan, np.nan])
    assert right.meta["AnatomicalStructurePrimary"] == "CortexRight"


def test_cifti_keeps_its_brain_models(tmp_path, rng):
    models = cifti2.BrainModelAxis.from_mask(np.array([1, 0, 1, 1]), "CortexLeft")
    models += cifti2.BrainModelAxis.from_mask(np.ones((2, 1, 1)), "ThalamusRight", np.eye(4))
    series = rng.standard_normal((12, 5), dtype=np.float32)
    image = cifti2.Cifti2Image(series, (cifti2.SeriesAxis(0, 2, 12), models))
    image.to_filename(path := tmp_path / "a_bold.dtseries.nii")
    n_scans, grid = inspect_bold(path)
    assert (n_scans, grid.size) == (12, 5)

    (copy,) = write_image(tmp_path / "copy", grid, np.arange(5), series, "", tr=2)
    np.testing.assert_array_equal(read_bold(copy, np.arange(5)), series)
    assert inspect_bold(copy)[1].matches(grid)
    (scalar,) = write_image(tmp_path / "map", grid, np.arange(5), series[0], "R")
    assert scalar.name == "map.dscalar.nii"
    assert nibabel.load(scalar).header.get_axis(1) == models
