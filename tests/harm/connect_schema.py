"""Whether a value fits its Kafka Connect schema."""

import base64
from decimal import Decimal
from typing import Any

_BITS = {"int16": 16, "int32": 32, "int64": 64}


def assert_fits(value: Any, schema: dict[str, Any], path: str = "payload") -> None:
    kind, problem = schema["type"], f"{path} is {value!r:.200}, under {schema!r:.600}"
    if value is None:
        assert schema["optional"] or "default" in schema, problem
    elif kind == "struct":
        fields = {field["field"]: field for field in schema["fields"]}
        # A context is any object, so no schema describes it.
        assert isinstance(value, dict) and value.keys() <= fields.keys() | {"context"}, problem
        assert len(fields) == len(schema["fields"]), problem
        for name, field in fields.items():
            assert_fits(value.get(name), field, f"{path}.{name}")
    elif kind == "array":
        assert isinstance(value, list), problem
        for item in value:
            assert_fits(item, schema["items"], path)
    elif kind == "map":
        assert isinstance(value, dict), problem
        for item in value.values():
            assert_fits(item, schema["values"], path)
    elif kind in _BITS:
        assert type(value) is int and value >> (_BITS[kind] - 1) in (0, -1), problem
    elif kind in ("float", "double"):
        assert type(value) in (int, Decimal) or value in ("NaN", "Infinity", "-Infinity"), problem
    elif kind == "bytes" and isinstance(value, str):
        base64.b64decode(value, validate=True)
    elif kind == "bytes":
        assert type(value) in (int, Decimal) and schema.get("name") == "org.apache.kafka.connect.data.Decimal", problem
    else:
        assert type(value) is {"boolean": bool, "string": str}[kind], problem


def assert_message_fits(message: Any) -> int:
    """Checks an event, or a record's key and value, where they have a schema. Returns how many did."""
    is_record = isinstance(message, dict) and "headers" in message
    parts = [message["key"], message["value"]] if is_record else [message]
    described = [part for part in parts if isinstance(part, dict) and part.keys() == {"schema", "payload"}]
    for part in described:
        assert_fits(part["payload"], part["schema"])
    return len(described)
