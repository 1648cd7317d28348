"""Reading ERP trials."""

import io
import zipfile

import numpy as np
import pandas
import pytest
from scipy.io import savemat

from lmfmri import api
from lmfmri.erp.comparison import plan_trials
from lmfmri.erp.settings import Erp
from lmfmri.erp.trials.file import COMPONENTS, TrialFile
from lmfmri.erp.trials.selection import load_trials
from lmfmri.erp.trials.simulate import simulate_trials
from lmfmri.erp.trials.word_classes import word_classes
from lmfmri.errors import InputError

SENTENCES = ["I cannot tell you more.", "Helen ran, and fell.", "He didn't go."]


def load(path, **settings):
    return load_trials(TrialFile(trials=path, **settings))


def write_frank(path):
    """Three participants. An amplitude's digits are its word, participant and component."""
    words = [sentence.split() for sentence in SENTENCES]
    word, participant, component = np.indices((12, 3, 6))
    erp, (artefact, reject) = word + participant / 10 + component / 100, np.zeros((2, 12, 3))
    erp[9:, 2], artefact[1, 0], reject[1, 0], reject[[0, 5, 9]] = np.nan, 1, 1, 1

    def cells(values, flat=False):
        found = np.empty((3, 1), dtype=object)
        for n, part in enumerate(np.split(values, [5, 9])):
            found[n, 0] = part.reshape(1, -1) if flat else part
        return found

    text = np.array([w for sentence in words for w in sentence], dtype=object)
    variables = {"ERP": erp, "ERPbase": -erp, "artefact": artefact, "reject": reject}
    variables |= {"surp_ngram": word[:, 0, :3] * [1.0, 2, 3], "logwordfreq": -1.0 * word[:, 0, :1]}
    mat = {name: cells(values) for name, values in variables.items()}
    mat |= {
        "sentences": cells(text, True),
        "wordlength": cells(np.array(list(map(len, text))), True),
    }
    savemat(path, mat)
    return path


def test_franks_file(tmp_path):
    path = write_frank(tmp_path / "stimuli_erp.mat")
    trials = load(path, predictors=["tetragram"])
    assert trials.excluded == {"no amplitude": 18, "artefact": 6, "rejected": 48}
    assert (trials.sentences, trials.levels("component")) == (SENTENCES, list(COMPONENTS))
    rows = trials.rows
    expected = (
        rows.token + (rows.participant.astype(int) - 1) / 10 + trials.codes("component") / 100
    )
    np.testing.assert_allclose(rows.amplitude, expected)
    np.testing.assert_allclose(trials.predictors.tetragram, 3 * rows.token)
    np.testing.assert_allclose(trials.covariates.baseline, -rows.amplitude)
    np.testing.assert_allclose(trials.covariates.frequency, -rows.token)
    assert trials.covariates[rows.token == 6].iloc[0][["length", "position"]].tolist() == [4, 2]
    assert rows.groupby("token").word_class.first()[[2, 3]].tolist() == ["content", "function"]
    assert load(path, selection="paper").excluded == {"no amplitude": 18, "first word": 48}


def test_fetch_leaves_a_table_that_reads_as_the_mat_file_does(server, tmp_path):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as out:
        out.write(write_frank(tmp_path / "made.mat"), "../EEG/stimuli_erp.mat")
    server.files["/content/image/1-s2.0-S0093934X15001182-mmc1.zip"] = archive.getvalue()
    mat = api.fetch("frank2015", tmp_path / "data", mirror=server.url)
    a, b = (load(path, predictors=["trigram"]) for path in (mat, mat.with_name("trials.parquet")))
    for name in ("rows", "predictors", "covariates"):
        pandas.testing.assert_frame_equal(getattr(a, name), getattr(b, name))
    assert mat.with_name("sentences.txt").read_text().splitlines() == SENTENCES
    assert not (tmp_path / "EEG").exists()


@pytest.fixture
def wide(tmp_path):
    return pandas.read_csv(simulate_trials(tmp_path / "wide.csv", 3, 3))


def lengthen(wide):
    kept = [name for name in wide if name not in ("N400", "P600")]
    long = wide.melt(kept, var_name="component", value_name="amplitude", ignore_index=False)
    return long.sort_index(kind="stable")


@pytest.mark.parametrize(
    ("change", "options", "settings"),
    [
        (lengthen, {}, {}),
        (
            lambda t: t.assign(
                sentence=t.sentence.mask(t.index == 0, t.sentence.str.replace(" ", "\xa0"))
            ),
            {},
            {},
        ),
        (lengthen, {"sep": ";", "decimal": ",", "encoding": "utf-16", "index": True}, {}),
        (lambda t: t.rename(columns=str.upper), {"sep": "\t", "lineterminator": "\r\n\r\n"}, {}),
        (lambda t: t.assign(true_surprisal_s=1.0), {"encoding": "utf-8-sig"}, {}),
        (
            lambda t: lengthen(t).rename(columns={"participant": "who", "amplitude": "µV"}),
            {"encoding": "cp1252"},
            {"columns": {"participant": "who", "amplitude": "µV"}},
        ),
    ],
)
def test_other_forms_of_a_table_read_alike(wide, tmp_path, change, options, settings):
    change(wide).to_csv(tmp_path / "other.csv", **{"index": False} | options)
    clean = load(tmp_path / "wide.csv", predictors=["true_surprisal"])
    other = load(tmp_path / "other.csv", predictors=["true_surprisal"], **settings)
    pandas.testing.assert_frame_equal(clean.rows, other.rows)
    pandas.testing.assert_frame_equal(clean.predictors, other.predictors)
    assert other.simulated


