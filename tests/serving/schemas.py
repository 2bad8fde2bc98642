"""Fifty JSON schemas, as people and their libraries write them."""

STRING, INTEGER, NUMBER, BOOLEAN, NULL = ({"type": name} for name in ("string", "integer", "number", "boolean", "null"))


def record(optional=(), **properties):
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def list_of(items, **bounds):
    return {"type": "array", "items": items} | bounds


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


SCHEMAS = [
    {},
    {"type": "object"},
    {"type": "array"},
    STRING,
    NUMBER,
    {"type": ["integer", "null", "boolean"]},
    {"enum": ["red", "grün", 'a "b"\n', 3, None, [1], {"a": 1.5}]},
    {"const": {"z": [True], "a": "\\"}},
    {"type": "string", "enum": ["a", "ab", 1]},
    INTEGER | {"minimum": -37, "maximum": 1204},
    INTEGER | {"exclusiveMinimum": 0},
    INTEGER | {"multipleOf": 7, "minimum": 10, "maximum": 500},
    INTEGER | {"minimum": -9007199254740991, "maximum": 9007199254740991},
    NUMBER | {"minimum": 0, "maximum": 1},
    NUMBER | {"exclusiveMinimum": -2.5, "exclusiveMaximum": -0.125},
    {"minimum": 99.5},
    STRING | {"minLength": 3, "maxLength": 6},
    STRING | {"maxLength": 1},
    STRING | {"pattern": r"^[A-Z]{2}-\d{3,5}$"},
    STRING | {"pattern": "^https://"},
    STRING | {"pattern": "[a-z0-9]$"},
    STRING | {"pattern": "^[ä-ü東]{2}.$"},
    STRING | {"pattern": "[a-f]+ [^a-z]"},
    record(id=STRING | {"format": "uuid"}, at=STRING | {"format": "date-time"}, host=STRING | {"format": "ipv4"}),
    record(mail=STRING | {"format": "email"}, secret=STRING | {"format": "password", "maxLength": 4}),
    list_of(INTEGER, minItems=2, maxItems=4),
    list_of(list_of(BOOLEAN, maxItems=2), minItems=1, maxItems=3),
    list_of({"enum": ["x", "y"]}, maxItems=0),
    {"type": "array", "prefixItems": [STRING, INTEGER], "minItems": 2, "maxItems": 2},
    {"type": "array", "prefixItems": [NULL], "items": BOOLEAN},
    {"$schema": "http://json-schema.org/draft-07/schema#", "items": [BOOLEAN, NULL], "additionalItems": False},
    record(name=STRING, age=INTEGER | {"minimum": 0, "maximum": 120}),
    record(optional="abc", a=INTEGER, b=STRING, c=NULL, d=BOOLEAN),
    record(optional="abcd", a=NULL, b=NULL, c=NULL, d=NULL) | {"minProperties": 2, "maxProperties": 3},
    record(**{"größe": NUMBER, 'say "so"': BOOLEAN, "": NULL, "type": STRING, "$ref": NULL}),
    record(order=record(lines=list_of(record(item=STRING | {"maxLength": 8}, count=INTEGER), maxItems=2))),
    {"type": "object", "properties": {"id": INTEGER}, "required": ["id", "other"]},
    {"type": "object", "properties": {"total": INTEGER}, "additionalProperties": BOOLEAN},
    {"type": "object", "additionalProperties": list_of(NULL), "minProperties": 1},
    {"type": "object", "patternProperties": {"^x[0-9]$": INTEGER}, "additionalProperties": False},
    {"type": "object", "propertyNames": {"enum": ["en", "de"]}, "additionalProperties": STRING},
    {"properties": {"a": {"maxLength": 2}, "b": True}, "required": ["a", "b"], "unevaluatedProperties": False},
    record(note={"anyOf": [STRING, NULL], "default": None, "title": "Note"}),
    {"anyOf": [record(a=INTEGER), record(a=STRING, b=NULL), list_of(NULL)]},
    {"oneOf": [STRING, INTEGER, record(a=NULL)]},
    {
        "oneOf": [ref("Cat"), ref("Dog")],
        "discriminator": {"propertyName": "pet"},
        "$defs": {"Cat": record(pet={"const": "cat"}, lives=INTEGER), "Dog": record(pet={"const": "dog"})},
    },
    record(level={"allOf": [ref("Level")], "description": "Old style"}) | {"$defs": {"Level": {"enum": [1, 2]}}},
    record(value=BOOLEAN, next={"anyOf": [{"$ref": "#"}, NULL]}),
    ref("Tree") | {"$defs": {"Tree": record(kids=list_of(ref("Tree"), maxItems=2))}},
    record(first=INTEGER | {"maximum": -5}, second={"$ref": "#/properties/first"}),
]
