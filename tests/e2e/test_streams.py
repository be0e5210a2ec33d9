"""Text at its edges, from a model whose output is known: streamed or not, it is the same."""

import pytest

from support.scripted import write_scripted_model
from support.server import Server
from support.wire import Wire, completion, post


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(write_scripted_model(tmp_path_factory.mktemp("scripted"))) as running:
        yield running


def both_ways(server, prompt, **fields):
    """The choice of a whole reply, once a stream has been found to say the same."""
    fields["ignore_eos"] = False
    with completion(server, prompt, **fields) as wire:
        status, reply = wire.json()
    assert status == 200, reply
    with completion(server, prompt, stream=True, **fields) as wire:
        *chunks, done = wire.events()
    (whole,) = reply["choices"]
    parts = [chunk["choices"][0] for chunk in chunks]
    assert done == "[DONE]"
    assert "".join(part["text"] for part in parts) == whole["text"]
    assert [part["finish_reason"] for part in parts if part["finish_reason"]] == [
        whole["finish_reason"]
    ]
    return whole


@pytest.mark.parametrize(
    ("prompt", "fields", "text", "finish"),
    [
        ("ship", {}, "🚢!", "stop"),
        ("ship", {"max_tokens": 2}, "\ufffd", "length"),
        ("ship", {"stop": "!"}, "🚢", "stop"),
        ("colours", {}, "red green blue", "stop"),
        ("colours", {"stop": ["een bl"]}, "red gr", "stop"),
        ("colours", {"stop": ["een blX"]}, "red green blue", "stop"),
        ("colours", {"stop": ["een bl"], "max_tokens": 2}, "red green", "length"),
        ("one two", {}, " three four", "stop"),
        ("one two", {"echo": True}, "one two three four", "stop"),
        (" one 🚢 two", {"echo": True, "logprobs": 1}, " one 🚢 two three four", "stop"),
        ("one", {"max_tokens": 0}, "", "length"),
    ],
)
def test_text(server, prompt, fields, text, finish):
    choice = both_ways(server, prompt, **fields)
    assert (choice["text"], choice["finish_reason"]) == (text, finish)


def test_an_echo_leaves_out_what_the_tokenizer_added(server):
    scores = both_ways(server, "one two", echo=True, logprobs=0, max_tokens=1)["logprobs"]
    assert scores["tokens"] == ["<s>", " one", " two", " three"]
    assert scores["text_offset"] == [0, 0, 3, 7]


def test_an_echo_of_broken_characters_is_valid(server):
    data = b"\xf0\x9f" + "🚢é".encode() + b"\x80\xe2\x82a\xf0\x9f\x9a"
    byte_tokens = [3 + byte for byte in data]
    choice = both_ways(server, byte_tokens, echo=True, logprobs=0, max_tokens=0)
    assert choice["text"] == data.decode(errors="replace")
    assert choice["logprobs"]["tokens"][0] == "bytes:\\xf0"


def test_logprobs_that_are_not_finite_are_still_json(server):
    scores = both_ways(server, "one never nan two", echo=True, logprobs=3, max_tokens=0)["logprobs"]
    assert scores["tokens"][2:] == [" never", " nan", " two"]
    assert scores["token_logprobs"][2] == -9999
    assert scores["token_logprobs"][4] in (None, -9999)


def test_a_chat_stream_event_by_event(server):
    body = {"messages": [{"role": "user", "content": "Hi"}], "temperature": 0, "stream": True}
    body["stream_options"] = {"include_usage": True}
    with Wire(server, post("/v1/chat/completions", body)) as wire:
        *chunks, usage, done = wire.events()
    choices = [chunk["choices"][0] for chunk in chunks]
    texts = ["Ahoy", '"', "\\", "\x01", " there", ""]
    assert [choice["delta"] for choice in choices] == [
        {"role": "assistant", "content": ""},
        *({"content": text} for text in texts),
        {},
    ]
    assert [choice["finish_reason"] for choice in choices] == [None] * 7 + ["stop"]
    assert (usage["choices"], usage["usage"]["completion_tokens"], done) == ([], 6, "[DONE]")
