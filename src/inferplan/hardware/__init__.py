"""Accelerators, cloud instances and their prices."""

import os

from inferplan import files
from inferplan.hardware.catalog import PRICE_CREDIT, accelerators, instances
from inferplan.hardware.device import Hardware, Instance
from inferplan.hardware.lookup import catalog_hardware
from inferplan.hardware.machine_file import read_machine
from inferplan.hardware.prices import read_prices

__all__ = [
    "PRICE_CREDIT",
    "Hardware",
    "Instance",
    "accelerators",
    "catalog_hardware",
    "instances",
    "load_hardware",
    "read_prices",
]


def load_hardware(spec: Hardware | files.PathLike) -> Hardware:
    """The hardware that `spec` means: a name in the catalog, `this` for this machine, or the path of a .toml file."""
    if isinstance(spec, Hardware):
        return spec
    if isinstance(spec, os.PathLike) or (isinstance(spec, str) and spec.lower().endswith(".toml")):
        return read_machine(spec)
    if isinstance(spec, str) and spec.strip().lower() == "this":
        from inferplan.hardware.detect import this_machine

        return this_machine()
    return catalog_hardware(spec)
