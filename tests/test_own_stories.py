"""Subjects with their own stories, voxels and censored scans. The BOLD is SIMULATED or LeBel's."""

import json
import shutil

import h5py
import nibabel
import numpy as np
import pandas
import pytest
import yaml
from builders import edit_study, write_story, write_study, write_words
from oracles import brute_force_ridge, correlate
from scipy import signal
from sklearn.linear_model import Ridge

from lmfmri import api
from lmfmri.data.fmri.recording import repeats_ceiling
from lmfmri.data.stimulus.features import Features
from lmfmri.data.stimulus.timings import read_timings
from lmfmri.data.study import load_study
from lmfmri.errors import InputError
from lmfmri.sweep import LEBEL_DESIGN, Controls, Design

pytestmark = pytest.mark.usefixtures("shared_ray")
PLAIN = Controls(gain=False, shifts=0)


def write_stories(folder, heard, n_channels=None, n_scans=80, **keys):
    """`heard` has each subject's stories, a letter each. The first channel follows word rate."""
    rng, names = np.random.default_rng(0), sorted(set("".join(heard.values())))
    rates = {name: write_story(folder / f"{name}.csv", n_scans, ord(name)) for name in names}
    for subject, stories in heard.items():
        (folder / subject).mkdir()
        for story in stories:
            bold = rng.standard_normal((n_scans, (n_channels or {}).get(subject, 4)))
            bold[:, 0] += 2 * rates[story]
            np.save(folder / subject / f"{story}.npy", 100 + bold)
    study = {"tr": 2, "bold": "{subject}/{story}.npy", "words": "{story}.csv", "simulated": True}
    study["gap"] = 4
    (folder / "study.yaml").write_text(yaml.safe_dump(study | keys))
    return folder / "study.yaml"


def stories_by_fold(study, subject):
    splits = study.participants[subject].splits
    return ["".join(study.runs[splits.runs[p.recording]].name for p in f) for f in splits.folds]


def rate_and_bold(study, subject, number):
    """Return a recording's design of word rate, and its detrended BOLD."""
    own = study.participants[subject]
    run, recording = study.runs[own.splits.runs[number]], own.recordings[number]
    (x,) = Design().matrices(run, run.tr, [Features(np.ones((len(run.story.spans), 1), "f4"))])
    y = signal.detrend(np.load(recording.file)[recording.skip :][: run.clock.n], axis=0)
    return x, y / y.std(axis=0)


def test_each_subject_is_scored_on_its_own_stories_and_voxels(tmp_path):
    heard = {"s1": "abc", "s2": "abc", "s3": "bcde", "s4": "a", "s5": "z"}
    path = write_stories(tmp_path, heard, {"s3": 7}, space="subject")
    (tmp_path / "z.csv").rename(tmp_path / "y.csv")
    study = load_study(path)
    assert [stories_by_fold(study, s) for s in ("s3", "s4")] == [list("bcde"), ["a"] * 6]
    assert "1 stories that have no word file: z" in study.notes[0]
    assert study.notes[1:3] == [
        "1 word files have no recording: y.",
        "Left out 1 subjects with no story: s5.",
    ]
    controls = Controls(partitions=[("word-rate", "random")], subject_maps=True)
    results = api.score(
        path, ["word-rate", "random"], tmp_path / "out", alphas=[1], controls=controls
    )
    for subject, n_stories in (("s2", 3), ("s3", 4)):
        pairs = [rate_and_bold(study, subject, n) for n in range(n_stories)]
        expected = brute_force_ridge(*zip(*pairs, strict=True), [1])[1][0].mean(axis=0)
        np.testing.assert_allclose(results.map("word-rate", subject), expected, atol=1e-5)
    best = results["word-rate"]
    assert best.estimate().value == pytest.approx(best.brain_score)
    assert best.estimate().low > 0
    assert best.p_values["p_score"] == 0.005
    assert results.table("folds").groupby("subject").fold.nunique().tolist() == [3, 3, 4, 1]
    assert results.scores.noise_ceiling.isna().all()  # column 1 of two people is not one place
    assert results.table("regions").empty
    with pytest.raises(InputError, match="no mean map"):
        results.map("word-rate")
    assert "analysed in its own space" in (tmp_path / "out/report.html").read_text()
    folder = api.export(path, "word-rate", tmp_path / "out")
    assert np.load(folder / "s3.npz")["weights"].shape == (1, 7)


