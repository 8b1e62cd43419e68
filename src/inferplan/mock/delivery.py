"""Writing an answer out as its tokens fall due."""

import json
from collections.abc import AsyncIterator

from inferplan.mock.chat import Endpoint
from inferplan.mock.connection import Connection, HungUp
from inferplan.mock.service import Exchange

_BURST_TOKENS = 256  # written at once, before other requests get a turn


async def send_stream(connection: Connection, endpoint: Endpoint, exchange: Exchange, stall_s: float) -> None:
    answer = exchange.answer
    await connection.begin(200, "text/event-stream; charset=utf-8", {"cache-control": "no-cache"})
    if opening := "".join(endpoint.opening_events(answer)):
        await connection.write(opening.encode())
    async for choice, positions in _due(connection, exchange):
        events: list[str] = []
        reasoning_tokens = answer.replies[choice].reasoning_tokens
        for position in positions:
            if exchange.fault and answer.output_tokens == exchange.fault_at:
                await connection.write("".join(events).encode())
                events = []
                if exchange.fault == "cut":
                    raise HungUp
                await connection.pause(stall_s)
            answer.output_tokens += 1
            if position < reasoning_tokens:
                answer.reasoning_tokens += 1
            events += endpoint.token_events(answer, choice, position)
        await connection.write("".join(events).encode())
    await connection.write("".join(endpoint.closing_events(answer)).encode(), last=True)


async def send_whole(connection: Connection, endpoint: Endpoint, exchange: Exchange, stall_s: float) -> None:
    async for _, positions in _due(connection, exchange):
        exchange.answer.output_tokens += len(positions)
    exchange.answer.reasoning_tokens = sum(reply.reasoning_tokens for reply in exchange.answer.replies)
    data = json.dumps(endpoint.body(exchange.answer)).encode()
    if exchange.fault == "stall":
        await connection.pause(stall_s)
    if exchange.fault == "cut":
        await connection.begin(200, "application/json", {"content-length": len(data)})
        await connection.write(data[: len(data) // 2])
        raise HungUp
    await connection.respond(200, data)


async def _due(connection: Connection, exchange: Exchange) -> AsyncIterator[tuple[int, range]]:
    """A choice and the positions of its new tokens, until all have come."""
    jobs, answer = exchange.jobs, exchange.answer
    taken = [0] * len(jobs)
    left = sum(job.request.output_tokens for job in jobs)
    while left:
        await connection.wait()
        # A prompt counts once, however many choices it has.
        answer.cached_tokens = sum(job.sequence.cached_tokens for job in jobs[:: answer.request.n])
        for choice, job in enumerate(jobs):
            while taken[choice] < job.delivered:
                positions = range(taken[choice], min(job.delivered, taken[choice] + _BURST_TOKENS))
                taken[choice] = positions.stop
                left -= len(positions)
                yield choice, positions
                if len(positions) == _BURST_TOKENS:
                    await connection.pause(0)
