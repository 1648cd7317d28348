"""Running text for timed tokens: joined from their labels, or dressed in a transcript.

Either way the text holds the timed words and no others, and each token has a span in it.
"""

import re
import unicodedata
from dataclasses import dataclass
from itertools import accumulate, islice, pairwise

type Span = tuple[int, int]

_CJK = "\u3040-\u30ff\u3400-\u9fff"
# A piece is a run of letters and digits, or one character of a script written without spaces.
_PIECE = re.compile(f"[{_CJK}]|(?:[^\\W_{_CJK}]|[\u0300-\u036f\u0900-\u0963])+")
_UNSPACED = re.compile(f"[{_CJK}\u3000-\u303f\uff00-\uffef]")
_APOSTROPHES = "'’"
_CLITICS = {"s", "t", "d", "m", "ll", "re", "ve"}
_ELIDED = {"c", "d", "j", "l", "m", "n", "qu", "s", "t"}
_ELIDED |= {"aujourd", "jusqu", "lorsqu", "presqu", "puisqu", "quelqu", "quoiqu"}
_ELIDING_LANGUAGES = ("ca", "fr", "it")
# English contractions whose apostrophe was lost when they were cut in two.
_SPLIT_CONTRACTION = re.compile(
    r"(\w+(dn|sn)|aren|can|don|haven|mustn|weren|won) t|i m|(i|we|you|they) (d|ll|ve)"
    r"|(we|you|they) re|(he|she|it|that) (d|ll|s)|(let|there|what|here|who|where) s"
)
_SAME_MARK = str.maketrans('‘’“”"`«»–—', "''''''''--")
_SEARCH_PIECES = 30  # how far ahead a word is looked for, within a stretch that differs


@dataclass(frozen=True)
class Aligned:
    """Timed words, placed in their transcript.

    `mismatches` pairs what was timed with what the transcript has there; either may be "".
    """

    text: str
    spans: list[Span]
    mismatches: list[tuple[str, str]]


def is_unspaced(character: str) -> bool:
    """Whether it is of a script that is written without spaces, such as Chinese."""
    return bool(_UNSPACED.match(character))


def join_labels(labels: list[str], language: str = "en") -> Aligned:
    """Write tokens out with the spacing of ordinary text."""
    parts, spans, length = [], [], 0
    holds_next, quotes = True, 0
    for index, label in enumerate(labels):
        before = labels[index - 1].casefold() if index else ""
        after = labels[index + 1].casefold() if index + 1 < len(labels) else ""
        left, right = _clings(before, label, after, quote_opens=quotes % 2 == 0)
        quotes += label == '"'
        space = "" if left or holds_next else " "
        if _lost_apostrophe(before, label.casefold(), language):
            space = "'"
        start, stop = _core(label)
        spans.append((length + len(space) + start, length + len(space) + stop))
        parts.append(space + label)
        length += len(parts[-1])
        elided = language in _ELIDING_LANGUAGES and label[-1] in _APOSTROPHES and label[0].isalpha()
        holds_next = right or (elided and _starts_with_vowel(after))
    return Aligned("".join(parts), spans, [])


def _lost_apostrophe(before: str, word: str, language: str) -> bool:
    if language != "fr":
        return bool(_SPLIT_CONTRACTION.fullmatch(f"{before} {word}"))
    is_inversion = before == "t" and word in ("il", "elle", "on")  # as in a-t-il
    return before in _ELIDED and _starts_with_vowel(word) and not is_inversion


def _starts_with_vowel(word: str) -> bool:
    return _letters(word).startswith((*"aeiouyhœæ",))


def _clings(before: str, label: str, after: str, *, quote_opens: bool) -> tuple[bool, bool]:
    """Whether a token is written without a space on its left, and on its right."""
    if _UNSPACED.match(label):
        return True, True
    if label in _APOSTROPHES:
        return True, after in _CLITICS or before in _ELIDED
    if label == "-":
        return True, True
    if label == '"':
        return not quote_opens, quote_opens
    if not _PIECE.search(label):
        return label[0] in ",.;:!?…)]”»", label[-1] in "([“‘«¿¡"
    return _is_clitic(label), label[-1] in _APOSTROPHES and label[:-1].casefold() in _ELIDED


