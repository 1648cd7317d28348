"""BOLD in its usual formats, and data that would be paired or averaged wrongly."""

import h5py
import nibabel
import numpy as np
import pandas
import pytest
from builders import edit_study, write_study, write_words
from scipy.io import savemat
from test_study import as_images, prepared

from lmfmri import api
from lmfmri.data.fmri.bold import read_bold
from lmfmri.data.fmri.confounds import confounds_file
from lmfmri.data.study import load_study
from lmfmri.errors import InputError
from lmfmri.scoring.lags import fit_by_lag


def save_hdf5(path, matrix):
    with h5py.File(path, "w") as file:
        file["group/bold"] = matrix


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.npz", lambda path, m: np.savez(path, bold=m, tr=2.0)),
        ("a.hf5", save_hdf5),
        ("a.mat", lambda path, m: savemat(path, {"Y": m, "TR": 2.0})),
        ("a.parquet", lambda path, m: pandas.DataFrame(m, columns=[*"abc"]).to_parquet(path)),
        ("a.xlsx", lambda path, m: pandas.DataFrame(m).to_excel(path)),
        ("a.tsv.gz", lambda path, m: pandas.DataFrame(m).to_csv(path, sep="\t", index=False)),
        (
            "a.csv",
            lambda path, m: pandas.DataFrame(m, columns=[7, 9, 12]).to_csv(path, index=False),
        ),
        (
            "a.mgz",
            lambda path, m: nibabel.MGHImage(m.T[:, None, None], np.eye(4)).to_filename(path),
        ),
    ],
)
def test_every_format_gives_the_same_scans(tmp_path, rng, name, write):
    write(tmp_path / name, matrix := np.float32(100 + rng.standard_normal((30, 3))))
    np.testing.assert_allclose(read_bold(tmp_path / name, np.arange(3)), matrix, rtol=1e-6)


def test_an_empty_row_is_a_missing_scan_and_moves_no_other(tmp_path):
    (path := tmp_path / "a.csv").write_text("1.5,2\n,\n3.5,4\n")
    np.testing.assert_array_equal(read_bold(path, np.s_[:]), [[1.5, 2], [np.nan] * 2, [3.5, 4]])


def test_a_mark_that_may_separate_thousands_is_refused(tmp_path):
    (path := tmp_path / "a.tsv").write_text("987\t1,012\n1,003\t995\n")
    with pytest.raises(InputError, match="may mark thousands"):
        read_bold(path, np.s_[:])


@pytest.mark.parametrize("value", [np.nan, 0])
def test_a_bad_scan_costs_only_that_scan(study, value):
    bold = np.load(file := study.parent / "s1_run2.npy")
    bold[6] = value
    np.save(file, bold)
    subject, ((_, found, _),) = prepared(study)
    assert (subject.splits.censored, len(subject.voxels)) == ((46,), 5)
    kept = np.arange(40) != 6
    trend = np.vander(np.arange(40.0), 2)[kept]
    rest = bold[kept] - trend @ np.linalg.lstsq(trend, bold[kept])[0]
    np.testing.assert_allclose(found[kept], rest / rest.std(axis=0, ddof=1), atol=1e-5)


@pytest.mark.usefixtures("shared_ray")
def test_empty_rows_that_every_subject_has_are_not_taken_for_scans(study, tmp_path):
    for file in study.parent.glob("*.npy"):
        rows = [",".join(map(str, row)) for row in np.load(file)]
        file.with_suffix(".csv").write_text("\n".join([*rows[:9], ",,,,", *rows[9:]]))
    edit_study(study, bold="s{subject}_run{run}.csv")
    with pytest.raises(InputError, match="or only empty rows, which must be deleted"):
        api.score(study, "word-rate", tmp_path / "out")


def test_a_missing_run_does_not_move_the_others_to_other_stories(study):
    for old, new in [(3, 4), (2, 3)]:
        (study.parent / f"s2_run{old}.npy").rename(study.parent / f"s2_run{new}.npy")
    with pytest.raises(InputError, match="run-3 would be story 3 for one and story 2"):
        load_study(study)
    edit_study(study, skip_checks=["run_numbers"])
    assert load_study(study).participants["2"].files[1].stem == "s2_run3"