def by_electrode(wide, heading):
    noise = np.random.default_rng(0).normal(0, 0.5, (3, len(wide)))
    return pandas.concat(
        wide.assign(**{heading: n}, N400=wide.N400 + own, P600=wide.P600 - own)
        for n, own in enumerate(noise)
    )


def test_copied_rows_are_read_once_but_a_second_presentation_is_a_trial(wide, tmp_path, rng):
    pandas.concat([wide, wide]).to_csv(path := tmp_path / "t.csv", index=False)
    pandas.testing.assert_frame_equal(load(path).rows, load(tmp_path / "wide.csv").rows)
    assert load(path).excluded == {"repeated row": 2 * len(wide)}
    again = wide.assign(N400=rng.permutation(wide.N400), P600=rng.permutation(wide.P600))
    pandas.concat([wide, again]).to_csv(path, index=False)
    assert len(load(path).rows) == 4 * len(wide)


def test_a_code_for_missing_is_no_amplitude_but_a_plausible_999_is_a_value(wide, tmp_path):
    wide.loc[:2, "N400"] = -999
    wide.assign(time_ms=np.linspace(200, 999, len(wide))).to_csv(path := tmp_path / "t.csv")
    assert load(path, predictors=["time_ms"]).excluded == {"no amplitude": 3}


def test_the_real_single_trials_are_read_as_they_are(real_data):
    trials = load(real_data / "frank2015_trials/data_EEG.csv")
    assert (len(trials.rows), len(trials.levels("item"))) == (32_033, 1_487)
    assert (len(trials.levels("participant")), len(trials.sentences)) == (24, 205)
    assert list(trials.covariates) == ["frequency", "length", "position", "baseline"]
    assert "None" in " ".join(trials.sentences).split()


def test_every_exclusion_is_counted_once(wide, tmp_path):
    wide.loc[[0, 1], "N400"], wide.loc[[1, 2], "true_surprisal"] = np.nan, np.nan
    wide.assign(Reject=wide.index == 5).to_csv(tmp_path / "t.csv", na_rep="NA")
    trials = load(tmp_path / "t.csv", predictors=["true_surprisal"])
    assert trials.excluded == {"no amplitude": 2, "rejected": 2, "no true_surprisal": 3}
    nats = np.arange(len(wide) / 3)
    nats[3] = np.nan
    fewer = trials.with_predictors({"lstm": nats})
    assert fewer.excluded["word unknown to lstm"] == 6
    assert len(fewer.rows) == 2 * len(wide) - 13
    assert (fewer.predictors.lstm == fewer.rows.token).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.drop(columns="true_surprisal"), "columns true_surprisal. Its headings"),
        (lambda t: t.rename(columns={"participant": "who"}), "no column named participant"),
        (lambda t: t.assign(position=t.position - 1), "count from 1"),
        (lambda t: t.assign(true_surprisal=1), "same value in every trial"),
        (lambda t: t.assign(N400=t.true_surprisal, P600=np.nan), "the amplitude itself"),
        (lambda t: t.assign(N400="high"), "line 2: N400 is 'high'"),
        (lambda t: t.assign(rejected="maybe"), "expected 0, 1"),
        (lambda t: t.assign(rejected=1), "Fewer than 4 items"),
        (lambda t: t[:0], "Fewer than 4 items"),
        (
            lambda t: t.assign(participant=["1", "01"] * (len(t) // 2) + ["1"] * (len(t) % 2)),
            "both 1 and 01",
        ),
        (lambda t: by_electrode(t, "Electrode"), "a row for each electrode"),
        (lambda t: by_electrode(t, "site"), "share most of their noise"),
    ],
)
def test_refusals(wide, tmp_path, change, message):
    change(wide).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "t.csv", predictors=["true_surprisal"])


def test_the_papers_priors_refuse_amplitudes_that_are_not_microvolts(wide, tmp_path):
    wide.assign(N400=wide.N400 / 1e6, P600=wide.P600 / 1e6).to_csv(path := tmp_path / "t.csv")
    erp = Erp(trials=path, predictors=["true_surprisal"], models=["items"])
    assert plan_trials(erp, []).rows.amplitude.std() < 1e-4
    with pytest.raises(InputError, match="microvolts"):
        plan_trials(erp.model_copy(update={"models": ("paper",)}), [])


def test_the_real_averaged_table_gives_its_words_by_position_or_by_context(real_data):
    path = real_data / "frank2015/all_measures.csv"
    trials = load(path, predictors=["tetragram"], columns={"item": "item_id", "context": "item"})
    assert [len(trials.levels(n)) for n in ("participant", "item", "component")] == [1, 1726, 6]
    words = np.array(" ".join(trials.sentences).split())[trials.rows.token[::6]]
    assert words.tolist() == pandas.read_csv(path).word.tolist()


def test_the_tagger_agrees_with_the_little_princes_tags(real_data):
    table = pandas.read_csv(next(real_data.glob("lpp/annotation/*.csv")), keep_default_na=False)
    content = table.pos.isin(["NOUN", "PROPN", "VERB", "AUX", "ADJ", "ADV"])
    agreement = np.mean(content == (np.array(word_classes(table.word.tolist())) == "content"))
    print(agreement, len(table))
    assert agreement > 0.94


@pytest.mark.parametrize("label", ["sum", "mean"])
def test_a_last_row_of_totals_is_no_trial(tmp_path, rng, label):
    table = pandas.DataFrame({"item": range(1, 9), "N400": rng.normal(0, 5, 8).round(2)})
    totals = table.agg([label]).round(3).assign(subject=label.title())
    pandas.concat([table.assign(subject="a"), totals]).to_csv(tmp_path / "a.csv", index=False)
    assert load(tmp_path / "a.csv").rows.amplitude.tolist() == table.N400.tolist()
