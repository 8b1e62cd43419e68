import datetime
import enum
import json
import math
import random
import uuid
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from inferplan import InferplanError
from inferplan.mock.schemas import json_for


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Node(BaseModel):
    name: str
    children: list["Node"]
    parent: "Node | None"


class Sum(BaseModel):
    left: "Sum | int"


class Order(BaseModel):
    id: uuid.UUID
    day: datetime.date
    at: datetime.datetime
    kind: Literal["only"]
    colour: Colour
    count: int = Field(gt=1000, le=1003)
    debt: int = Field(lt=-500)
    even: int = Field(multiple_of=6, ge=7)
    share: float = Field(gt=0, lt=0.01)
    code: str = Field(min_length=30, max_length=31)
    letter: str = Field(max_length=1)
    postcode: str = Field(pattern=r"^\d{4}$", examples=["0150"])
    tags: set[str] = Field(min_length=3)
    pair: tuple[int, bool]
    nothing: list[int] = Field(max_length=0)
    scores: dict[str, float]
    note: str | None = None
    tree: Node
    total: Sum


def test_values_meet_a_schema_by_pydantics_judgement():
    for seed in range(40):
        Order.model_validate_json(json_for(Order.model_json_schema(), random.Random(seed), "x"), strict=True)


def test_all_of_joins_its_parts():
    parts = [{"properties": {name: {"const": name}}} for name in "ab"]
    schema = {"allOf": parts, "required": ["c"], "additionalProperties": {"type": ["null", "boolean"]}}
    value = json.loads(json_for(schema, random.Random(0), "x"))
    assert (value["a"], value["b"], type(value["c"])) == ("a", "b", bool)


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"type": "array", "minItems": 10**9}, "more than 100,000"),
        ({"type": "string", "minLength": 10**9}, "more than 100,000"),
        ({"properties": {"a": {"$ref": "#"}}, "required": ["a"]}, "nested more than 64"),
        ({"$ref": "#"}, "not a valid"),
        ({"$ref": "other.json"}, "does not point into"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "no value meets"),
        ({"type": "text"}, "not a valid"),
    ],
)
def test_a_schema_that_cannot_be_met_is_refused(schema, words):
    with pytest.raises(InferplanError, match=f"the schema of x .*{words}"):
        json_for(schema, random.Random(0), "x")


def test_any_schema_gives_json_or_one_line():
    keys = ["type", "properties", "required", "items", "prefixItems", "minItems", "maxItems", "enum", "const", "$ref"]
    keys += ["anyOf", "allOf", "minimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength", "format"]
    leaves = [
        "object",
        "array",
        "string",
        "number",
        "integer",
        "#",
        "#/items",
        0,
        -1,
        3,
        0.5,
        1e308,
        math.nan,
        None,
        True,
    ]
    chance, outcomes = random.Random(0), set()

    def junk(depth):
        kind = chance.random()
        if depth == 0 or kind < 0.5:
            return chance.choice(leaves)
        if kind < 0.65:
            return [junk(depth - 1) for _ in range(chance.randrange(3))]
        return {key: junk(depth - 1) for key in chance.sample(keys, 2)}

    for _ in range(2000):
        try:
            json.loads(json_for({key: junk(3) for key in chance.sample(keys, 3)}, chance, "x"))
            outcomes.add("value")
        except InferplanError:
            outcomes.add("refusal")
    assert outcomes == {"value", "refusal"}
