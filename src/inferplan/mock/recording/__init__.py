"""Passing requests to a real server, and keeping its answers as fixtures."""
