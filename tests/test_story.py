from itertools import pairwise

import numpy as np
import pytest
from builders import sentences, story_of, timings_of

from lmfmri.data.stimulus.alignment import align_transcript, join_labels
from lmfmri.data.stimulus.story import make_story
from lmfmri.data.stimulus.timings import Timings, read_timings
from lmfmri.errors import InputError


def covered(aligned):
    return [aligned.text[start:stop] for start, stop in aligned.spans]


@pytest.mark.parametrize(
    ("labels", "text"),
    [
        ("she 's sure , he did n't .", "she's sure, he didn't."),
        ("“ it ’ s a real - life story ! ”", "“it’s a real-life story!”"),
        ('he said " no " twice', 'he said "no" twice'),
        ("i didn t say it s t", "i didn't say it's t"),
        ("l' enfant", "l'enfant"),
        ("小 王子 。", "小王子。"),
    ],
)
def test_labels_are_joined_as_ordinary_text(labels, text):
    aligned = join_labels(labels.split())
    assert aligned.text == text
    assert covered(aligned) == [label.strip("'") or label for label in labels.split()]


@pytest.mark.parametrize(
    ("labels", "transcript", "text", "mismatches"),
    [
        ("oh dear said alice", "“Oh\n dear!” said Alice.", "“Oh dear!” said Alice.", []),
        ("he did n't or hasnt", "He didn't, or hasn't.", "He didn't, or hasn't.", []),
        ("grownups ete", "Grown-ups: été", "Grown-ups: été", []),
        ("she peeped in", "She had peeped in.", "She peeped in.", [("", "had")]),
        ("she um peeped", "She peeped.", "She um peeped.", [("um", "")]),
        ("so she peeped", "She peeped.", "so She peeped.", [("so", "")]),
        ("so she peeped", "“She peeped.”", "so “She peeped.”", [("so", "")]),
        ("age six years", "Age 6, years", "Age six, years", [("six", "6")]),
        ("go on", "CHAPTER I. Go on. The end.", "Go on.", [("", "CHAPTER I"), ("", "The end")]),
        ("it ends we go", "It ends here. We go.", "It ends. We go.", [("", "here")]),
        ("what 's up", "What is up?", "What's up?", [("s", "is")]),
        ("hi , you !", "Hi, you!", "Hi, you!", []),
    ],
)
def test_transcripts(labels, transcript, text, mismatches):
    aligned = align_transcript(labels.split(), transcript)
    assert (aligned.text, aligned.mismatches) == (text, mismatches)


@pytest.mark.parametrize("seed", range(20))
def test_every_timed_word_is_in_the_text_once_whatever_the_mismatches(seed):
    rng = np.random.default_rng(seed)
    tokens = [token for sentence in sentences(30, seed) for token in sentence]
    labels = [word for word in tokens if word.isalpha()]
    for at in rng.integers(len(labels) - 10, size=8):
        labels[at : at + rng.integers(3)] = ["um", "er"][: rng.integers(3)]
    aligned = align_transcript(labels, join_labels(tokens).text.title())
    assert [word.lower() for word in covered(aligned)] == labels
    assert aligned.text.lower().replace(",", " ").replace(".", " ").split() == labels
    assert all(a[1] <= b[0] for a, b in pairwise(aligned.spans))


def test_the_wrong_transcript_is_refused(tmp_path):
    (path := tmp_path / "a.txt").write_text("Something else entirely, and nothing like it.")
    with pytest.raises(InputError, match="lacks 6 of the run's 6"):
        make_story(timings_of(["one", "two", "three", "four", "five", "six"]), path)


def test_sentences_end_at_punctuation_but_not_at_titles():
    story = story_of(["Mr.", "Fox", "ran", ".", "“", "Stop", "!", "”", "It", "is", "3.5"])
    starts = [0, *story.sentence_ends]
    found = [story.text[a:b].strip() for a, b in pairwise(starts)]
    assert found == ["Mr. Fox ran.", "“Stop!”", "It is 3.5"]


def test_pauses_end_sentences_where_there_is_no_punctuation():
    onsets = np.array([0, 0.2, 1.0, 1.2])
    story = make_story(Timings(["WE", "GO", "YOU", "STAY"], onsets, onsets + 0.2))
    assert (story.text, story.punctuated) == ("we go you stay", False)
    assert story.sentence_ends.tolist() == [5, 14]


def test_the_real_alice_transcript(real_data):
    folder = real_data / "alice_fmri/stim"
    timings = read_timings(next(folder.glob("*.TextGrid")))
    story = make_story(timings, folder / "alice_chapter1.txt")
    assert story.text.startswith("Alice was beginning to get very tired of sitting by her sister")
    assert ("", "had") in story.mismatches
    assert len(story.mismatches) < 60
    assert 70 < len(story.sentence_ends) < 110
