"""A report as one file that needs nothing else: its styles, its scripts and plotly.js are all inside."""

import base64
import hashlib
import html
import re

from inferplan import __version__
from inferplan.reports.model import Report, in_plain_words
from inferplan.reports.wording import capitalised
from inferplan.web.assets import STATIC, plotly_js
from inferplan.web.drawing import draw, shell
from inferplan.web.markup import join, tag


def document(report: Report, command: str) -> str:
    title = f"{report.title}: {report.subject}. {capitalised(in_plain_words(report.headline))}"
    view = join(draw(report), shell("The command that made this report", [command], ()))
    theme = _read("js/theme.js")
    modules = [
        _read("js/copy.js"),
        _read("js/playback.js") + "cuePlayback(document);",
        _read("js/chart.js") + "drawCharts(document);",
    ]
    library = [_inline(plotly_js().read_text(encoding="utf-8"))] if "data-figure=" in view else []
    policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; script-src "
    policy += " ".join(map(_digest, [theme, *library, *modules]))
    icon = "data:image/svg+xml;base64," + base64.b64encode(_read("icon.svg").encode()).decode()
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{html.escape(title)} · inferplan</title>
<link rel="icon" href="{icon}">
<style>{"".join(_read(f"css/{name}.css") for name in ("tokens", "shell", "answer"))}</style>
<script>{theme}</script>
</head>
<body>
<header class="top report">
<span class="brand"><img src="{icon}" alt="" width="22" height="22">inferplan</span>
{tag("h1", report.title)}
<button class="theme" type="button" aria-label="Dark theme"></button>
</header>
<main class="report view">
{view}
<p class="aside">Made by inferplan {__version__}. Check a prediction by measuring before you commit money.</p>
</main>
{"".join(f"<script>{script}</script>" for script in library)}
{"".join(f'<script type="module">{script}</script>' for script in modules)}
</body>
</html>
"""


def _read(name: str) -> str:
    return (STATIC / name).read_text(encoding="utf-8")


def _inline(script: str) -> str:
    """Either of these would end, or derail, the element that holds the script."""
    return re.sub(r"<(?=/script|!--)", r"\\x3c", script, flags=re.IGNORECASE)


def _digest(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
