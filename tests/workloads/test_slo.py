import json
import pickle

import numpy as np
import pytest

from inferplan.errors import InferplanError
from inferplan.workloads import SLO, TIERS


@pytest.mark.parametrize(
    ("tier", "ttft_ms", "tpot_ms", "e2e_ms", "met"),
    [
        ("realtime", 1000, 1000 / 15, 1e9, True),
        ("realtime", 1001, 10, 2000, False),
        ("realtime", 10, 67, 2000, False),
        ("realtime", 10, 0, 10, True),
        ("async", 20_000, 500, 30_000, True),
        ("async", 900, 50, 200_000, True),
        ("async", 1100, 50, 200_000, False),
        ("async", 900, 70, 30_001, False),
        ("batch", 1e9, 1e9, 1e9, True),
    ],
)
def test_tiers(tier, ttft_ms, tpot_ms, e2e_ms, met):
    slo = SLO.tier(tier)
    assert slo.met_by(ttft_ms, tpot_ms, e2e_ms) is met
    assert slo.met_by(np.full(2, ttft_ms), np.full(2, tpot_ms), np.full(2, e2e_ms)).tolist() == [met, met]


def test_a_plain_limit_on_the_whole_answer_has_no_way_out():
    assert not SLO(e2e_s=30).met_by(900, 50, 200_000)
    assert SLO(e2e_s=0.7).met_by(1, 1, 700)


def test_a_deadline_limits_no_single_request():
    assert [SLO.tier(name).has_limits for name in TIERS] == [True, True, False]
    assert not SLO(deadline_h=2).has_limits


def test_words_and_json():
    assert (
        SLO(500, 20, percentile=90).describe() == "first token within 500 ms and 20 tok/s or more, for 90% of requests"
    )
    assert SLO(deadline_h=8).describe() == "no latency limit; the whole job within 8 h"
    slo = SLO.tier("Real-Time", 95)
    assert pickle.loads(pickle.dumps(slo)) == slo
    assert json.loads(json.dumps(slo.to_dict())) == {
        "ttft_ms": 1000, "tok_s": 15, "e2e_s": None, "percentile": 95, "deadline_h": None, "name": "realtime",
    }  # fmt: skip


@pytest.mark.parametrize(
    "bad", [{"ttft_ms": 0}, {"tok_s": float("nan")}, {"e2e_s": "3"}, {"percentile": 0.99}, {"deadline_h": -1}]
)
def test_bad_limits_name_their_argument(bad):
    with pytest.raises(InferplanError) as caught:
        SLO(**bad)
    assert caught.value.argument in bad


def test_unknown_tier():
    with pytest.raises(InferplanError, match="realtime, async, batch"):
        SLO.tier("fast")
