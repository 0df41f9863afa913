"""The two models that the chat server can ask. Each is an `ask(history, schemas)` that gives the answer's chunks."""

import os

from essessey_rx import Finish, ProviderError, Thinking, ToolCall, openai_chat, think_tags
from essessey_rx.aio import idle_timeout, paced
from essessey_rx.chat import to_messages


def real_model(url, model):
    from openai import APIConnectionError, AsyncOpenAI

    # A variable of its own, so that a key for OpenAI is never sent to some other server.
    client = AsyncOpenAI(base_url=url, api_key=os.environ.get("CHAT_API_KEY", "none"))

    async def ask(history, schemas):
        messages = to_messages(history, "openai-chat")
        try:
            stream = await client.chat.completions.create(model=model, messages=messages, tools=schemas, stream=True)
        except APIConnectionError as error:
            raise ConnectionError from error  # for `reason_for`, which does without the SDK
        return stream | idle_timeout(120) | openai_chat(rich=True) | think_tags()

    return ask


def reason_for(error):
    """Why an answer failed, for the user. Never the exception's own text, which may quote a key or an address."""
    status = error.status if isinstance(error, ProviderError) else getattr(error, "status_code", None)
    if status in (401, 403):
        return "The model's server refused our key. Check CHAT_API_KEY."
    if status in (429, 503, 529):
        return "The model is busy. Try again in a moment."
    if status:
        return f"The model's server failed, with status {status}."
    if isinstance(error, ConnectionError):
        return "The model's server cannot be reached."
    if isinstance(error, TimeoutError):
        return "The model took too long."
    return "The answer broke off. The server's log says why."


def scripted_model(pause):
    """It needs no key. It reads the same messages as the real one, and knows "pack", "book", "book two" and "story"."""

    async def ask(history, schemas):
        questions, results = [], []
        for message in to_messages(history, "openai-chat"):
            if message["role"] == "user":
                questions, results = [*questions, str(message["content"])], []
            elif message["role"] == "tool":
                results.append(message["content"])
        script = reply(questions or [""], results)
        return [*script, Finish(output_tokens=len(script))] | paced(pause)

    return ask


def reply(questions, results):
    *earlier, question = questions
    if "story" in question.lower():
        return [word for day in range(1, 21) for word in words(f"On day {day} the train stood in the snow.\n\n")]
    if "book" in question.lower():
        if results:
            booked = [result for result in results if "is booked" in result]
            return words(" ".join(booked) or "All right, I have not booked it.")
        cities = ["Oslo", "Paris"] if "two" in question.lower() else ["Oslo"]
        bookings = [ToolCall(f"book_{city}", "book_hotel", {"city": city}) for city in cities]
        return [*words("I can book that."), *bookings]
    if earlier and "pack" not in question.lower():
        return words(f"You asked: {question} Before that, you asked: {earlier[-1]}")
    if results:
        return words(f"You asked: {question} Paris has {results[0]}, and Oslo has {results[-1]}. Pack for both.")
    calls = [ToolCall(f"call_{city}", "get_weather", {"city": city}) for city in ("Paris", "Oslo")]
    return [*map(Thinking, words("Two cities, so I need two forecasts.")), *words("Let me look that up."), *calls]


def words(text):
    return [word if word.endswith("\n") else f"{word} " for word in text.split(" ")]
