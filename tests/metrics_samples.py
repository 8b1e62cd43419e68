"""Dumps of metrics, written as the engines write them."""

import math

EDGES = (10, 100, 1000, 10_000)
SECONDS = (0.1, 1)

# Two data-parallel ranks of two GPUs each, with priorities. 100 requests of 1,000 in and 200 out, of which 40% hit.
SGLANG = """\
sglang:num_requests_total{model_name="m",is_streaming="true",priority=""} 70
sglang:num_requests_total{model_name="m",is_streaming="false",priority="5"} 30
sglang:prompt_tokens_total{model_name="m",is_streaming="true"} 70000
sglang:prompt_tokens_total{model_name="m",is_streaming="false"} 30000
sglang:generation_tokens_total{model_name="m"} 20000
sglang:cached_tokens_total{model_name="m",cache_source="device"} 30000
sglang:cached_tokens_total{model_name="m",cache_source="host"} 10000
sglang:cache_hit_rate{model_name="m",dp_rank="0",tp_rank="0"} 0.99
sglang:prompt_tokens_histogram_bucket{model_name="m",le="100.0"} 0
sglang:prompt_tokens_histogram_bucket{model_name="m",le="2000.0"} 100
sglang:prompt_tokens_histogram_bucket{model_name="m",le="+Inf"} 100
sglang:prompt_tokens_histogram_sum{model_name="m"} 100000
sglang:prompt_tokens_histogram_count{model_name="m"} 100
sglang:inter_token_latency_seconds_sum{model_name="m"} 398
sglang:inter_token_latency_seconds_count{model_name="m"} 19900
sglang:queue_time_seconds_sum{model_name="m",dp_rank="0",tp_rank="0",pp_rank="0"} 5
sglang:queue_time_seconds_count{model_name="m",dp_rank="0",tp_rank="0",pp_rank="0"} 50
sglang:queue_time_seconds_sum{model_name="m",dp_rank="0",tp_rank="1",pp_rank="0"} 5
sglang:queue_time_seconds_count{model_name="m",dp_rank="0",tp_rank="1",pp_rank="0"} 50
sglang:queue_time_seconds_sum{model_name="m",dp_rank="1",tp_rank="2",pp_rank="0"} 15
sglang:queue_time_seconds_count{model_name="m",dp_rank="1",tp_rank="2",pp_rank="0"} 50
sglang:num_running_reqs{model_name="m",dp_rank="0",tp_rank="0",priority=""} 3
sglang:num_running_reqs{model_name="m",dp_rank="0",tp_rank="1",priority=""} 3
sglang:num_running_reqs{model_name="m",dp_rank="1",tp_rank="2",priority=""} 1
sglang:num_queue_reqs{model_name="m",dp_rank="0",tp_rank="0",priority=""} 4
sglang:num_queue_reqs{model_name="m",dp_rank="0",tp_rank="0",priority="5"} 4
sglang:num_queue_reqs{model_name="m",dp_rank="0",tp_rank="1",priority=""} 4
sglang:num_queue_reqs{model_name="m",dp_rank="1",tp_rank="2",priority=""} 1
sglang:max_total_num_tokens{model_name="m",dp_rank="0",tp_rank="0"} 50000
sglang:max_total_num_tokens{model_name="m",dp_rank="0",tp_rank="1"} 50000
sglang:max_total_num_tokens{model_name="m",dp_rank="1",tp_rank="2"} 50000
"""


def histogram(name, labels, values, edges):
    values = list(values)
    for edge in (*edges, math.inf):
        le = "+Inf" if edge == math.inf else float(edge)
        yield f'{name}_bucket{{{labels},le="{le}"}} {sum(value <= edge for value in values)}'
    yield f"{name}_count{{{labels}}} {len(values)}"
    yield f"{name}_sum{{{labels}}} {sum(values)}"


def vllm_dump(lengths, *, labels='engine="0",model_name="m"', edges=EDGES, ttft_s=0.2, queue_s=0.0, **others):
    """Of requests with these (prompt, answer) lengths. `others` are more series, by name."""
    count = len(lengths)
    lines = [
        "# TYPE vllm:request_success_total counter",
        f'vllm:request_success_total{{{labels},finished_reason="stop"}} {count}',
        *histogram("vllm:request_prompt_tokens", labels, (pair[0] for pair in lengths), edges),
        *histogram("vllm:request_generation_tokens", labels, (pair[1] for pair in lengths), edges),
        *histogram(
            "vllm:time_to_first_token_seconds", labels, [ttft_s] * (count + others.pop("cancelled", 0)), SECONDS
        ),
        *histogram("vllm:request_queue_time_seconds", labels, [queue_s] * count, SECONDS),
        *histogram("vllm:e2e_request_latency_seconds", labels, [ttft_s + 2] * count, SECONDS),
        *(f"vllm:{name}{{{labels}}} {value}" for name, value in others.items()),
    ]
    return "\n".join(lines) + "\n"


def dump_of(run, path):
    """What vLLM would have counted of a simulation, written to `path` with an empty dump before it."""
    rows, labels = run.per_request(), f'engine="0",model_name="{run.deployment.model.name}"'
    edges = [digit * 10**power for power in range(6) for digit in (1, 2, 5)]
    gaps = rows.output_tokens - 1
    lines = [
        f'vllm:request_success_total{{{labels},finished_reason="length"}} {len(rows)}',
        *histogram("vllm:request_prompt_tokens", labels, rows.input_tokens.tolist(), edges),
        *histogram("vllm:request_generation_tokens", labels, rows.output_tokens.tolist(), edges),
        *histogram("vllm:time_to_first_token_seconds", labels, (rows.ttft_ms / 1000).tolist(), SECONDS),
        *histogram("vllm:e2e_request_latency_seconds", labels, (rows.e2e_ms / 1000).tolist(), SECONDS),
        f"vllm:inter_token_latency_seconds_count{{{labels}}} {gaps.sum()}",
        f"vllm:inter_token_latency_seconds_sum{{{labels}}} {(gaps * rows.tpot_ms).sum() / 1000}",
    ]
    path.write_text("\n".join(lines) + "\n")
    before = path.with_name(f"before-{path.name}")
    before.write_text("".join(f"{line.rpartition(' ')[0]} 0\n" for line in lines))
    return {"source": path, "before": before, "window": run.duration_s}


def log_of(run, path, latencies=("ttft_ms", "e2e_ms")):
    """What a gateway in front of a simulation would have logged."""
    columns = ("arrival_s", "input_tokens", "output_tokens", *latencies)
    rows = [",".join(str(row[column]) for column in columns) for row in run.per_request()]
    path.write_text("\n".join([",".join(columns), *rows]) + "\n")
    return path
