import json
import shutil

import nibabel
import numpy as np
import pytest
from builders import edit_study, write_study
from nilearn.masking import apply_mask
from scipy import signal, stats

from lmfmri.actors.features import extract
from lmfmri.data.fmri.bold import read_bold
from lmfmri.data.fmri.cleaning import clean
from lmfmri.data.study import load_study
from lmfmri.data.subject import load_subject, map_subject, prepare_subject, subject_keys
from lmfmri.errors import InputError
from lmfmri.models.sources import resolve_model
from lmfmri.scoring.design import Design
from lmfmri.scoring.extraction import Extraction
from lmfmri.store import Store
from lmfmri.store.inputs import stage


def prepared(path, name="1"):
    study, store = load_study(path), Store(path.parent / "store")
    key = subject_keys(store, study)[name]
    prepare_subject(store, key, study.participants[name])
    subject, sizes = (
        load_subject(store, name, key, study.participants[name]),
        study.first.splits.stored_sizes(),
    )
    series, edges = map_subject(store, key), np.cumsum(sizes)[:-1]
    return subject, [np.split(series[s.start : s.stop].T, edges) for s in subject.shards]


def as_images(path, affine=None):
    """Rewrite a study of 24 channels as 2 x 3 x 4 images, with a mask."""
    for file in path.parent.glob("*.npy"):
        volumes = np.load(file).T.reshape(2, 3, 4, -1)
        nibabel.Nifti1Image(volumes, np.eye(4)).to_filename(file.with_suffix(".nii.gz"))
    mask = np.uint8(np.arange(24) % 5 < 3).reshape(2, 3, 4)
    affine = np.eye(4) if affine is None else affine
    nibabel.Nifti1Image(mask, affine).to_filename(path.parent / "mask.nii.gz")
    edit_study(path, bold="s{subject}_run{run}.nii.gz", mask="mask.nii.gz")
    return path


def test_cleaning_equals_scipy(rng):
    bold = 1000 + rng.standard_normal((50, 4)) + np.arange(50)[:, None]
    np.testing.assert_allclose(
        clean(bold), stats.zscore(signal.detrend(bold, axis=0), ddof=1), atol=1e-6
    )


def test_unusable_voxels_are_left_out_and_counted(tmp_path):
    study = write_study(tmp_path, n_channels=6)
    bold = np.float32(np.load(file := tmp_path / "s1_run2.npy"))
    bold[:, 1], bold[7, 2], bold[:, 4] = 1234.567, np.nan, 1234.567 + 0.1 * np.arange(40)
    np.save(file, bold)
    subject, (runs,) = prepared(study)
    assert (subject.voxels.tolist(), subject.n_constant, subject.n_not_finite) == ([0, 3, 5], 2, 1)
    np.testing.assert_allclose(runs[1], clean(bold[:, [0, 3, 5]]), atol=1e-6)


def test_images_give_the_values_that_nilearn_does(tmp_path):
    path = as_images(write_study(tmp_path, n_channels=24))
    study, file = load_study(path), tmp_path / "s1_run1.nii.gz"
    found, expected = (
        read_bold(file, study.first.channels),
        apply_mask(file, tmp_path / "mask.nii.gz"),
    )
    np.testing.assert_allclose(
        found[:, found[0].argsort()], expected[:, expected[0].argsort()], 1e-6
    )


def test_a_flipped_mask_is_refused_but_rounding_is_not(tmp_path):
    assert load_study(as_images(write_study(tmp_path, n_channels=24), np.eye(4) + 1e-6))
    path = as_images(write_study(tmp_path, n_channels=24), affine=np.diag([-1.0, 1, 1, 1]))
    with pytest.raises(InputError, match=r"affine \[\[1.0.*mask.nii.gz has .*affine \[\[-1.0"):
        load_study(path)


def test_a_cut_image_is_named(tmp_path):
    path = as_images(write_study(tmp_path, n_channels=24))
    file = tmp_path / "s1_run2.nii.gz"
    file.write_bytes(file.read_bytes()[:-500])
    with pytest.raises(InputError, match=r"s1_run2\.nii\.gz cannot be read"):
        prepared(path)


@pytest.mark.parametrize(
    "text",
    [
        "  1.5   2.0e0\n  3   nan\n  5   -6.25\n",
        "# regions\n1.5,2\n3,\n\n5,-6.25\n",
        "Subject 1\nLATL;RATL\n1,5;2\n3;NA\n5;-6,25\n;\n",
        "a,b,\n1.5,2,\n3,#N/A,\n5,−6.25,\n",
        "1,5 2\n3,0 NaN\n5 -6,25\n",
        ",0,1\n0,1.5,2\n1,3,\n2,5,-6.25\n",
        '"a"\t"b"\r\n"1.5"\t"2"\r\n"3"\t"n/a"\r\n"5"\t"-6.25"\r\n',
    ],
)
def test_text_matrices_as_people_save_them(tmp_path, text):
    (path := tmp_path / "a.txt").write_text(text)
    np.testing.assert_array_equal(read_bold(path, np.s_[:]), [[1.5, 2], [3, np.nan], [5, -6.25]])


@pytest.mark.parametrize("cell", ["#DIV/0!", '"1,162.5"', "high"])
def test_a_cell_that_is_no_number_is_named(tmp_path, cell):
    (path := tmp_path / "a.csv").write_text(f"1.5,2\n{cell},4\n5.5,6\n")
    with pytest.raises(InputError, match=r"line 2: .* is not a number"):
        read_bold(path, np.s_[:])


