"""Fitted constants, with their measured errors."""
