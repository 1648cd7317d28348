"""Word-locked studies, on SIMULATED FIF files with a response planted at 400 ms."""

import zlib

import mne
import numpy as np
import pandas
import pytest
import yaml
from builders import edit_study, sentences, write_words

from lmfmri import api
from lmfmri.data.stimulus.timings import read_timings
from lmfmri.data.study import load_study
from lmfmri.errors import InputError
from lmfmri.models import FromFunction

pytestmark = pytest.mark.usefixtures("shared_ray")
RATE = 100
SENSORS = ["Fp1", "Fp2", "F3", "F4", "C3", "C4", "P3", "P4", "O1", "O2", "Cz", "Pz"]


def value(word):
    """A number for each word that has nothing to do with its length or frequency."""
    return np.random.default_rng(zlib.crc32(word.lower().encode())).standard_normal()


PLANTED = FromFunction("planted", lambda words: [value(word) for word in words], version="1")


def record(path, words, sensors=SENSORS, kind="eeg", bads=(), end=1.5):
    """Write a recording in which the last two sensors respond to each word of that file."""
    timings, rng = read_timings(words), np.random.default_rng(zlib.crc32(path.name.encode()))
    n = int(RATE * (timings.onsets.max() + end))
    impulses, peaks = np.zeros(n + 2 * RATE), np.round(RATE * (timings.onsets + 0.4)).astype(int)
    np.add.at(impulses, peaks, [value(word) for word in timings.labels])
    data = rng.standard_normal((len(sensors), n))
    data[-2:] += np.convolve(impulses, np.hanning(15), "same")[:n]
    raw = mne.io.RawArray(1e-6 * data, mne.create_info(sensors, RATE, kind), verbose="error")
    if kind == "eeg":
        raw.set_montage("spherical_1020", verbose="error")
    raw.info["bads"] = list(bads)
    raw.save(path, verbose="error", overwrite=True)


def write(folder, words, **keys):
    study = {"meeg": "sub-{subject}_raw.fif", "runs": [{"words": str(words)}], "simulated": True}
    (folder / "study.yaml").write_text(yaml.safe_dump(study | keys))
    return folder / "study.yaml"


@pytest.fixture
def words(tmp_path, rng):
    labels = [word for tokens in sentences(100) for word in tokens if word.isalpha()][:400]
    onsets = 1 + np.cumsum(rng.uniform(0.2, 0.5, len(labels)))
    write_words(tmp_path / "words.csv", labels, onsets, onsets + 0.2)
    return tmp_path / "words.csv"


def assert_peaks_at_400_ms(results):
    for _, own in results.table("latencies").query("model == 'planted'").groupby("subject"):
        assert own.latency[own.brain_score.idxmax()] == pytest.approx(0.4, abs=0.035)


def test_the_response_is_found_although_onsets_and_the_order_of_sensors_differ(tmp_path, words):
    timings = read_timings(words)
    for subject in range(4):
        onsets = timings.onsets + 3 * subject * (1 + (np.arange(400) > 150))
        write_words(own := tmp_path / f"words{subject}.csv", timings.labels, onsets, onsets + 0.2)
        sensors = [*np.roll(SENSORS[:-2], subject).tolist(), "Cz", "Pz"]
        bads, end = (["F3"], 0.5) if subject == 1 else ([], 1.5)
        record(tmp_path / f"sub-{subject}_raw.fif", own, sensors, bads=bads, end=end)
    path = write(tmp_path, "words{subject}.csv")
    study = load_study(path)
    assert len(study.runs) == 1
    assert "Left out 1 sensors that are marked as bad (F3 of 1)." in study.notes
    assert "Left out 1 words whose window runs off an end of its recording." in study.notes
    parts = study.first.splits.parts
    for before, after in zip(parts, parts[1:], strict=False):  # noqa: RUF007
        assert timings.onsets[after.start] - timings.onsets[before.stop - 1] >= 1
    results = api.score(path, [PLANTED, "random"], tmp_path / "out")
    assert_peaks_at_400_ms(results)
    peak = results.table("latency_means").query("model == 'planted' and latency == 0.40625")
    assert 0.1 < peak.low.item() < peak.brain_score.item() < peak.high.item() < 0.2
    r = results.map("planted", "1")
    assert r.shape == (12, 32)
    assert np.isnan(r[2]).all()
    assert r[-2:, 19].min() > 0.7 > 0.25 > np.nanmax(r[:-2])
    assert results.scores.set_index("subject").n_left_out["1"].tolist() == [32, 32]
    assert results["planted"].p_values == {"p_score": 0.005, "p_gain": 0.005}
    assert (tmp_path / "out/figures/scalp_maps.png").is_file()


