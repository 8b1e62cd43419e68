"""The monotone search, against a threshold that is known."""

import random

from inferplan.trials.search import fewest, most


def test_it_finds_any_threshold_from_any_guess_in_few_tries():
    draw = random.Random(0)
    for _ in range(500):
        low = draw.choice([1, 7, 3000])
        high, tried = low + draw.choice([0, 1, 20, 100_000]), []
        threshold, guess = draw.randint(low - 2, high + 2), draw.choice([-5, draw.randint(low, high), float("inf")])
        tolerance = draw.choice([0.001, 0.02])

        def passes(number, tried=tried, threshold=threshold):
            tried.append(number)
            return number >= threshold

        found, exact = fewest(passes, low, high, guess, tolerance), max(low, threshold)
        assert found is None if threshold > high else exact <= found <= exact / (1 - tolerance)
        assert len(set(tried)) == len(tried) <= 35
        assert low <= min(tried) <= max(tried) <= high

        found, exact = most(threshold.__ge__, low, high, guess, tolerance), min(high, threshold)
        assert found is None if threshold < low else exact / (1 + tolerance) <= found <= exact


def test_an_empty_range_tries_nothing():
    assert fewest(lambda number: 1 / 0, 5, 4, 5, 0.01) is None
