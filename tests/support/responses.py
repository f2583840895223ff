"""The route /v1/responses, and its streams."""

from support import scripted, serving

ROUTE = "/v1/responses"

# Pieces of a turn, for scripted.saying().
THINK = ["<think>", "\nLet me", " ponder.\n", "</think>"]
SAY = "\n\nI will look."
CALL = [
    "<tool_call>",
    '\n{"name": "weather", "argu',
    'ments": {"city": "Os',
    'lo"}}\n',
    "</tool_call>",
]


def saying(*pieces):
    fields = scripted.saying(*pieces)
    del fields["max_tokens"]
    return fields


def events(data):
    """Each event must bear its type as its name, and its place as its number."""
    *blocks, rest = data.split(b"\n\n")
    assert rest == b""
    found = []
    for block in blocks:
        name, line = block.split(b"\n")
        [event] = serving.events(line + b"\n\n")
        assert name.decode() == f"event: {event['type']}"
        assert event["sequence_number"] == len(found)
        found.append(event)
    return found
