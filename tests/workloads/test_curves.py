"""A rate that follows a curve, and the files that give one."""

import gzip
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from metrics_samples import vllm_dump

from inferplan import InferplanError, Workload
from inferplan.workloads.curve import RateCurve

ROOT = Path(__file__).parents[2]
HOURLY = [1, 0, 4]  # requests a second
FILES = {
    "rates": "start_s,requests_per_s\n0,1\n3600,0\n7200,4\n",
    "hours, a title and semicolons": "Our load\n\nHour;RPS\n8;1,0\n9;0\n10;4,0\n",
    "a minute's requests, out of order": "time,rpm\n2026-01-05 02:00,240\n2026-01-05 00:00,60\n2026-01-05 01:00,0\n",
    "times of day": "time,rpm\n8:00,60\n09:00,0\n10:00,240\n",
    "a dashboard's export": '"Time","Value"\n1770000000000,1\n1770003600000,0\n1770007200000,4\n',
    "buckets by model": (
        "start_time,model,num_model_requests,input_tokens,output_tokens\n"
        '1770000000,a,"3,600",9000,9000\n1770003600,a,0,0,0\n1770007200,a,"14,000",90000,90000\n1770007200,b,400,900,900\nTotal,,18000,,\n'
    ),
}


def curved(tmp_path, text, **load):
    (path := tmp_path / "load.csv").write_text(text)
    return Workload(100, 10, **load).with_curve(path)


@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_each_kind_of_table_gives_the_same_rates(tmp_path, text):
    curve = curved(tmp_path, text).to_dict()["curve"]
    assert (curve["rates"], curve["step_s"]) == (pytest.approx(HOURLY), 3600)


def test_a_missing_bucket_is_empty_and_a_missing_rate_holds(tmp_path):
    assert curved(tmp_path, "minute,requests\n0,60\n1,120\n3,60\n").rhythm.rates == (1, 2, 0, 1)
    assert curved(tmp_path, "minute,rps\n0,1\n1,2\n3,1\n").rhythm.rates == (1, 2, 2, 1)


def test_a_log_lends_its_shape(tmp_path):
    times_s = [*range(600), *(600 + at / 3 for at in range(1801))]
    text = "arrival_s,input_tokens,output_tokens\n" + "".join(f"{time_s},5,5\n" for time_s in times_s)
    (path := tmp_path / "log.csv.gz").write_bytes(gzip.compress(text.encode()))
    assert Workload(100, 10).with_curve(path).rhythm.rates == pytest.approx([1, 1, 3, 3], rel=0.01)


def test_a_recorded_history_is_followed_at_its_mean_and_not_its_busiest_rate(tmp_path):
    (path := tmp_path / "dump.prom").write_text(vllm_dump([(100, 10)] * 10))
    history = RateCurve(tuple(1e9 + 60.0 * at for at in range(10)), (1.0,) * 5 + (3.0,) * 5, 60)
    metered = replace(Workload.from_metrics(path).metrics, curve=history, rate=3.0)
    load = Workload._of_metrics(metered).with_curve("recorded").sampled()
    assert (load.rate, load.rhythm.rates, len(load.generate())) == (2, (1, 3), 1200)


def test_arrivals_follow_the_shape_and_keep_the_mean(tmp_path):
    load = curved(tmp_path, FILES["rates"], rate=0.5)
    hours = np.bincount([min(2, int(request.arrival_s // 3600)) for request in load.generate()])
    assert (load.rate, hours.sum()) == (0.5, 5400)
    assert hours.tolist() == pytest.approx([1080, 0, 4320], rel=0.1)
    assert load.with_load(requests=8100).generate()[-1].arrival_s > 3 * 3600  # it starts again
    assert load.with_curve(None) == Workload(100, 10, rate=0.5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("a,b\n1,2\n", "needs a column of times"),
        ("time_s,rps\n", "no rows"),
        ("time_s,rps\n0,1\n", "at least two times"),
        ("time,rps\n0,1\n60,2\n", "has no unit"),
        ("time,rps\n23:00,1\n00:00,2\n", "may be on the next day"),
        ("time_s,rps\n0,1\n60,-2\n", "line 3"),
        ("time_s,rps\n0,1\n60,\n", "line 3"),
        ("time_s,rps\n0,1\n60,2\n60,3\n", "line 4: this time has a rate already"),
        ("time_s,rps\n0,0\n60,0\n", "no requests at any time"),
        ("hour,requests\n0,5\n1,5\n9000000000000,5\n", "over the limit"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(InferplanError, match=cause) as refusal:
        curved(tmp_path, text)
    assert refusal.value.argument == "curve"


def test_only_a_rate_can_follow_a_curve():
    for load, curve in ((Workload(1, 1, users=5), "daily"), (Workload(1, 1), "daily"), (Workload(1, 1), "recorded")):
        with pytest.raises(InferplanError):
            load.with_curve(curve)


def test_the_daily_shape_is_what_its_script_makes(corpus):
    code = "import sys, build_daily as it; print(it.mean_day(it.Path(sys.argv[1])), end='')"
    week = corpus / "production/load/servegen-m-small-week.csv"
    made = subprocess.run([sys.executable, "-c", code, week], cwd=ROOT / "scripts", capture_output=True, text=True)
    assert made.stdout == (ROOT / "src/inferplan/workloads/daily.csv").read_text()