def test_a_held_out_story_with_its_ceiling_from_repeats(tmp_path, rng):
    path = write_stories(tmp_path, {"s1": "abcdefghijklt"}, test=["t"])
    study = load_study(path)
    assert stories_by_fold(study, "s1") == ["afk", "bgl", "ch", "di", "ej", "t"]
    *training, (x, y) = (rate_and_bold(study, "s1", n) for n in range(13))
    xs, ys = zip(*training, strict=True)
    fit = Ridge(1).fit(np.vstack([each - each.mean() for each in xs]), np.vstack(ys))
    results = api.score(path, "word-rate", tmp_path / "out", alphas=[1])
    np.testing.assert_allclose(results.map("word-rate"), correlate(y, fit.predict(x)), atol=1e-5)
    assert results[0].p_values["p_score"] < 0.05
    assert np.isnan(results[0].ceiling)

    for file in (tmp_path / "s1").iterdir():
        with h5py.File(file.with_suffix(".hf5"), "w") as saved:
            saved["data"] = np.load(file)
            if file.stem == "t":
                saved["individual_repeats"] = np.load(file) + rng.standard_normal((5, 80, 4))
    edit_study(path, bold="{subject}/{story}.hf5")
    results = api.score(path, "word-rate", tmp_path / "repeats", controls=PLAIN)
    assert results[0].ceiling == pytest.approx(0.93, abs=0.02)  # 1 / sqrt(1.2), and once 5 / 5.2
    assert 0 < results.scores.share_of_ceiling[0] < 1


def test_the_ceiling_of_repeats_is_the_true_signals_correlation_with_their_mean(rng):
    true = rng.standard_normal((20_000, 3)) * [0.3, 1, 3]
    repeats = [true + rng.standard_normal(true.shape) for _ in range(4)]
    expected = correlate(true, np.mean(repeats, axis=0))
    np.testing.assert_allclose(repeats_ceiling(repeats), expected, atol=0.02)


def test_a_story_under_another_name_stays_on_one_side(tmp_path, rng):
    path = write_stories(tmp_path, {"s1": "abcde", "s2": "ad", "s3": "bce"})
    words = read_timings(tmp_path / "a.csv")
    scrambled = np.array(words.labels).reshape(8, -1)[rng.permutation(8)].ravel()
    write_words(tmp_path / "d.csv", scrambled, words.onsets, words.offsets)
    write_words(tmp_path / "e.csv", rng.permutation(words.labels), words.onsets, words.offsets)
    study = load_study(path)
    assert stories_by_fold(study, "s1") == ["ade", "b", "c"]
    assert stories_by_fold(study, "s2") == ["a"] * 6
    edit_study(path, test=["a"])
    study = load_study(path)
    assert stories_by_fold(study, "s1") == [*"bbbccc", "a"]
    assert (
        "Left out 2 subjects who lack a test story, or any other to train on: s2, s3."
        in study.notes
    )


