"""Read benchmark results, fit the constants and score the predictions."""