def test_epochs_equal_those_of_mne(tmp_path, words):
    record(file := tmp_path / "sub-1_raw.fif", words)
    raw = mne.io.read_raw(file, preload=True, verbose="error")
    raw.set_annotations(mne.Annotations([30], [2], ["BAD_blink"]))
    raw.save(file, overwrite=True, verbose="error")
    timings = read_timings(words)
    write_words(words, timings.labels, onsets := timings.onsets.round(2), onsets + 0.1)
    own = load_study(write(tmp_path, words, rate=25)).first
    found = own.recordings[0].read(own.space, own.channels, 400)
    events = np.column_stack([np.round(RATE * onsets), np.zeros(400), np.ones(400)]).astype(int)
    raw.filter(None, 25 / 3, verbose="error", skip_by_annotation=())
    epochs = mne.Epochs(raw, events, tmin=-0.2, tmax=0.76, baseline=None, verbose="error")
    expected = epochs.get_data(verbose="error")[..., ::4].reshape(-1, 12 * 25, order="F")
    assert np.flatnonzero(~found.censored).tolist() == epochs.selection.tolist() != list(range(400))
    np.testing.assert_allclose(found.values[~found.censored], expected, atol=1e-11)


def test_podcasts_words_with_each_patients_own_electrodes(real_data, tmp_path):
    words = real_data / "layouts/podcast_ds005574/stimuli/spectral/transcript.tsv"
    for subject, n_sensors in (("01", 3), ("02", 5)):
        sensors = [f"G{subject}{n}" for n in range(n_sensors)]
        record(
            tmp_path / f"sub-{subject}_task-podcast_desc-highgamma_ieeg.fif", words, sensors, "ecog"
        )
    table = pandas.DataFrame({"name": ["G020", "G021"], "status": ["bad", "good"]})
    table.to_csv(tmp_path / "sub-02_task-podcast_channels.tsv", sep="\t", encoding="utf-8-sig")
    path = write(tmp_path, words, meeg="sub-{subject}_task-podcast_desc-highgamma_ieeg.fif")
    with pytest.raises(InputError, match="set `space: subject`"):
        load_study(path)
    edit_study(path, space="subject", window=[-2, 2])
    results = api.score(path, PLANTED, tmp_path / "out", controls={"shifts": 0, "gain": False})
    assert_peaks_at_400_ms(results)
    assert results.scores.n_voxels.tolist() == [3 * 128, 4 * 128]
    assert not (tmp_path / "out/figures/scalp_maps.png").exists()


def test_both_sessions_of_meg_masc_stay_in_the_same_folds(real_data, tmp_path):
    files = sorted((real_data / "layouts/meg_masc").glob("sub-01/ses-*/meg/*_events.tsv"))
    for number, words in enumerate(files, 1):
        record(tmp_path / f"sub-01_run-{number}_raw.fif", words, SENSORS[:4], "mag")
    runs = [{"words": str(words)} for words in files]
    path = write(tmp_path, "", meeg="sub-{subject}_run-{run}_raw.fif", runs=runs)
    study = load_study(path)
    assert [run.clock.n for run in study.runs] == [668]
    assert all(first[1:] == second[1:] for first, second in study.first.splits.folds)
    assert_peaks_at_400_ms(api.score(path, PLANTED, tmp_path / "out"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"window": [-200, 800]}, "in seconds, with 2 to 2,000 latencies"),
        ({"window": [0.8, -0.2]}, "window must be a start and an end"),
        ({"runs": [{"words": "words.csv", "first_scan_at": -60}]}, "lasts .* but its words lie"),
        ({"runs": [{"words": "words.csv"}] * 2}, "lists 2 runs, but subject 1 has 1"),
        ({"meeg": "words.{subject}"}, "cannot be read"),
    ],
)
def test_refusals(tmp_path, words, keys, message):
    record(tmp_path / "sub-1_raw.fif", words)
    with pytest.raises(InputError, match=message):
        load_study(write(tmp_path, words, **keys))