def test_censored_scans_enter_no_fit_and_no_score(tmp_path, rng):
    path = write_stories(tmp_path, {"s1": "abc", "s2": "abc"}, censor={"fd": 0.5})
    moved = [20, 21, 50]
    for file in list(tmp_path.glob("s?/*.npy")):
        motion = np.isin(np.arange(80), moved if file.parent.name == "s1" else [])
        table = pandas.DataFrame({"fd": 0.1 + motion, "csf": rng.standard_normal(80)})
        table.to_csv(file.with_suffix(".tsv"), sep="\t", index=False)
    edit_study(path, confounds="{subject}/{story}.tsv")
    before = api.score(path, "word-rate", tmp_path / "out").map("word-rate", "s1")
    for file, value in zip((tmp_path / "s1").glob("*.npy"), (1e6, np.nan, 0), strict=True):
        np.save(file, np.where(np.isin(np.arange(80), moved)[:, None], value, np.load(file)))
    results = api.score(path, "word-rate", tmp_path / "after")
    np.testing.assert_allclose(results.map("word-rate", "s1"), before, atol=1e-6)
    assert before[0] > 0.8
    assert results.scores.noise_ceiling.notna().all()  # they are still one cohort
    assert (
        "Censored 9 scans, of which 6 were missing" in (tmp_path / "after/report.html").read_text()
    )


def test_with_own_spaces_each_subject_has_its_own_reliable_voxels_and_maps(tmp_path, rng):
    path = write_study(tmp_path, n_subjects=4, n_scans=60, n_channels=1, space="subject")
    for file in tmp_path.glob("s*.npy"):
        subject = int(file.name[1])
        volumes = 100 + rng.standard_normal((8 + subject, 8, 8, 60))
        volumes[2 * subject] += np.load(file)[:, 0]
        nibabel.save(nibabel.Nifti1Image(volumes, np.eye(4)), file.with_suffix(".nii"))
    edit_study(path, bold="s{subject}_run{run}.nii")
    results = api.score(path, "word-rate", tmp_path / "out")
    assert set(results.scores.voxel_set) == {"srm25"}
    for subject in range(1, 5):
        chosen = nibabel.load(
            tmp_path / f"out/maps/subjects/{subject}/voxel_set.nii.gz"
        ).get_fdata()
        r = nibabel.load(tmp_path / f"out/maps/word-rate/subjects/{subject}/r.nii.gz").get_fdata()
        assert chosen.shape == r.shape == (8 + subject, 8, 8)
        assert chosen[2 * subject].all()
        assert r[2 * subject].min() > 0.7
    assert not list(tmp_path.glob("out/maps/**/mean_r*"))