def test_regions_in_another_order_are_refused(study):
    def save(file, headings):
        np.savetxt(file.with_suffix(".txt"), np.load(file), header=headings, comments="")

    for file in study.parent.glob("*.npy"):
        save(file, "LATL RATL LPTL LIPL LIFG")
    edit_study(study, bold="s{subject}_run{run}.txt")
    assert load_study(study).first.space.headings[-1] == "LIFG"
    save(study.parent / "s2_run3.npy", "RATL latl LPTL LIPL LIFG")
    with pytest.raises(InputError, match=r"s2_run3.txt has the columns of .* in another order"):
        load_study(study)


@pytest.mark.parametrize("text", ['{"SliceTimingCorrected": "false"}', '{"StartTime": NaN}'])
def test_a_sidecar_value_of_the_wrong_kind_is_named(study, text):
    (study.parent / "s1_run1.json").write_text(text)
    with pytest.raises(InputError, match=r"s1_run1.npy gives S\w+ as"):
        load_study(study)


def test_a_pickle_is_not_loaded(study):
    np.save(study.parent / "s1_run1.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(InputError, match="cannot be read"):
        load_study(study)


def test_runs_pair_by_number_not_by_spelling(study):
    for old, new in [(1, 9), (2, 10), (3, 15)]:
        (study.parent / f"s2_run{old}.npy").rename(study.parent / f"s2_run{new}.npy")
    assert [f.stem for f in load_study(study).participants["2"].files] == [
        "s2_run9",
        "s2_run10",
        "s2_run15",
    ]


def test_a_run_of_the_wrong_length_is_trimmed_only_on_request(study):
    file = study.parent / "s3_run2.npy"
    np.save(file, np.load(file)[:39])
    with pytest.raises(InputError, match=r"Run 2 .*subject 3 has 39 scans, but subject 1 has 40"):
        load_study(study)
    edit_study(study, runs=[{"words": f"run{n}.csv", "scans": 40 - (n == 2)} for n in (1, 2, 3)])
    _, (runs,) = prepared(study)
    np.testing.assert_allclose(runs[1], clean(np.load(study.parent / "s1_run2.npy")[:39]))


@pytest.mark.parametrize(
    ("n_runs", "starts"), [(1, [0, 20, 40, 60, 80, 100]), (2, [0, 40, 80] * 2)]
)
def test_few_runs_are_cut_into_blocks_with_gaps(tmp_path, n_runs, starts):
    folds = load_study(write_study(tmp_path, n_runs=n_runs, n_scans=120)).first.splits.parts
    assert [fold.start for fold in folds] == starts
    assert {fold.stop - fold.start for fold in folds} == {starts[1] - 5}


def test_a_later_slice_time_samples_the_response_later(study):
    """With StartTime 1 s the scans are at 1, 3, 5 s: further up the rising response."""
    store = Store(study.parent / "store")
    for run in (1, 2, 3):
        (study.parent / f"run{run}.csv").write_text(f"word,onset,offset\nw{run},2,2\n")
    edit_study(study, tr=None, skip_checks=["duration"])

    def response(start_time):
        for file in study.parent.glob("*.npy"):
            sidecar = {"RepetitionTime": 2, "StartTime": start_time}
            file.with_suffix(".json").write_text(json.dumps(sidecar))
        loaded, source = load_study(study), resolve_model(store, "word-rate")
        assert loaded.runs[0].clock.start == start_time
        stimulus = Extraction(loaded.runs, [Design()])
        extract(store, stimulus, source, stage(store, []))
        return store.read_arrays(stimulus.design_key(source, Design()))["0"][:, 0]

    at_0, at_1, at_2 = response(0), response(1), response(2)
    np.testing.assert_allclose(at_2[:-1], at_0[1:], atol=1e-6)
    assert at_0[2] < at_1[2] < at_2[2]


def test_repeated_stimuli_and_recordings_are_refused(study):
    shutil.copy(study.parent / "s1_run1.npy", study.parent / "s1_run3.npy")
    with pytest.raises(InputError, match=r"s1_run3\.npy holds the same data as .*s1_run1"):
        prepared(study)
    lines = (study.parent / "run1.csv").read_text().upper().splitlines()
    (study.parent / "run3.csv").write_text("\n".join(lines[:-3]))
    with pytest.raises(InputError, match="runs 1 and 3 have the same words"):
        load_study(study)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"masks": "m.nii"}, "unknown key 'masks'; did you mean 'mask'"),
        ({"runs": [{"words": "run1.csv", "first_scan": 2}]}, "runs #1: unknown key 'first_scan'"),
        ({"runs": [{"words": "nowhere.csv"}]}, "no file .*nowhere.csv"),
        ({"runs": [{"words": "run1.csv"}]}, "lists 1 runs, but subject 1 has 3"),
        ({"bold": "x{subject}.npy"}, "no file matches"),
        ({"bold": "s{sub}_run{run}.npy"}, "must hold {subject}"),
        ({"subjects": ["1", "7"]}, "subject 7 has 0"),
        ({"tr": None}, "needs `tr:`"),
        ({"tr": "fast"}, "tr: Input should be a valid number"),
        ({"tr": 2000}, "in seconds"),
        ({"tr": 1}, "40 scans of 1 s end at 40 s, but its words end at 7"),
        ({"tr": 6}, "end at 240 s"),
    ],
)
def test_refusals(study, keys, message):
    edit_study(study, **keys)
    with pytest.raises(InputError, match=message):
        load_study(study)


@pytest.mark.parametrize(("text", "message"), [("tr: 3\n", "given twice"), ("a: [\n", "not valid")])
def test_bad_yaml(study, text, message):
    study.write_text(study.read_text() + text)
    with pytest.raises(InputError, match=message):
        load_study(study)