def test_trimming_does_not_hide_a_wrong_tr(study):
    edit_study(study, tr=6, runs=[{"words": f"run{n}.csv", "scans": 40} for n in (1, 2, 3)])
    with pytest.raises(InputError, match="end at 240 s"):
        load_study(study)


def test_a_headers_tr_must_agree(tmp_path):
    path = as_images(write_study(tmp_path, n_channels=24))
    image = nibabel.load(file := tmp_path / "s2_run1.nii.gz", mmap=False)
    image.header.set_zooms((1, 1, 1, 2.2))
    nibabel.Nifti1Image(image.get_fdata(), np.eye(4), image.header).to_filename(file)
    with pytest.raises(InputError, match=r"s2_run1.nii.gz gives 2.2 s"):
        load_study(path)


def test_a_transposed_matrix_is_refused(tmp_path, rng):
    study = write_study(tmp_path, n_channels=40)
    assert load_study(study)
    np.save(file := tmp_path / "s1_run1.npy", (np.load(file) + rng.uniform(0, 500, 40)).T)
    with pytest.raises(InputError, match="seems to be transposed"):
        load_study(study)


def test_a_passage_played_twice_in_a_run_is_refused(tmp_path):
    study = write_study(tmp_path, n_runs=1, n_scans=240)
    table = pandas.read_csv(file := tmp_path / "run1.csv")
    write_words(file, [*table.word[:380], *table.word[:100]], table.onset, table.offset)
    with pytest.raises(InputError, match=r"scans 160 to 195|scans 200 to 235.* is repeated"):
        load_study(study)


@pytest.mark.parametrize("error", [0, 6, -4])
def test_the_lag_of_word_rate_shows_a_wrong_clock(tmp_path, error):
    runs = [{"words": f"run{n}.csv", "first_scan_at": error} for n in (1, 2, 3)]
    path = write_study(tmp_path, runs=runs)
    found = fit_by_lag(
        study := load_study(path), [(study.first.splits, np.vstack(prepared(path)[1][0]).T)]
    )
    assert found["lags"][found["fit"].argmax()] == error


@pytest.mark.parametrize(
    ("bold", "table"),
    [
        ("sub-1_task-a_echo-2_desc-preproc_bold", "sub-1_task-a_desc-confounds_timeseries"),
        ("sub-1_task-a_space-T1w_desc-preproc_bold", "sub-1_task-a_desc-confounds_regressors"),
        ("sub-1_task-a_bold_space-MNI_preproc", "sub-1_task-a_bold_confounds"),
    ],
)
def test_fmripreps_names_for_confounds(tmp_path, bold, table):
    (path := tmp_path / f"{table}.tsv").touch()
    assert confounds_file(tmp_path / f"{bold}.nii.gz") == path


def test_a_plain_matrix_of_motion_is_regressed_out(study, rng):
    for file in list(study.parent.glob("*.npy")):
        np.savetxt(file.with_name(f"rp_{file.stem}.txt"), rng.standard_normal((40, 6)))
    edit_study(study, confounds="rp_s{subject}_run{run}.txt")
    _, (runs,) = prepared(study)
    assert abs(np.loadtxt(study.parent / "rp_s1_run2.txt").T @ runs[1]).max() < 1e-4


@pytest.mark.usefixtures("shared_ray")
def test_a_copied_subject_is_counted_once(study, tmp_path, capsys):
    for run in (1, 2, 3):
        np.save(study.parent / f"s4_run{run}.npy", 2 * np.load(study.parent / f"s2_run{run}.npy"))
    (result,) = api.score(study, "word-rate", tmp_path / "out", controls={"shifts": 0})
    assert [row["subject"] for row in result.subjects] == ["1", "2", "3"]
    assert "copy of subject 2's" in " ".join(capsys.readouterr().err.split())
