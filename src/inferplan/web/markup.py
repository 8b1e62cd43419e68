"""HTML in which a plain string is always text."""

import html
from collections.abc import Iterable
from typing import TypeAlias


class Html(str):
    """Markup that is safe as it stands."""


Content: TypeAlias = "str | Iterable[Content] | None"


def join(*content: Content) -> Html:
    return Html("".join(map(_markup, content)))


def _markup(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Html) else html.escape(content)
    return "" if content is None else join(*content)


def tag(name: str, *content: Content, **attributes: object) -> Html:
    """An element. `name` may end in classes, as in `p.lead`, and `_` in an attribute's name stands for `-`."""
    name, *classes = name.split(".")
    pairs = {"class": " ".join(filter(None, classes)) or None} | attributes
    opening = "".join(
        f' {key.replace("_", "-")}="{html.escape(str(value))}"' for key, value in pairs.items() if value is not None
    )
    return Html(f"<{name}{opening}>{join(*content)}</{name}>")
