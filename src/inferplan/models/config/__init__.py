"""Reads a config.json into a model, by what its keys mean."""
