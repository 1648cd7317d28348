"""The nuisance regressors, and the user's own features."""

import numpy as np
import pandas
import pytest
from builders import story_of, timings_of

from lmfmri.data.stimulus.features import find_features, read_runs
from lmfmri.errors import InputError
from lmfmri.scoring.nuisance import word_nuisance

TOKENS = ["The", "cat", "didn’t", "purr", ".", "It", "was", "a", "well-fed", "zzqx", "."]
WORDS = [token for token in TOKENS if token != "."]


def read(path):
    return next(read_runs([path], [timings_of(TOKENS)]))


def test_each_nuisance_regressor_is_what_it_is_named():
    (found,), in_language = word_nuisance([story_of(TOKENS)], "en")
    rate, length, frequency, in_sentence, in_story, marks = found.values.T
    assert marks.tolist() == (1 - rate).tolist() == [token == "." for token in TOKENS]
    length, frequency, in_sentence, in_story = found.values[rate > 0, 1:5].T
    np.testing.assert_allclose(length - length[0] + 3, [3, 3, 5, 4, 2, 3, 1, 7, 4], atol=1e-5)
    np.testing.assert_allclose(
        np.exp(in_sentence - in_sentence[0]), [1, 2, 3, 4, 1, 2, 3, 4, 5], 1e-5
    )
    np.testing.assert_allclose(np.exp(in_story - in_story[0]), np.arange(1, 10), 1e-5)
    assert in_language
    assert frequency[0] > frequency[2] > frequency[1] > frequency[3] > frequency[8]


def test_words_of_another_language_are_counted_in_the_story():
    text = "le petit prince et le renard ne sont pas dans le désert"
    french = [story_of(text.split())]
    assert word_nuisance(french, "fr")[1]
    (found,), in_language = word_nuisance(french, "en")
    assert not in_language
    assert 10 ** (found.values[0, 2] - found.values[1, 2]) == pytest.approx(3, rel=1e-4)
    with pytest.raises(InputError, match=r"one of .* en, .*'English'"):
        word_nuisance(french, "English")


def test_every_form_gives_the_same_features(tmp_path, rng):
    values = rng.standard_normal((len(WORDS), 2)).astype("f4")
    np.save(tmp_path / "a.npy", values)
    expected = read(tmp_path / "a.npy").values
    np.testing.assert_array_equal(expected, np.insert(values, [4, 9], 0, axis=0))
    tables = [
        pandas.DataFrame({"Word": WORDS, "x": values[:, 0], "y": values[:, 1], "Onset": 1}),
        pandas.DataFrame({"vector": list(values)}, index=list(range(9, 0, -1))),
        pandas.DataFrame(expected, columns=["a", "b"]),
        pandas.DataFrame({"Unnamed: 0": range(9), "vector": list(values)}),
    ]
    for table in tables:
        table.to_parquet(tmp_path / "a.PARQUET")
        np.testing.assert_array_equal(read(tmp_path / "a.PARQUET").values, expected)

    np.save(tmp_path / "a_times.npy", times := np.linspace(0, 4, 9))
    pandas.DataFrame({"Time": times, "v": list(values)}).to_parquet(tmp_path / "b.parquet")
    for found in (read(tmp_path / "a.npy"), read(tmp_path / "b.parquet")):
        assert np.array_equal(found.times, times)
        assert np.array_equal(found.values, values)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": [1.0] * 8}, "8 rows, but its run has 9 words"),
        ({"x": [1.0] * 8 + [None]}, "row 9: x is missing"),
        ({"x": 1.0, "word": WORDS[::-1]}, "row 1: 'zzqx', where the run has 'The'"),
        ({"x": 1.0, "tag": WORDS}, "tag does not hold numbers"),
        ({"x": 1.0, "time": [0, 4000]}, "Give seconds"),
        ({"word": WORDS}, "no column of features"),
    ],
)
def test_refusals(tmp_path, columns, message):
    pandas.DataFrame(columns).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.parquet")


def test_runs_are_in_the_order_of_their_numbers_and_no_pickle_is_loaded(tmp_path):
    for run in (10, 9):
        np.save(tmp_path / f"[a]{run}.npy", np.array([{}] * 9), allow_pickle=True)
    files = find_features(f"{tmp_path}/[a]{{run}}.npy")
    assert [file.stem for file in files] == ["[a]9", "[a]10"]
    with pytest.raises(InputError, match="cannot be read"):
        read(files[0])
    with pytest.raises(InputError, match="1 runs but 2 files"):
        next(read_runs(files, [timings_of(TOKENS)]))


def test_a_column_that_counts_the_rows_is_refused(tmp_path, rng):
    np.savez(path := tmp_path / "a.npz", np.column_stack([rng.random(30), np.arange(30)]))
    with pytest.raises(InputError, match="column 2 only counts the rows"):
        next(read_runs([path], [timings_of(["a"] * 30)]))
