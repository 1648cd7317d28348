"""Fetching studies from a local server that holds the real small files under their real paths.

The Little Prince BOLD is SIMULATED, under the data set's real file names and run lengths.
"""

import gzip

import nibabel
import numpy as np
import pyarrow.parquet
import pytest
from builders import lmfmri
from file_server import serve_alice

from lmfmri import api
from lmfmri.data.stimulus.timings import read_timings
from lmfmri.data.study import load_study
from lmfmri.datasets import studies as datasets
from lmfmri.encoding import hrf_matrix
from lmfmri.errors import InputError

SCANS = [282, 298, 340, 303, 265, 343, 325, 292, 368]
SUBJECTS = ["EN057", "EN058", "EN059", "EN061"]
AFFINE = nibabel.affines.from_matvec(2 * np.eye(3), [-72, -50, -16])


def simulated_run(lpp, section, rng):
    """A bright block on a dark ground, of which one corner follows the rate of words."""
    n_scans, timings = (
        SCANS[section],
        read_timings(lpp / f"onsets/word+punctuation_run{section + 1}.csv"),
    )
    rate = hrf_matrix(timings.offsets, 2.0 * np.arange(n_scans)) @ timings.is_word
    volumes = np.zeros((29, 29, 29, n_scans), np.int16)
    volumes[4:25, 4:25, 4:25] = 1000 + rng.integers(-8, 8, (21, 21, 21, n_scans))
    volumes[4:13, 4:13, 4:13] += np.int16(5 * rate)
    return gzip.compress(nibabel.Nifti1Image(volumes, AFFINE).to_bytes(), 1)


@pytest.fixture
def lpp(real_data, server):
    folder = real_data / "lpp"
    for name in (folder / "bids/ds003643_file_list.txt").read_text().split():
        server.files[f"/openneuro.org/ds003643/{name}"] = b"not fetched"
    for file in (folder / "annotation").iterdir():
        server.files[f"/openneuro.org/ds003643/annotation/EN/{file.name}"] = file.read_bytes()
        server.files[f"/{datasets._AVERAGE}/annotation/{file.name}"] = file.read_bytes()
    for file in (folder / "onsets").iterdir():
        server.files[f"/{datasets._ONSETS}/data/onsets-offsets/english/{file.name}"] = (
            file.read_bytes()
        )
    return folder


@pytest.mark.slow
def test_from_openneuro_to_the_report(lpp, server, tmp_path, rng):
    for subject in SUBJECTS:
        names = sorted(name for name in server.files if f"derivatives/sub-{subject}/" in name)
        for section, name in enumerate(names):
            server.files[name] = simulated_run(lpp, section, rng)
    options = [f"--subject={subject}" for subject in SUBJECTS]
    done = lmfmri("fetch", "lpp", *options, "--mirror", server.url, cwd=tmp_path)
    assert "46 of lpp's 46 files" in done.stderr.splitlines()[0]
    assert "CC0" in done.stderr.splitlines()[0]
    assert (
        "0 of lpp's 46"
        in lmfmri("fetch", "lpp", *options, "--mirror", server.url, cwd=tmp_path).stderr
    )

    study = load_study(tmp_path / "data/lpp")
    assert [run.clock.n for run in study.runs] == SCANS
    assert [f.name.split("_")[2][-2:] for f in study.participants["EN061"].files[:6]] == [
        "09",
        "11",
        "12",
        "13",
        "14",
        "19",
    ]
    assert study.runs[0].story.text.startswith("once, when i was six years old, i saw")
    assert all(run.story.punctuated for run in study.runs)
    assert "didn't" in load_study(tmp_path / "data/lpp/study_words.yaml").runs[2].story.text

    done = lmfmri("score", "data/lpp/study.yaml", "--model=word-rate", "--out=out", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    scores = pyarrow.parquet.read_table(tmp_path / "out/scores.parquet").to_pandas()
    assert (scores.subject.tolist(), set(scores.voxel_set)) == (SUBJECTS, {"srm25"})
    image = nibabel.load(tmp_path / "out/maps/word-rate/mean_r.nii.gz")
    r = image.get_fdata()
    assert image.header.get_zooms() == (4, 4, 4)
    assert np.isnan(r[:2]).all()
    assert np.nanmin(r[3:7, 3:7, 3:7]) > 0.4 > 0.1 > np.nanmax(r[7:])


def test_an_unknown_subject_or_language_is_refused_before_any_download(lpp, server, tmp_path):
    with pytest.raises(InputError, match=r"no subject EN001\. The subjects are: EN057, "):
        api.fetch("lpp", tmp_path, subjects=["EN001"], mirror=server.url)
    with pytest.raises(InputError, match=r"no subject EN057\. The subjects are: FR001, "):
        api.fetch("lpp", tmp_path, language="FR", subjects=["sub-EN057"], mirror=server.url)
    with pytest.raises(InputError, match="english, french, chinese"):
        api.fetch("lpp", tmp_path, language="german", mirror=server.url)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("language", "n_subjects"), [("english", 49), ("french", 28), ("chinese", 35)]
)
def test_every_subject_of_the_real_file_list_is_found(lpp, server, language, n_subjects):
    dataset = datasets.STUDIES["lpp"](datasets._Request(language, (), (), server.url))
    assert sum(file.name.endswith("_bold.nii.gz") for file in dataset.files) == 9 * n_subjects
    assert all(
        file.url.removeprefix(server.url) in server.files
        for file in dataset.files
        if "openneuro" in file.url
    )


def test_the_average_subject_with_the_real_mask_and_regions(lpp, server, tmp_path, rng):
    for file in (lpp / "masks").iterdir():
        place = file.name if file.name.startswith("mask") else f"roi_masks/{file.name}"
        server.files[f"/{datasets._AVERAGE}/{place}"] = file.read_bytes()
    for n in range(9):
        name = f"/{datasets._AVERAGE}/bold/lpp_en_avg49ss_run{n + 1}_bold.nii.gz"
        server.files[name] = simulated_run(lpp, n, rng)
    study = load_study(api.fetch("lpp-average", tmp_path, mirror=server.url))
    assert (len(study.first.channels), len(study.regions), list(study.participants)) == (
        25_870,
        7,
        ["avg49ss"],
    )


def test_alice_and_an_edited_study_file_is_kept(real_data, server, tmp_path):
    serve_alice(server, real_data)
    path = api.fetch("alice", tmp_path, mirror=server.url)
    study = load_study(path)
    assert (len(study.participants), study.runs[0].clock.start, study.runs[0].story.punctuated) == (
        28,
        20,
        True,
    )
    path.write_text(edited := path.read_text() + "blocks: 8\n")
    api.fetch("alice", tmp_path, mirror=server.url)
    assert path.read_text() == edited
