"""A value that a JSON schema accepts, for tool calls and structured answers."""

import math
import random
from fractions import Fraction
from typing import Any

from inferplan.errors import InferplanError
from inferplan.mock.fields import Json, dumps
from inferplan.mock.filler import WORDS

_MAX_SIZE = 100_000  # values and characters
_MAX_DEPTH = 64
_FULL_DEPTH = 4  # below this only what is required is written, so that a recursive schema ends
_TRIES_FOR_UNIQUE = 50
_FORMATS = {
    "date": "2025-01-15",
    "date-time": "2025-01-15T09:30:00Z",
    "duration": "PT1H",
    "email": "user@example.com",
    "hostname": "example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "time": "09:30:00Z",
    "uri": "https://example.com/",
    "uuid": "123e4567-e89b-42d3-a456-426614174000",
    "uuid4": "123e4567-e89b-42d3-a456-426614174000",
}


def json_for(schema: Json, chance: random.Random, place: str) -> str:
    try:
        return dumps(_Writer(schema, chance).value(schema, 0))
    except InferplanError as error:
        raise InferplanError(f"the schema of {place} {error}") from None
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise InferplanError(f"the schema of {place} is not a valid JSON schema, or no value meets it") from None


class _Writer:
    def __init__(self, root: Json, chance: random.Random) -> None:
        self._root = root
        self._chance = chance
        self._size = 0

    def value(self, schema: Any, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            raise InferplanError(f"requires values nested more than {_MAX_DEPTH} deep")
        schema = self._resolved(schema, depth)
        if "const" in schema:
            return self._given(schema["const"])
        if "enum" in schema:
            return self._given(self._chance.choice(schema["enum"]))
        match self._type(schema, depth):
            case "object":
                return self._object(schema, depth)
            case "array":
                return self._array(schema, depth)
            case "string":
                return self._string(schema)
            case "integer" | "number" as kind:
                return self._number(schema, whole=kind == "integer")
            case "boolean":
                return self._chance.random() < 0.5
            case "null":
                return None
        raise ValueError("unknown type")

    def _spend(self, size: int) -> None:
        self._size += size
        if self._size > _MAX_SIZE:
            raise InferplanError(f"requires more than {_MAX_SIZE:,} values and characters")

    def _given(self, value: Any) -> Any:
        self._spend(len(dumps(value)))
        return value

    def _resolved(self, schema: Any, depth: int) -> Json:
        """One plain schema: references followed, `allOf` merged, and one alternative taken."""
        schema = {} if schema is True else dict(schema)
        self._spend(1 + len(schema))
        parts = list(schema.pop("allOf", ()))
        if "$ref" in schema:
            parts.append(self._referenced(schema.pop("$ref")))
        for key in ("anyOf", "oneOf"):
            if key in schema:
                parts.append(self._alternative(schema.pop(key), depth))
        for part in parts:
            part = self._resolved(part, depth)
            joined = {
                "properties": part.get("properties", {}) | schema.get("properties", {}),
                "required": [*part.get("required", ()), *schema.get("required", ())],
            }
            self._spend(sum(map(len, joined.values())))
            schema = part | schema | {key: value for key, value in joined.items() if value}
        return dict(schema)

    def _referenced(self, reference: str) -> Any:
        if reference != "#" and not reference.startswith("#/"):
            raise InferplanError("has a $ref that does not point into the schema itself")
        target: Any = self._root
        for step in reference.split("/")[1:]:
            target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
        return target

    def _alternative(self, options: list[Any], depth: int) -> Any:
        """The first that is not null; or, deep down, the one most likely to end there."""
        self._spend(len(options))
        kinds = [option.get("type") if isinstance(option, dict) else "string" for option in options]
        if depth < _FULL_DEPTH:
            ranks = [int(kind == "null") for kind in kinds]
        else:
            ranks = [0 if kind == "null" else 2 if kind in (None, "object") else 1 for kind in kinds]
            if min(ranks) == 2:
                return self._chance.choice(options)
        return options[ranks.index(min(ranks))]

    def _type(self, schema: Json, depth: int) -> Any:
        kind = schema.get("type")
        if isinstance(kind, list):
            return self._alternative([{"type": each} for each in kind], depth)["type"]
        if kind is None:
            return "object" if "properties" in schema else "array" if "items" in schema else "string"
        return kind

    def _object(self, schema: Json, depth: int) -> Json:
        properties, required = schema.get("properties", {}), schema.get("required", ())
        optional = [name for name in properties if properties[name] is not False] if depth < _FULL_DEPTH else []
        others = schema.get("additionalProperties", True)
        names = dict.fromkeys([*optional, *required])
        self._spend(sum(map(len, names)))
        return {name: self.value(properties.get(name, others), depth + 1) for name in names}

    def _array(self, schema: Json, depth: int) -> list[Any]:
        leading, rest = schema.get("prefixItems", []), schema.get("items", True)
        if isinstance(rest, list):
            leading, rest = rest, True
        wanted = len(leading) or int(depth < _FULL_DEPTH and rest is not False)
        values: list[Any] = []
        for index in range(max(schema.get("minItems", 0), min(wanted, schema.get("maxItems", wanted)))):
            for _ in range(_TRIES_FOR_UNIQUE):
                value = self.value(leading[index] if index < len(leading) else rest, depth + 1)
                if not schema.get("uniqueItems") or value not in values:
                    break
            values.append(value)
        return values

    def _string(self, schema: Json) -> Any:
        if "pattern" in schema:
            # A pattern cannot be run backwards, but the schema's author may have given a match.
            for example in (*schema.get("examples", ()), schema.get("default")):
                if isinstance(example, str):
                    return self._given(example)
        if schema.get("format") in _FORMATS:
            return _FORMATS[schema["format"]]
        least = schema.get("minLength", 0)
        self._spend(max(least, 0))
        text = self._chance.choice(WORDS)
        while len(text) < least:
            text += f" {self._chance.choice(WORDS)}"
        return text[: schema.get("maxLength")]

    def _number(self, schema: Json, *, whole: bool) -> int | float:
        def exact(key: str) -> Fraction | None:
            return None if schema.get(key) is None else Fraction(str(schema[key]))

        step = exact("multipleOf")
        if step is None:
            steps = [Fraction(1, 10**digits) for digits in range(1 if whole else 16)]
        else:
            steps = [Fraction(step.numerator) if whole else step]
        least, above, most, below = map(exact, ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"))
        for step in steps:
            low = max(
                -math.inf if least is None else math.ceil(least / step),
                -math.inf if above is None else math.floor(above / step) + 1,
            )
            high = min(
                math.inf if most is None else math.floor(most / step),
                math.inf if below is None else math.ceil(below / step) - 1,
            )
            if low <= high:
                first = int(max(low, min(1, high - 99)))
                number = step * self._chance.randint(first, int(min(high, first + 99)))
                return int(number) if number.denominator == 1 else float(number)
        raise ValueError("no number is within the bounds")
