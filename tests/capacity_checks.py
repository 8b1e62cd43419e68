"""Checks on a stated capacity that share nothing with its trials. The requests are drawn by plan_checks.py."""

import math
import random
from typing import NamedTuple

from plan_checks import MARGIN, REPLAYED, drawn_load, on_target, random_case

from inferplan import Deployment

BELOW, ABOVE = 0.97, 1.15


class Replay(NamedTuple):
    """Percents of requests on target, with the margin."""

    below: float
    above: float


def random_question(seed, folder):
    """A deployment, a workload and a target. Of six fleets, one has a prefill pool and one a replica on two GPUs."""
    model, machine, workload, slo = random_case(seed, folder, most_replicas=8)
    draw = random.Random(f"capacity {seed}")
    settings = {"weights": None if model.startswith("gpt-oss") else "fp8", "replicas": draw.choice((1, 2, 4, 8))}
    shape = draw.randrange(6)
    if shape == 0:
        settings |= {"prefill_replicas": draw.choice((1, 2)), "replicas": 2, "network_gb_s": 50}
    elif shape == 1:
        settings |= {"tp": 1, "pp": 2, "replicas": draw.choice((1, 2)), "network_gb_s": 50}
    return Deployment(model, machine, **settings), workload, slo


def replay_of(option, workload, slo, count=REPLAYED):
    def at(share, whole):
        if workload.users:
            loaded = workload.with_load(users=max(1, whole(share * option.users)))
            answer_s = option.users / option.rate - workload.think_s
        else:
            loaded, answer_s = workload.with_load(rate=share * option.rate), option.users / option.rate
        load = drawn_load(loaded, answer_s, option.deployment.replicas, count)
        return on_target(option.deployment, loaded, load, slo, 1 + MARGIN)

    return Replay(at(BELOW, math.floor), at(ABOVE, math.ceil))
