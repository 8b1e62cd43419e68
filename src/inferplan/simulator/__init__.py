"""The scheduler, the KV pool and its caches, the router and the metrics."""