def _is_clitic(label: str) -> bool:
    plain = label.casefold().replace("’", "'")
    return plain in ("n't", "nt") or (plain[0] == "'" and plain[1:] in _CLITICS)


def _core(label: str) -> Span:
    """The span of a word without the punctuation around it, or all of a mark."""
    pieces = list(_PIECE.finditer(label))
    return (pieces[0].start(), pieces[-1].end()) if pieces else (0, len(label))


def _letters(text: str) -> str:
    """One plain lower-case character for each character, so that positions carry over."""
    return "".join(unicodedata.normalize("NFD", char.lower())[0] for char in text)


def unspoken_words(labels: list[str], transcript: str) -> dict[int, list[str]]:
    """Return the transcript's words that lie between two matched labels, by the later's index."""
    transcript = " ".join(unicodedata.normalize("NFC", transcript).split())
    pieces = [match.span() for match in _PIECE.finditer(transcript)]
    places = [index for index, label in enumerate(labels) if _PIECE.search(label)]
    slots = _match_words([labels[index] for index in places], pieces, transcript)
    edges: list[Span | None] = [(0, 0), *slots, (len(transcript), len(transcript))]
    found = {}
    for index, (before, after) in zip([*places, len(labels)], pairwise(edges), strict=True):
        if before and after:
            chunks = transcript[before[1] : after[0]].split()
            found[index] = [chunk[slice(*_core(chunk))] for chunk in chunks if _PIECE.search(chunk)]
    return found


def align_transcript(labels: list[str], transcript: str) -> Aligned:
    """Give the timed tokens the transcript's case, spelling and punctuation.

    Where the two disagree the timings win, since they record what was heard: a word that only
    the transcript has is dropped, and one that it lacks is put in.
    """
    transcript = " ".join(unicodedata.normalize("NFC", transcript).split())
    pieces = [match.span() for match in _PIECE.finditer(transcript)]
    places = [index for index, label in enumerate(labels) if _PIECE.search(label)]
    words = [labels[index][slice(*_core(labels[index]))] for index in places]
    slots = _match_words(words, pieces, transcript)
    matched = {index for index, slot in zip(places, slots, strict=True) if slot}
    filled, mismatches = _place_the_rest(words, slots, pieces, transcript)
    slot_of = dict(zip(places, filled, strict=True))

    parts: list[str] = []
    spans, cursor, length, next_word = [], 0, 0, 0
    for index, label in enumerate(labels):
        if index in slot_of:
            (start, stop), next_word = slot_of[index], next_word + 1
            token = transcript[start:stop] if index in matched else words[next_word - 1]
        else:
            limit = filled[next_word][0] if next_word < len(filled) else len(transcript)
            marks = transcript[cursor:limit].translate(_SAME_MARK)
            found = marks.find(label.translate(_SAME_MARK))
            start = cursor + max(found, 0)
            stop = start + (len(label) if found >= 0 else 0)
            token = transcript[start:stop] or label
        between = _without_words(transcript[cursor:start], first=cursor == 0)
        if start == stop and index in slot_of and parts and not _UNSPACED.match(token):
            between += " "
        elif parts and cursor == 0 < stop and not _UNSPACED.match(token):
            between = " " + between  # the transcript begins, after words that it lacks
        if index in slot_of and index not in matched and _is_clitic(label):
            between = between.rstrip() + label[: _core(label)[0]]
        spans.append((length + len(between), length + len(between) + len(token)))
        parts += [between, token]
        cursor, length = stop, spans[-1][1]
    closing = re.match(r"[\W_]*", transcript[cursor:])
    return Aligned("".join(parts) + (closing[0].rstrip() if closing else ""), spans, mismatches)


