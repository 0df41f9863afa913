from tests.scripted_provider import anthropic_events, text

OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "secret"}}


def events(*blocks, model="claude"):
    """One of Anthropic's responses, of 9 input and 5 output tokens. Its third event has the first content."""
    items = anthropic_events(blocks or [text("Hi")])
    items[0]["message"]["model"] = model
    return items
