"""inferplan ui"""

import sys
import threading
import webbrowser
from contextlib import suppress
from typing import Annotated

from inferplan.cli import extras, output
from inferplan.cli.flags import option


def command(
    port: Annotated[int, option(None, "N", "The port to listen on; 0 takes any free one.")] = 8321,
    no_browser: Annotated[bool, option(None, "", "Print the address, and open no browser.")] = False,
    profile: Annotated[str | None, option(None, "FILE", "A profile from 'inferplan calibrate', for all pages.")] = None,
) -> int:
    """Open the web app. It runs on this machine alone, and needs no network."""
    extras.require("inferplan ui", "web")
    from inferplan.web.app import create_app
    from inferplan.web.server import serve

    def on_ready(address: str) -> None:
        output.verbatim(f"inferplan is at {address} (Ctrl-C stops it)")
        sys.stdout.flush()
        if not no_browser:
            # A browser that runs in the terminal does not return until it is closed.
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()

    with suppress(KeyboardInterrupt):
        serve(create_app(profile), port, on_ready)
    return 0
