"""Content and function words of English, by TextBlob's tagger, which needs no download."""

import re
import warnings
from collections.abc import Sequence

# Nouns, verbs, adjectives and adverbs. As in the paper, auxiliaries count as verbs.
_CONTENT_TAGS = ("NN", "VB", "MD", "JJ", "RB", "WRB")
_STEM = re.compile(r"\w+(?:-\w+)*")
_NEGATED = re.compile(r"n['’]t\b|\bcannot\b", re.IGNORECASE)


def word_classes(words: Sequence[str]) -> list[str]:
    """Return "content" or "function" for each word. A contraction has its first part's class."""
    from textblob.en import parser

    stems = [match[0].lower() if (match := _STEM.search(word)) else "." for word in words]
    stems = ["I" if stem == "i" else stem for stem in stems]
    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        tags = [tag for _, tag in parser.find_tags(stems)]
    return [
        "content" if tag.startswith(_CONTENT_TAGS) or _NEGATED.search(word) else "function"
        for word, tag in zip(words, tags, strict=True)
    ]
