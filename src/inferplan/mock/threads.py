"""Anthropic's threads, in which the server holds the conversation. Its client's tool runner uses them by default."""

from inferplan.mock.chat import ApiError
from inferplan.mock.fields import Fields, Json
from inferplan.mock.response_store import ResponseStore

_HELD = ("system", "tools", "messages")


def in_full(store: ResponseStore, body: Fields) -> Fields:
    """A request that continues a thread, as the one that would start a thread at the same point."""
    thread = body.child("thread")
    if not thread.values or thread.choice("type", ("create", "continue")) == "create":
        return body
    previous = thread.need("previous_message_id", str)
    if previous not in store:
        words = f"No thread was found for `previous_message_id` {previous}."
        raise ApiError(404, words, fields={"details": {"error_code": "thread_not_found"}})
    held, *content = store.conversation(previous)
    messages = [*held["messages"], {"role": "assistant", "content": content}, *body.need("messages", list)]
    return Fields(body.values | held | {"messages": messages, "thread": {"type": "create"}})


def to_hold(body: Fields) -> tuple[Json, ...]:
    """What is stored before the answer's blocks: nothing, unless the request is part of a thread."""
    return ({key: body.raw(key) for key in _HELD if body.raw(key) is not None},) if body.raw("thread") else ()


def as_stored(message_id: object, content: object) -> Json:
    return {"id": message_id, "output": content}
