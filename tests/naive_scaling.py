"""Kubernetes's autoscaler over the naive twin: every pod, every recommendation and every node, with their times."""

import math
import random
from types import SimpleNamespace

from naive_twin import Engine, Job, Server, luck_of, route

SECOND = 10**12


def recommended(rate, pods, target):
    return pods if abs(rate / (target * pods) - 1) <= 0.1 else math.ceil(rate / target)


def run_scaled_naively(requests, limits, cost, caching, router, least, most, target, cold_s):
    """The jobs, and (pods, ready ones) at each look, until the last arrival."""
    arrivals = [round(request.arrival_s * SECOND) for request in requests]
    opening = sum(time < 60 * SECOND for time in arrivals)
    pods, servers, jobs, history, looks = [], [], [], [], []
    draw, last, look_s = random.Random("router 0"), -1, 0

    def look():
        now_ps = look_s * SECOND
        first_tokens = sum(now_ps - 60 * SECOND < job.token_times[0] for job in jobs if job.token_times)
        waiting = sum(job.start_ps < 0 and not job.rejected for job in jobs)
        rate = (first_tokens + waiting + opening * max(0, 60 - look_s) / 60) / 60
        wanted = recommended(rate, len(pods), target) if pods else math.ceil(rate / target)
        history.append((look_s, wanted))
        if pods and wanted > len(pods):
            wanted = min(wanted, max(len(pods) + 4, 2 * len(pods)))
        elif pods:
            wanted = min(len(pods), max(count for time_s, count in history if time_s > look_s - 300))
        wanted = min(most, max(least, wanted))
        del pods[wanted:]
        pods.extend(SimpleNamespace(ready_s=look_s and look_s + cold_s, server=None) for _ in range(wanted - len(pods)))
        for pod in pods:
            if pod.ready_s <= look_s and not pod.server:
                pod.server, pod.number = Server(limits, cost, caching, Engine, router == "cache-aware"), len(servers)
                servers.append(pod.server)
        looks.append((len(pods), sum(bool(pod.server) for pod in pods)))

    while len(jobs) < len(requests) or any(job.finish_ps < 0 for job in jobs):
        coming = [arrivals[len(jobs)], look_s * SECOND] if len(jobs) < len(requests) else []
        now_ps = min([server.next_ps() for server in servers] + coming)
        for server in servers:
            server.end_step(now_ps)
        if coming and now_ps == look_s * SECOND:
            look()
            look_s += 15
        while len(jobs) < len(requests) and arrivals[len(jobs)] == now_ps:
            jobs.append(job := Job(requests[len(jobs)], now_ps, luck_of(0, len(jobs))))
            ready = [pod for pod in pods if pod.server]
            last = route(router, [pod.server for pod in ready], job, last, draw)
            job.replica = ready[last].number
            ready[last].server.submit(job)
        for server in servers:
            server.begin_step(now_ps)
    return jobs, looks
