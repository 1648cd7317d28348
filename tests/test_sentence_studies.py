"""Studies with one response to each sentence."""

import unicodedata

import numpy as np
import pandas
import pytest
import torch
import transformers
import yaml
from builders import edit_study, sentences
from oracles import brute_force_ridge

from lmfmri import api
from lmfmri.data.study import load_study
from lmfmri.errors import InputError
from lmfmri.models import FromFunction
from lmfmri.sweep import Controls, Design

pytestmark = pytest.mark.usefixtures("shared_ray")
TEXTS = list(dict.fromkeys(" ".join(tokens) for tokens in sentences(200)))[:120]


def write(folder, table, **keys):
    """The responses are SIMULATED."""
    pandas.DataFrame(table).to_csv(folder / "responses.csv", index=False)
    study = {"sentences": "responses.csv", "responses": ["left", "right"], "simulated": True}
    (folder / "study.yaml").write_text(yaml.safe_dump(study | keys))
    return folder / "study.yaml"


def noise(rng, n=120):
    return {"left": rng.standard_normal(n), "right": rng.standard_normal(n)}


def test_each_sentence_is_read_alone_and_scored_as_by_brute_force(tmp_path, tiny_gpt2, rng):
    texts = [" ".join(text.split()[:2]) + f" {n}" for n, text in enumerate(TEXTS)]
    path = write(tmp_path, {"sentence": texts} | (columns := noise(rng)), blocks=4)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_gpt2)
    network, last = transformers.AutoModel.from_pretrained(tiny_gpt2), []
    for text in texts:
        ids = torch.tensor([[tokenizer.bos_token_id, *tokenizer(text).input_ids]])
        last.append(
            [s[0, -1].detach() for s in network(ids, output_hidden_states=True).hidden_states]
        )
    x = np.array(last)
    x = (x / np.linalg.norm(x, axis=2).mean(axis=0)[:, None]).reshape(120, -1)
    y = np.column_stack([*columns.values()])
    expected = brute_force_ridge(np.split(x, 4), np.split(y, 4), [1])[1][0].mean(axis=0)
    design = Design(pooling="last", positions="raw")
    results = api.score(path, tiny_gpt2, tmp_path / "out", designs=[design], alphas=[1])
    np.testing.assert_allclose(results.map(results[0].model), expected, atol=1e-4)
    assert results.table("regions").region.tolist() == ["left", "right"]


def test_length_is_a_nuisance_and_a_planted_feature_gains(tmp_path, rng):
    vowels = FromFunction(
        "vowels", lambda words: [word.count("a") - word.count("o") for word in words], version="1"
    )
    length = FromFunction("length", lambda words: [len(word) + 1 for word in words], version="1")
    planted = np.array([[text.count("a") - text.count("o"), len(text)] for text in TEXTS])
    signal = (planted / planted.std(axis=0)).sum(axis=1)
    for subject in range(3):
        np.save(tmp_path / f"s{subject}.npy", signal[:, None] + rng.standard_normal((120, 5)))
    path = write(tmp_path, {"sentence": TEXTS}, responses="s{subject}.npy")
    options = {"designs": [Design(pooling="sum")], "controls": Controls(subject_maps=True)}
    results = api.score(path, [vowels, length], tmp_path / "out", **options)
    assert results["vowels"].mean("gain") > 0.1 > 0.01 > abs(results["length"].mean("gain"))
    assert results["vowels"].p_values["p_gain"] == results["length"].p_values["p_score"] == 0.005
    assert results["length"].p_values["p_gain"] >= 0.5
    power = signal.var()  # beside noise of 1 in a subject, and of 1/2 in the mean of two others
    assert results[0].ceiling == pytest.approx(
        power / np.sqrt((power + 1) * (power + 0.5)), abs=0.05
    )
    page = (tmp_path / "out/report.html").read_text()
    assert "3 subjects who responded to 120 sentences" in page
    assert "haemodynamic" not in page
    assert "in time" not in page


def test_no_group_and_no_repeated_sentence_is_split(tmp_path, rng):
    groups, texts = rng.permutation(np.arange(120) // 4), [*TEXTS[:-1], TEXTS[0].upper()]
    study = load_study(write(tmp_path, {"sentence": texts, "group": groups} | noise(rng)))
    fold_of = np.full(120, -1)
    for number, fold in enumerate(study.first.splits.folds):
        for _, start, stop in fold:
            fold_of[start:stop] = number
    assert set(fold_of) == set(range(6))
    assert (pandas.Series(fold_of).groupby(groups).nunique() == 1).all()
    assert fold_of[0] == fold_of[-1]


def test_a_long_table_with_missing_and_repeated_rows(tmp_path, rng):
    one = pandas.DataFrame({"sentence": TEXTS, "subject": "a"} | noise(rng))
    twice = pandas.concat([one.assign(left=one.left + shift) for shift in (-1, 1)])
    fewer = pandas.DataFrame({"sentence": TEXTS, "subject": "b"} | noise(rng)).drop([5, 50])
    tables = {"long": pandas.concat([twice, fewer.sample(frac=1, random_state=0)]), "one": one}
    long, alone = (
        api.score(write(tmp_path, table), "random", tmp_path / name)
        for name, table in tables.items()
    )
    np.testing.assert_allclose(long.map("random", "a"), alone.map("random", "a"), atol=1e-5)
    assert "Censored 2 sentences" in " ".join(long.analysis.facts["notes"])


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        ({"sentence": ["", *TEXTS[1:]]}, {}, "line 2: the sentence is ''"),
        ({"left": ["high"] * 120}, {}, "left is 'high', not a number"),
        ({"group": np.arange(120) // 60}, {}, "2 groups give folds of 60, 60"),
        ({}, {"responses": ["middle"]}, "no header row with the columns middle"),
        ({}, {"responses": "s{subject}.npy"}, "has 5 rows, but .* has 120 sentences"),
        ({}, {"tr": 2}, "tr does not apply to a study that has sentences"),
    ],
)
def test_refusals(tmp_path, rng, change, keys, message):
    np.save(tmp_path / "s1.npy", rng.standard_normal((5, 120)))
    edit_study(path := write(tmp_path, {"sentence": TEXTS} | noise(rng) | change), **keys)
    with pytest.raises(InputError, match=message):
        load_study(path)


def test_accents_are_read_alike_however_they_are_composed(tmp_path, rng):
    texts = [f"Zoé {text}" for text in TEXTS]
    decomposed = [unicodedata.normalize("NFD", text) for text in texts]
    clean, mixed = (
        load_study(write(tmp_path, {"sentence": own} | noise(rng, len(own))))
        for own in (texts, decomposed + texts)
    )
    assert mixed.runs[0].story.text == clean.runs[0].story.text


def test_a_table_with_only_its_header_is_refused(tmp_path, rng):
    with pytest.raises(InputError, match="holds no sentences"):
        load_study(write(tmp_path, {"sentence": []} | noise(rng, 0)))


def test_what_needs_a_clock_is_refused(tmp_path, rng):
    path = write(tmp_path, {"sentence": TEXTS} | noise(rng))
    with pytest.raises(InputError, match="word rate is no model"):
        api.score(path, "word-rate", tmp_path / "out")
    with pytest.raises(InputError, match="hrf does not apply"):
        api.score(path, "random", tmp_path / "out", designs=[Design(hrf="fir")])
