"""Tokenizers trained on a corpus. All are lower-cased, as timed words usually are."""

from collections.abc import Callable, Iterable
from typing import Literal

from tokenizers import (
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

type TokenizerKind = Literal["bpe", "wordpiece", "word", "published"]

END_OF_TEXT, UNKNOWN = "<|endoftext|>", "<unk>"
BERT_TOKENS = {name: f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")}
SEPARATOR = {"bpe": END_OF_TEXT, "word": END_OF_TEXT, "wordpiece": BERT_TOKENS["sep"]}
_MIN_WORD_COUNT = 3


def train_tokenizer(
    kind: TokenizerKind,
    size: int,
    texts: Callable[[], Iterable[str]],
    min_word_count: int = _MIN_WORD_COUNT,
) -> Tokenizer:
    """Learn at most `size` entries. `texts` starts a pass over the text each time it is called."""
    if kind == "wordpiece":
        return _train_wordpiece(size, texts)
    trainer: trainers.Trainer
    if kind == "word":
        tokenizer = word_tokenizer({})
        trainer = trainers.WordLevelTrainer(
            vocab_size=size,
            min_frequency=min_word_count,
            special_tokens=[END_OF_TEXT, UNKNOWN],
            show_progress=False,
        )
    else:
        tokenizer = Tokenizer(models.BPE())
        tokenizer.normalizer = _normalizer(normalizers.Lowercase())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
        tokenizer.decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(
            vocab_size=size,
            special_tokens=[END_OF_TEXT],
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
    tokenizer.train_from_iterator(texts(), trainer)
    return tokenizer


def word_tokenizer(vocabulary: dict[str, int]) -> Tokenizer:
    """Whole words, with each punctuation mark split off."""
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token=UNKNOWN))
    tokenizer.normalizer = _normalizer(normalizers.Lowercase())
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return tokenizer


def _train_wordpiece(size: int, texts: Callable[[], Iterable[str]]) -> Tokenizer:
    tokenizer = Tokenizer(models.WordPiece(unk_token=BERT_TOKENS["unk"]))
    tokenizer.normalizer = _normalizer(normalizers.BertNormalizer(strip_accents=True))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    # The trainer numbers word-internal characters in hash order and breaks ties by number, so
    # they are numbered here to make it repeatable.
    characters: set[str] = set()
    for text in texts():
        characters.update(text)
    plain = tokenizer.normalizer.normalize_str("".join(characters))
    inner = [f"##{character}" for character in sorted(set(plain) - {" "})]
    specials = list(BERT_TOKENS.values())
    trainer = trainers.WordPieceTrainer(
        vocab_size=size, special_tokens=specials + inner, show_progress=False
    )
    tokenizer.train_from_iterator(texts(), trainer)

    result = Tokenizer(models.WordPiece(tokenizer.get_vocab(), unk_token=BERT_TOKENS["unk"]))
    result.normalizer, result.pre_tokenizer = tokenizer.normalizer, tokenizer.pre_tokenizer
    result.add_special_tokens(specials)
    result.decoder = decoders.WordPiece()
    sep, cls = ((BERT_TOKENS[n], specials.index(BERT_TOKENS[n])) for n in ("sep", "cls"))
    result.post_processor = processors.BertProcessing(sep, cls)
    return result


def _normalizer(last: normalizers.Normalizer) -> normalizers.Normalizer:
    quotes = [normalizers.Replace(Regex("[‘’`]"), "'"), normalizers.Replace(Regex("[“”]"), '"')]
    return normalizers.Sequence([*quotes, last])
