"""Text that means nothing. Each word is one token in common vocabularies, since clients count the text again."""

import random

_OPENERS = ("The", "This", "Our", "One", "That", "Each", "Some", "Every")
WORDS = (
    *("river", "stone", "light", "table", "green", "small", "house", "water", "paper", "music", "garden", "window"),
    *("open", "clear", "quiet", "early", "long", "warm", "road", "field", "bridge", "city", "morning", "story"),
    *("and", "with", "near", "over", "under", "after", "before", "from", "into", "the", "a", "of"),
    *("makes", "keeps", "finds", "turns", "holds", "shows", "moves", "follows", "brings", "needs", "has", "is"),
)
_SENTENCE_TOKENS = 12
_SPACED = tuple(f" {word}" for word in WORDS)


def filler(tokens: int, chance: random.Random, *, opening: bool = True) -> list[str]:
    words = chance.choices(_SPACED, k=tokens)
    for start in range(0, tokens, _SENTENCE_TOKENS):
        space = "" if opening and start == 0 else " "
        words[start] = space + chance.choice(_OPENERS)
        if start + _SENTENCE_TOKENS <= tokens:
            words[start + _SENTENCE_TOKENS - 1] = "."
    return words
