"""Ten JSON schemas whose strings, numbers and arrays are all bounded."""


def record(**properties):
    closed = {"required": [*properties], "additionalProperties": False}
    return {"type": "object", "properties": properties} | closed


def text(most, **more):
    return {"type": "string", "maxLength": most} | more


def number(least, most, kind="integer"):
    return {"type": kind, "minimum": least, "maximum": most}


def several(items, least, most):
    return {"type": "array", "items": items, "minItems": least, "maxItems": most}


SCHEMAS = {
    "person": record(name=text(20), age=number(0, 120)),
    "review": record(mood={"enum": ["good", "bad", None]}, again={"type": "boolean"}),
    "tags": several(text(8, minLength=2), 1, 4),
    "place": record(city=text(12), at=record(north=number(-90, 90, "number"), floor=number(-3, 9))),
    "order": several(record(item=text(10), count=number(1, 9)), 1, 3),
    "booking": record(
        day={"type": "string", "format": "date"}, seat=text(3, pattern=r"^\d\d[A-F]$")
    ),
    "reply": {"anyOf": [record(error=text(15)), record(value=number(0, 999))]},
    "trip": record(start={"$ref": "#/$defs/stop"}, end={"$ref": "#/$defs/stop"})
    | {"$defs": {"stop": record(name=text(10))}},
    "note": record(title=text(12), body=text(30), 语言={"const": "中文"}) | {"required": ["title"]},
    "grid": several(several(number(0, 1), 2, 2), 2, 3),
}
