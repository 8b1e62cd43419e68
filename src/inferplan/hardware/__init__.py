"""Accelerators, cloud instances and their prices."""
