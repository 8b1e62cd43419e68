"""What holds for the requests of every workload."""

import math


def checked_requests(workload):
    requests = workload.generate()
    assert len(requests) == workload.count
    times = [request.arrival_s for request in requests]
    assert times == sorted(times)
    assert times[0] >= 0
    assert math.isfinite(times[-1])
    assert workload.rate or times[-1] == 0
    sizes = {}
    for request in requests:
        named = sum(tokens for _, tokens in request.pieces)
        assert max(1, named) <= request.input_tokens <= workload.longest_input
        assert request.input_tokens < request.input_tokens + request.output_tokens <= workload.longest_tokens
        assert 0 <= request.cached_tokens <= (0 if request.pieces else request.input_tokens)
        answer = () if request.output_id is None else ((request.output_id, request.output_tokens),)
        assert not answer or named == request.input_tokens
        for content, tokens in request.pieces + answer:
            assert sizes.setdefault(content, tokens) == tokens > 0
    return requests
