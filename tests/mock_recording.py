"""Conversations held through the official clients, reduced to what a replay must repeat."""

import json
import math
from contextlib import contextmanager

import anthropic
import openai

from inferplan.mock import MockServer

KEY = "sk-proj-4f9a1c77e0b2d83a"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


@contextmanager
def clients(url, key=KEY):
    with (
        openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0) as gpt,
        anthropic.Anthropic(base_url=url, api_key=key, max_retries=0) as claude,
    ):
        yield gpt, claude


def server(**arguments):
    return MockServer(**{"speed": math.inf} | arguments)


def fixtures_in(path):
    return json.loads(path.read_text(encoding="utf-8"))["fixtures"] if path.exists() else []


def chat(gpt, stream, messages, **more):
    """Each choice's reasoning, text, calls and finish reason. The first is added to `messages`, with its results."""
    said = {}
    answer = gpt.chat.completions.create(model="m", messages=messages, stream=stream, **more)
    for choice in (choice for chunk in (answer if stream else [answer]) for choice in chunk.choices):
        part = choice.delta if stream else choice.message
        each = said.setdefault(choice.index, {"reasoning": "", "text": "", "calls": [], "ids": []})
        each["reasoning"] += part.model_extra.get("reasoning") or part.model_extra.get("reasoning_content") or ""
        each["text"] += part.content or ""
        each["finish"] = choice.finish_reason
        for call in part.tool_calls or ():
            if call.id:
                each["ids"].append(call.id)
                each["calls"].append({"name": call.function.name, "arguments": ""})
            each["calls"][-1]["arguments"] += call.function.arguments or ""
    first = said[0]
    calls = [{"id": i, "type": "function", "function": f} for i, f in zip(first["ids"], first["calls"], strict=True)]
    messages.append({"role": "assistant", "content": first["text"]} | ({"tool_calls": calls} if calls else {}))
    messages += [{"role": "tool", "tool_call_id": call["id"], "content": "Sunny"} for call in calls]
    return [{key: value for key, value in said[index].items() if key != "ids"} for index in sorted(said)]


def completion(gpt, stream, prompt, **more):
    said = {}
    answer = gpt.completions.create(model="m", prompt=prompt, stream=stream, **more)
    for choice in (choice for chunk in (answer if stream else [answer]) for choice in chunk.choices):
        said[choice.index] = (said.get(choice.index, [""])[0] + choice.text, choice.finish_reason)
    return said


def message(claude, stream, messages, **more):
    if stream:
        with claude.messages.stream(model="m", messages=messages, **more) as events:
            answer = events.get_final_message()
    else:
        answer = claude.messages.create(model="m", messages=messages, **more)
    blocks = [block.model_dump(exclude_none=True) for block in answer.content]
    messages.append({"role": "assistant", "content": blocks})
    uses = [block for block in blocks if block["type"] == "tool_use"]
    if results := [{"type": "tool_result", "tool_use_id": use["id"], "content": "Sunny"} for use in uses]:
        messages.append({"role": "user", "content": results})
    content = [{key: value for key, value in block.items() if key not in ("id", "signature")} for block in blocks]
    return content, answer.stop_reason, answer.stop_sequence, answer.usage.output_tokens


def response(gpt, stream, given, **more):
    """What was said, and the response itself."""
    answer = gpt.responses.create(model="m", input=given, stream=stream, **more)
    if stream:
        answer = list(answer)[-1].response
    calls = [(item.name, item.arguments) for item in answer.output if item.type == "function_call"]
    thoughts = [
        part.text for item in answer.output if item.type == "reasoning" for part in item.content or item.summary
    ]
    ending = answer.status, answer.incomplete_details and answer.incomplete_details.reason
    return (thoughts, answer.output_text, calls, ending, answer.usage.output_tokens), answer


def results_for(answer):
    calls = [item for item in answer.output if item.type == "function_call"]
    return [{"type": "function_call_output", "call_id": call.call_id, "output": "Sunny"} for call in calls]
