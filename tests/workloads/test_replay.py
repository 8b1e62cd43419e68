import pickle
import random
from collections import Counter

import pytest
from workload_checks import checked_requests

from inferplan.answers.cache import analyze_cache
from inferplan.errors import InferplanError
from inferplan.workloads import Workload


def log(rows, header="arrival_s,input,output", **options):
    text = "\n".join([header, *(",".join(map(str, row)) for row in rows)])
    return Workload.from_trace_data(text.encode(), "log", **options)


def arrivals(workload):
    return [request.arrival_s for request in workload.generate()]


STEADY = [(second, 100 + second, 5) for second in range(10)]
# One request a second for 1,000 s, and 3,000 more between 500 and 600 s.
BURSTY = [(second, 10, 5) for second in range(1001)] + [(500 + n / 30, 99, 5) for n in range(3000)]


def chats():
    rows = [(chat + 20 * turn, 100 + 200 * turn, 50, chat) for chat in range(300) for turn in range(3)]
    return log(rows, "arrival_s,input,output,session")


def test_faster_and_in_part():
    workload = log(STEADY, speed=2, start_s=3, duration_s=4)
    assert [request[:2] for request in workload.generate()] == [(0, 103), (0.5, 104), (1, 105), (1.5, 106)]
    assert (log(STEADY, requests=3).input_tokens, arrivals(log(STEADY, requests=3))) == (101, [0, 1, 2])
    with pytest.raises(InferplanError, match="lasts 9 s and has no request in the stretch from 60 s"):
        log(STEADY, start_s=60)
    for absurd in ({"time_unit": "ns"}, {"speed": 1e7}):
        with pytest.raises(InferplanError, match="check time_unit"):
            log(STEADY, **absurd)
    assert "same time" in log([(7, 5, 5)] * 2).notes[0]


def test_ticks_are_pointed_out_and_spread_on_request():
    rows = [(second, 5, 5) for second in (0, 0, 0, 3, 3, 60, 60)]
    assert "ticks about 3.00 s apart" in log(rows).notes[0]
    assert arrivals(log(rows, spread_ticks=True)) == [0, 1, 2, 3, 4.5, 60, 61.5]


def test_a_stray_time_and_a_restarted_clock_are_pointed_out():
    assert "One pause" in log([(second, 5, 5) for second in (*range(40), 9000)]).notes[0]
    assert "line 152; the 2 runs are overlaid" in log([(second, 5, 5) for second in range(150)] * 2).notes[0]


def test_a_lower_rate_keeps_bursts_as_long_and_as_steep():
    whole = log(BURSTY)
    slice_ = whole.with_load(rate=whole.rate / 10)
    per_100_s = Counter(int(time // 100) for time in arrivals(slice_))
    assert arrivals(slice_)[-1] == pytest.approx(10_000)
    assert per_100_s[5] == pytest.approx(310, rel=0.15)
    assert max(per_100_s[3], per_100_s[7]) < 25
    assert "10 slices" in slice_.notes[-1]


def test_a_higher_rate_plays_faster():
    workload = log(STEADY)
    assert arrivals(workload.with_load(rate=workload.rate * 4)) == pytest.approx([n / 4 for n in range(10)])


@pytest.mark.parametrize(
    "load", [{"rate": 0.1}, {"rate": 0.1, "requests": 450}, {"users": 4, "requests": 90}, {"requests": 2700}]
)
def test_sessions_stay_whole_and_repeats_bring_new_text(load):
    workload = chats().with_load(**load)
    checked_requests(workload)
    # Of 100 + 300 + 500 tokens, the second turn finds 150 and the third 350.
    assert analyze_cache(workload).token_share == pytest.approx(500 / 900, abs=0.01)


def test_a_sample_of_a_job_comes_from_all_of_it():
    sample = log([(size, 5) for size in range(1, 2001)], "input,output").with_load(requests=200)
    assert sample.is_job
    assert sum(request.input_tokens for request in sample.generate()) / 200 == pytest.approx(1000, rel=0.12)


def test_the_busiest_stretch():
    whole = log(BURSTY)
    busiest = whole.busiest(1000)
    assert (busiest.count, busiest.input_tokens) == (1000, 96)
    assert busiest.rate == pytest.approx(31, rel=0.01)
    assert whole.with_load(rate=whole.rate * 2).busiest(1000).rate == pytest.approx(62, rel=0.01)
    assert whole.busiest(10**6) == whole


def test_any_load_of_a_trace_is_sound_and_at_its_rate():
    rng = random.Random(0)
    sources = [log(STEADY), log(STEADY[:1]), log([(0, 5, 5)] * 9 + [(1, 5, 5)]), chats().busiest(40)]
    for seed in range(300):
        load = rng.choice([{}, {"users": 3}, {"rate": 10 ** rng.uniform(-6, 6)}])
        workload = rng.choice(sources).with_load(requests=rng.choice([1, 2, 7, 100]), seed=seed, **load)
        workload = workload.busiest(5) if rng.random() < 0.2 else workload
        requests = checked_requests(workload)
        copy = pickle.loads(pickle.dumps(workload))
        assert (copy, hash(copy), copy.generate()) == (workload, hash(workload), requests)
        if workload.rate and workload.count == 100:
            assert requests[-1].arrival_s == pytest.approx(100 / workload.rate, rel=0.011)
