"""Real chat templates, and conversations of every kind to give them."""

import os
from pathlib import Path

from support.needs import unavailable

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": "The weather in a city, in °C",
            "parameters": {
                "type": "object",
                "properties": {"city": {"type": "string", "description": "Its name"}},
                "required": ["city"],
            },
        },
    }
]
CALL = {
    "id": "a1b2c3d4e",
    "type": "function",
    "function": {"name": "weather", "arguments": {"city": "Köln"}},
}


def turn(role, content, **rest):
    return {"role": role, "content": content, **rest}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


ASKED = turn("user", "Is it warm in Köln?")
CALLED = turn("assistant", "", tool_calls=[CALL])
CONVERSATIONS = {
    "one turn": [ASKED, turn("assistant", "Yes, it is.")],
    "two turns": [
        turn("user", " Hi\n"),
        turn("assistant", "Hello. "),
        ASKED,
        turn("assistant", "Ja."),
    ],
    "system": [turn("system", "Be brief."), ASKED, turn("assistant", "Yes.")],
    "reasoning": [
        ASKED,
        turn("assistant", "Yes.", reasoning_content="It is July.", thinking="It is July."),
    ],
    "a call": [ASKED, CALLED],
    "a result": [
        ASKED,
        CALLED,
        turn("tool", "25", name="weather", tool_call_id="a1b2c3d4e"),
        turn("assistant", "Yes."),
    ],
    "parts": [turn("user", parts("Is it warm?")), turn("assistant", parts("Yes."))],
}


def real_templates():
    """Those that TRL's package has, by name. scripts/test installs it."""
    folder = Path(os.environ.get("MUSTER_TRL", "/nonexistent")) / "trl/chat_templates"
    if not folder.is_dir():
        unavailable("needs the chat templates of the package trl; set MUSTER_TRL to its folder")
    return {file.stem: file.read_text() for file in sorted(folder.glob("*.jinja"))}
