import random

from fuzz import damaged, outcome, targets


def test_each_parser_takes_its_seeds_and_survives_their_damage(tmp_path):
    draw = random.Random(0)
    for name, (seeds, use) in targets(tmp_path).items():
        assert all(outcome(tmp_path / name, seed, use) for seed in seeds), name
        assert False in [outcome(tmp_path / name, damaged(draw.choice(seeds), draw), use) for _ in range(60)], name
