import random

from sweep import faults_of

from inferplan import load_model
from inferplan.hardware import accelerators
from inferplan.models import catalog_names


def test_every_model_and_every_card_obey_the_laws_at_least_once():
    draw, names, cards = random.Random(0), catalog_names(), accelerators()
    pairs = [(name, draw.choice(cards)) for name in names] + [(draw.choice(names), card) for card in cards]
    results = [faults_of(load_model(name), card) for name, card in pairs]
    assert [fault for _, faults in results for fault in faults] == []
    assert sum(tried for tried, _ in results) > 5 * len(pairs)
