"""The requests that a deployment has to serve."""
