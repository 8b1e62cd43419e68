"""CacheBlend on real weights, to measure what it costs in quality.

Only this package imports torch and transformers, and only once a measurement starts.
"""
