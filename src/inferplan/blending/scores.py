"""From the figures of single prompts to a mean, its range, and the share to recommend."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

FEWEST_FOR_A_RANGE = 5
_RESAMPLES = 2000
_TAIL = 0.05  # on each side
_ARTICLES = ("a", "an", "the")


def f1(text: str, right_answers: Iterable[str]) -> float:
    """SQuAD's overlap of words with the nearest right answer, without case, punctuation or English articles."""
    return max(_overlap(_words(text), _words(right)) for right in right_answers)


def _words(text: str) -> Counter[str]:
    letters = (letter for letter in text.casefold() if unicodedata.category(letter)[0] not in "PS")
    return Counter(word for word in "".join(letters).split() if word not in _ARTICLES)


def _overlap(given: Counter[str], right: Counter[str]) -> float:
    return 2 * (given & right).total() / (given.total() + right.total()) if given or right else 1.0


def mean_range(values: Sequence[float]) -> tuple[float, float] | None:
    """A 90% range for the mean of all such prompts, or None for too few.

    It is the studentized bootstrap, since a few prompts hold most of the loss and a symmetric range would end too low.
    With few prompts its lower end is wild, and is kept to the least of them.
    """
    if len(values) < FEWEST_FOR_A_RANGE:
        return None
    sample, draw = np.array(values), np.random.default_rng(0)
    mean, spread = float(sample.mean()), float(sample.std())
    resamples = sample[draw.integers(len(sample), size=(_RESAMPLES, len(sample)))]
    varied = resamples[np.ptp(resamples, axis=1) > 0]
    if not len(varied):
        return mean, mean
    low, high = np.quantile((varied.mean(axis=1) - mean) / varied.std(axis=1), [_TAIL, 1 - _TAIL])
    return max(min(values), mean - float(high) * spread), mean - float(low) * spread


def smallest_share(shares: Sequence[float], kls: Sequence[float], tolerance: float) -> float:
    """The smallest from which on every share meets the tolerance, so that a lucky dip is passed over.

    The last share is 1, a full prefill, which always does.
    """
    missed = [at for at, kl in enumerate(kls[:-1]) if kl > tolerance]
    return shares[missed[-1] + 1 if missed else 0]