def _without_words(between: str, *, first: bool) -> str:
    """Reduce the text between two tokens to its punctuation and spacing."""
    gaps = _PIECE.split(between)
    if first:
        return gaps[-1].rpartition(" ")[2]
    if len(gaps) == 1:
        return between
    closing = gaps[0].partition(" ")[0].strip("-'’") or next(iter(re.findall("[.!?]", between)), "")
    space = " " if " " in between else ""
    return closing + space + gaps[-1].rpartition(" ")[2].strip("-")


def _match_words(words: list[str], pieces: list[Span], transcript: str) -> list[Span | None]:
    """Find each word's span in the transcript, where it has the same letters.

    A Chinese word is matched character by character, since that is how the transcript is cut.
    """
    units = [_PIECE.findall(word) if _UNSPACED.search(word) else [word] for word in words]
    found = iter(_match_units([unit for each in units for unit in each], pieces, transcript))
    slots: list[Span | None] = []
    for each in units:
        own = [span for span in islice(found, len(each)) if span]
        skips = any(_PIECE.search(transcript, a[1], b[0]) for a, b in pairwise(own))
        slots.append((own[0][0], own[-1][1]) if len(own) == len(each) and not skips else None)
    return slots


def _match_units(words: list[str], pieces: list[Span], transcript: str) -> list[Span | None]:
    from rapidfuzz.distance import Indel

    written = [_letters(transcript[start:stop]) for start, stop in pieces]
    spoken = ["".join(_PIECE.findall(_letters(word))) for word in words]
    slots: list[Span | None] = [None] * len(words)
    i = j = 0
    for block in Indel.opcodes(spoken, written).as_matching_blocks():
        # Words can still agree where they are cut differently: did + n't and didn't.
        slots[i : block.a] = _match_letters(
            spoken[i : block.a], written[j : block.b], pieces[j : block.b]
        )
        i, j = block.a + block.size, block.b + block.size
        slots[block.a : i] = pieces[block.b : j]
    return slots


def _match_letters(spoken: list[str], written: list[str], pieces: list[Span]) -> list[Span | None]:
    letters = "".join(written)
    positions = [position for start, stop in pieces for position in range(start, stop)]
    edges = [0, *accumulate(map(len, written))]
    piece_at = {edge: index for index, edge in enumerate(edges)}
    slots: list[Span | None] = []
    piece = 0
    while len(slots) < len(spoken):
        joined = list(accumulate(spoken[len(slots) : len(slots) + 4]))
        starts = edges[piece : piece + _SEARCH_PIECES]
        fits = (
            (start, count)
            for start in starts
            for count, text in enumerate(joined, 1)
            if letters.startswith(text, start) and start + len(text) in piece_at
        )
        start, count = next(fits, (0, 0))
        if not count:
            slots.append(None)
            continue
        for word in spoken[len(slots) : len(slots) + count]:
            slots.append((positions[start], positions[start + len(word) - 1] + 1))
            start += len(word)
        piece = piece_at[start]
    return slots


def _place_the_rest(
    words: list[str], slots: list[Span | None], pieces: list[Span], transcript: str
) -> tuple[list[Span], list[tuple[str, str]]]:
    """Let each unmatched word replace an unmatched piece, or else follow the word before it."""
    filled: list[Span] = []
    mismatches = []
    piece, end = 0, (len(transcript), len(transcript))
    for index, slot in enumerate([*slots, end]):
        if slot is None:
            continue
        missing, spare = words[len(filled) : index], []
        while piece < len(pieces) and pieces[piece][0] < slot[1]:
            if pieces[piece][1] <= slot[0]:
                spare.append(pieces[piece])
            piece += 1
        if missing or spare:
            mismatches.append((" ".join(missing), " ".join(transcript[a:b] for a, b in spare)))
        filled += spare[: len(missing)]
        after = filled[-1][1] if filled else 0
        filled += [(after, after)] * (index - len(filled)) + [slot]
    return filled[:-1], mismatches
