"""A conversation that began from fixtures, and goes on upstream.

The upstream would refuse the ids and the sealed reasoning that the mock made up for the earlier turns, so they are
taken out.
"""

import re
from collections.abc import Collection

from inferplan.mock.fields import Fields, Json
from inferplan.mock.matching import Asked
from inferplan.mock.seals import opened
from inferplan.mock.thinking import lost_blocks


def for_upstream(asked: Asked, own_ids: Collection[str]) -> Json:
    """`own_ids` are those of the answers that the mock has given itself."""
    body = asked.body
    if own_ids and asked.api == "anthropic":
        return _without_own_thinking(body)
    if not (own_ids and asked.api == "responses"):
        return body

    def is_own(name: object) -> bool:
        found = re.match(r"[a-z]+_([0-9a-f]{24})", str(name))
        return found is not None and found[1] in own_ids

    def made_up(item: Json) -> bool:
        return is_own(item["id"]) if item.get("id") else opened(item.get("encrypted_content")) is not None

    given, items = body.get("input"), asked.request.items
    if is_own(body.get("previous_response_id")):
        body = {key: value for key, value in body.items() if key != "previous_response_id"}
    elif isinstance(given, list) and any(map(made_up, given)):
        items = items[-len(given) :]
    else:
        return body
    kept = [item for item in items if not (made_up(item) and item["type"] == "reasoning")]
    return body | {"input": [{k: v for k, v in item.items() if k != "id" or not is_own(v)} for item in kept]}


def _without_own_thinking(body: Json) -> Json:
    """A tool loop whose thinking is taken out can only go on with thinking off. One that the client broke stays so."""
    stripped = body | {"messages": list(map(_unsealed, body["messages"]))}
    if any(lost_blocks(Fields(stripped))) and not any(lost_blocks(Fields(body))):
        del stripped["thinking"]
    return stripped


def _unsealed(message: Json) -> Json:
    if not isinstance(message["content"], list):
        return message
    return message | {"content": [block for block in message["content"] if not opened(block.get("signature"))]}
