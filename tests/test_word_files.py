"""What aligners, recognisers and spreadsheets do to word timings, and the text that models get."""

import gzip
import json

import numpy as np
import pandas
import pytest
from builders import timings_of
from test_timings import long_textgrid

from lmfmri.data.stimulus.story import make_story
from lmfmri.data.stimulus.timings import read_timings
from lmfmri.errors import InputError

ROWS = [("It", 0.5, 1.0), ("was", 1.0, 1.5), ("late.", 2.0, 2.5)]
FRAME = pandas.DataFrame(ROWS, columns=["word", "onset", "offset"])
WORDS = [{"word": f" {word}", "start": start, "end": end} for word, start, end in ROWS]
CHRONOLOGICAL = (
    '"Praat chronological TextGrid text file"\n0 3 ! Time domain.\n2 ! Number of tiers.\n'
    '"IntervalTier" "words" 0 3\n"TextTier" "tones" 0 3\n2 0.1 "H*"\n'
) + "".join(f'! words:\n1 {start} {end}\n"{word}"\n' for word, start, end in ROWS)


def rows(path):
    timings = read_timings(path)
    return list(zip(timings.labels, timings.onsets, timings.offsets, strict=True))


def table(tmp_path, lines, header="word,onset,offset"):
    (path := tmp_path / "a.csv").write_text("\n".join([header, *lines]))
    return path


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.xlsx", lambda path: FRAME.to_excel(path, startrow=2)),
        ("a.tsv.gz", lambda path: FRAME.to_csv(path, sep="\t")),
        ("a.json", lambda path: path.write_text(json.dumps({"segments": [{"words": WORDS}]}))),
        ("a.json.gz", lambda path: path.write_bytes(gzip.compress(json.dumps(WORDS).encode()))),
        ("a.TextGrid", lambda path: path.write_text(CHRONOLOGICAL)),
        ("a.csv", lambda path: FRAME.loc[[0, 1, 1, 2]].to_csv(path, index=False)),
        (
            "a.csv",
            lambda path: (FRAME.set_index("word") * 1000).add_suffix(" (ms)").to_csv(path),
        ),
        (
            "a.csv",
            lambda path: path.write_text(FRAME.to_csv(index=False) + "n/a,2.5,3\n,3,4\n"),
        ),
    ],
)
def test_every_form_gives_the_same_words(tmp_path, name, write):
    write(tmp_path / name)
    assert rows(tmp_path / name) == ROWS


def test_a_textgrid_that_understates_its_intervals_loses_none(tmp_path):
    text = long_textgrid(("words", [(a, b, word) for word, a, b in ROWS]))
    (path := tmp_path / "a.TextGrid").write_text(text.replace("size = 3", "size = 2"))
    assert rows(path) == ROWS


def test_with_onsets_alone_a_word_ends_at_the_next_but_not_across_a_pause(tmp_path):
    path = table(tmp_path, ["a,0", "b,0.25", "c,5"], "word,onset")
    np.testing.assert_allclose(read_timings(path).offsets, [0.25, 0.85, 5.6])


def test_untimed_words_share_the_gap_and_are_counted(tmp_path):
    timed = [f"w{n},{n},{n + 1}" for n in range(3, 12)]
    timings = read_timings(table(tmp_path, ["a,0,1", "b,,", "c,n/a,n/a", *timed]))
    assert (timings.onsets[1:3].tolist(), timings.offsets[1:3].tolist()) == ([1, 2], [2, 3])
    assert "2 words lack a time" in timings.notes[0]


def test_speakers_are_interleaved(tmp_path):
    tiers = {"A - words": [(0, 1, "well"), (9, 10, "yes")], "B - words": [(4, 5, "really")]}
    (path := tmp_path / "a.TextGrid").write_text(long_textgrid(*tiers.items()))
    assert read_timings(path).labels == ["well", "really", "yes"]


def test_a_transcript_names_the_words_that_an_aligner_did_not_know(tmp_path):
    path = table(tmp_path, ["the,0,1", "<unk>,1,2", "left,2,3"])
    (text := tmp_path / "a.txt").write_text("The Jabberwock left.")
    story = make_story(read_timings(path), text)
    assert (story.text, story.timings.onsets.tolist()) == ("The Jabberwock left.", [0, 1, 2])


@pytest.mark.parametrize(
    ("labels", "language", "text"),
    [
        (["ALICE", "WAS", "McDONALD'S", "GUEST"], "en", "alice was mcdonald's guest"),
        (["I", "saw", "NASA", "and", "Ann"], "en", "I saw NASA and Ann"),
        (["l", "enfant", "qu'", "il", "a", "vu"], "fr", "l'enfant qu'il a vu"),
        (["我", "喜欢", "小", "王子", "。"], "zh", "我喜欢小王子。"),
    ],
)
def test_the_text_that_models_read(labels, language, text):
    assert make_story(timings_of(labels), language=language).text == text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"word,onset,offset\na,0,1\n#NAME?,1,2\n", "line 3: a spreadsheet"),
        ("word,onset,offset\nпривет,0,1\n".encode("cp1251"), "unknown encoding.*line 2"),
        ("word,onset,offset\nfermé,0,1\n".encode() + b"\xe9,1,2\n", "mixes two"),
        (b"/annex/objects/MD5E-s1--0.csv", "datalad get"),
    ],
)
def test_spoiled_words_are_refused(tmp_path, content, message):
    (path := tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_timings(path)


def test_public_files_are_read_as_they_are(real_data):
    podcast = sorted(real_data.glob("layouts/podcast_ds005574/stimuli/*/transcript.tsv"))
    by_token, by_word = map(read_timings, podcast)
    assert len(by_word.labels) == 5136
    assert by_token.labels == by_word.labels
    events = "layouts/meg_masc/sub-01/ses-0/meg/sub-01_ses-0_task-0_events.tsv"
    assert len(read_timings(real_data / events).labels) == 668
    for grid in real_data.glob("lebel_pcs/textgrids/*.TextGrid"):
        if (scans := real_data / f"lebel_pcs/words_per_scan/{grid.stem}.tsv").exists():
            words = pandas.read_csv(scans, sep="\t", keep_default_na=False).words
            edges = 8 + 2 * np.arange(len(words) + 1)
            found = np.histogram(read_timings(grid).onsets, edges)[0]
            assert np.corrcoef(found, words.str.split().str.len())[0, 1] > 0.995