def test_a_folder_laid_out_like_narratives(real_data, tmp_path, rng):
    root = shutil.copytree(real_data / "layouts/narratives_ds002345", tmp_path / "bids")
    (tmp_path / "words").mkdir()
    responses = {}
    for number, events in enumerate(sorted(root.glob("sub-*/func/*_events.tsv"))):
        table, file = pandas.read_csv(events, sep="\t"), str(events).replace("events.tsv", "bold")
        story, tr = table.iloc[-1], json.loads(open(f"{file}.json").read())["RepetitionTime"]  # noqa: SIM115
        sound, lead = story.stim_file.removesuffix("_audio.wav"), story.onset - table.onset.min()
        if sound not in responses:
            words = tmp_path / f"words/{sound}.csv"
            responses[sound] = write_story(words, int(story.duration / 2), number)
            own = read_timings(words)
            write_words(words, own.labels, own.onsets + lead, own.offsets + lead)
        times = tr * np.arange((story.onset + story.duration + 15) // tr) - story.onset
        volumes = 100 + rng.standard_normal((3, 3, 3, len(times)))
        volumes[0] += 2 * np.interp(times, 2 * np.arange(len(responses[sound])), responses[sound])
        nibabel.save(nibabel.Nifti1Image(np.float32(volumes), np.eye(4)), f"{file}.nii.gz")
    for name in ("21styear", "sherlock", "merlin"):
        (tmp_path / f"words/{name}.csv").unlink()
    path = tmp_path / "study.yaml"
    path.write_text("bids: bids\nwords: words/{story}.csv\nsimulated: true\n")
    study = load_study(path)
    assert "Left out 4 runs of schema that play several sound files." in study.notes
    assert stories_by_fold(study, "001") == ["piemanpieman"] * 3 + ["tunnel"] * 3
    assert "milkywaysynonyms" in stories_by_fold(study, "127")
    assert all(run.clock.start >= run.story.timings.onsets[0] for run in study.runs)  # no music
    results = api.score(path, "word-rate", tmp_path / "out")
    for subject in ("001", "075", "127", "315"):
        r = results.map("word-rate", subject).get_fdata()
        assert r[0].min() > 0.8 > 0.3 > r[1:].max()
    assert (
        "Word rate fits the BOLD best with the words as they are timed"
        in (results.analysis.facts["notes"][-1])
    )


def test_word_rate_on_lebels_real_data_agrees_with_the_reference(real_data, tmp_path):
    root = real_data / "lebel_pcs"
    np.savetxt(tmp_path / "first.txt", np.arange(200) < 100)
    study = {"bold": f"{root}/{{subject}}/{{story}}.npy", "tr": 2, "first_scan_at": 10}
    study |= {"words": f"{root}/textgrids/{{story}}.TextGrid", "mask": "first.txt"}
    path = tmp_path / "study.yaml"
    path.write_text(yaml.safe_dump(study | {"space": "subject", "test": ["wheretheressmoke"]}))
    results = api.score(path, "word-rate", tmp_path / "out", designs=[LEBEL_DESIGN], controls=PLAIN)
    np.testing.assert_allclose(results.scores.brain_score, [0.052, 0.058], atol=0.005)


def test_fetching_lebel_from_its_real_list_of_files(real_data, server, tmp_path, rng):
    paths = pandas.read_csv(real_data / "layouts/lebel_ds003020/paths.tsv", sep="\t").path
    home, chosen = "/openneuro.org/ds003020/", ["souls", "life", "avatar", "naked"]
    server.files |= {home + path: b"not fetched" for path in paths if "derivative/" in path}
    lengths = json.loads(
        (real_data / "layouts/lebel_ds003020/derivative/respdict.json").read_text()
    )
    for story in [*chosen, "wheretheressmoke"]:
        words = (real_data / f"lebel_pcs/textgrids/{story}.TextGrid").read_bytes()
        server.files[f"{home}derivative/TextGrids/{story}.TextGrid"] = words
        for subject, n_voxels in (("UTS01", 9), ("UTS04", 12)):
            with h5py.File(tmp_path / "scratch", "w") as file:
                file["data"] = rng.standard_normal((lengths[story] - 20, n_voxels))
            if (
                name := f"{home}derivative/preprocessed_data/{subject}/{story}.hf5"
            ) in server.files:
                server.files[name] = (tmp_path / "scratch").read_bytes()
    options = {"subjects": ["UTS01", "UTS04"], "mirror": server.url}
    study = load_study(api.fetch("lebel", tmp_path / "lebel", stories=chosen, **options))
    assert stories_by_fold(study, "UTS04") == ["avatar", "naked", "souls", "wheretheressmoke"]
    assert (len(stories_by_fold(study, "UTS01")), study.runs[-1].clock.n) == (5, 291)
    with pytest.raises(InputError, match="There is no story soul"):
        api.fetch("lebel", tmp_path / "lebel", stories=["soul"], **options)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"test": ["q"]}, "the test story q is not among"),
        ({"test": ["a", "b", "c"]}, "none is left to train on"),
        ({"space": "shared"}, "set `space: subject`"),
        ({"atlas": "atlas.nii"}, "need a shared space"),
        ({"bold": "{subject}/a.npy"}, r"must hold \{subject\} and \{story\}"),
        ({"runs": [{"words": "a.csv"}]}, "runs does not apply to a study that has words"),
        ({"stories": ["q"]}, "which nobody has heard"),
        ({"tr": 1}, "Check the files, tr"),
        ({"censor": {"fd": 1}}, "there is no file"),
    ],
)
def test_refusals(tmp_path, keys, message):
    path = write_stories(
        tmp_path, {"s1": "abc", "s2": "ab"}, {"s2": 5}, **{"space": "subject"} | keys
    )
    with pytest.raises(InputError, match=message):
        load_study(path)
