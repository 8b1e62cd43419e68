"""The KEDA object that scales a fleet as it was simulated."""

from collections.abc import Iterator

from inferplan.answers.manifests.pods import Object
from inferplan.simulator.autoscaler import GROWTH_REPLICAS, PERIOD_S, RATE_WINDOW_S, STABILISATION_S, Autoscaler

PROMETHEUS = "http://prometheus-operated.monitoring.svc:9090"
# The engines whose series are known, and the flags that turn those on.
METRICS_FLAGS = {"vllm": (), "sglang": ("--enable-metrics",)}
_WAITING = {"vllm": "num_requests_waiting", "sglang": "num_queue_reqs"}


def scaled_object(workload: Object, engine: str, autoscaler: Autoscaler) -> Object:
    """Requests are counted at their first token, since the counters of finished ones lag by a whole answer. Those that
    wait count too, or a fleet that is overrun would see only the rate that it can serve."""
    name = workload["metadata"]["name"]
    pods = f'{{pod=~"{name}-[a-z0-9]+(-[a-z0-9]{{5}})?"}}'  # as a Deployment or a LeaderWorkerSet names them
    first_tokens, waiting = f"{engine}:time_to_first_token_seconds_count{pods}", f"{engine}:{_WAITING[engine]}{pods}"
    growth = [{"type": "Pods", "value": GROWTH_REPLICAS}, {"type": "Percent", "value": 100}]
    behavior = {
        "scaleUp": {"policies": [policy | {"periodSeconds": PERIOD_S} for policy in growth]},
        "scaleDown": {"stabilizationWindowSeconds": STABILISATION_S},
    }
    metadata = {
        "serverAddress": PROMETHEUS,
        "query": f"sum(rate({first_tokens}[{RATE_WINDOW_S}s])) + sum({waiting}) / {RATE_WINDOW_S}",
        "threshold": f"{autoscaler.target_rate:.3f}".rstrip("0").rstrip("."),
        # Or a lost series would read as no load, and shrink the fleet.
        "ignoreNullValues": "false",
    }
    spec = {
        "scaleTargetRef": {"apiVersion": workload["apiVersion"], "kind": workload["kind"], "name": name},
        "minReplicaCount": autoscaler.min_replicas,
        "maxReplicaCount": autoscaler.max_replicas,
        "fallback": {"failureThreshold": 3, "replicas": autoscaler.max_replicas},
        "advanced": {"horizontalPodAutoscalerConfig": {"behavior": behavior}},
        "triggers": [{"type": "prometheus", "metricType": "AverageValue", "metadata": metadata}],
    }
    return {"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": {"name": name}, "spec": spec}


def needs_of(engine: str, autoscaler: Autoscaler) -> Iterator[str]:
    if engine not in METRICS_FLAGS:
        yield (
            "This is the largest fleet: a KEDA object is written only for the metrics of vLLM and SGLang. The plan's "
            f"cost needs {autoscaler.describe()}."
        )
        return
    yield (
        f"Install KEDA, and let the nodes scale too. Have Prometheus scrape each replica every {PERIOD_S} s with a "
        f"pod label, and change serverAddress if it is not {PROMETHEUS}. Until then the fleet stays at its largest."
    )
    yield "If another namespace runs this model too, add a namespace label to the query, or their loads add up."
