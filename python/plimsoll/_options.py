"""Keyword arguments and prompts, as the library's structs.

ctypes cuts a number or a string down to what fits without a word, so that is checked here. The
library checks everything else."""

import json
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from ctypes import Array, Structure, addressof, c_char, c_int32, c_void_p
from typing import Any, Literal, Protocol, TypedDict

from plimsoll import _c
from plimsoll._errors import ArgumentError


class ModelOptions(TypedDict, total=False):
    """A limit that is left out is fitted to the budgets, and one that is set is never lowered."""

    device: str
    threads: int
    memory_bytes: int
    gpu_memory_bytes: int
    runtime_extra_bytes: int
    gpu_layers: int
    cpu_expert_layers: int
    stream_weights: int | Literal["auto", "off"]
    tensor_split: Sequence[float]
    shards: int
    context: int
    kv_tokens: int
    max_requests: int
    max_queue: int
    batch_tokens: int
    kv_type: str
    deterministic: bool
    chat_template: str
    rope_scale: float
    revision: str
    synthetic: str
    quantize: str


class HasSchema(Protocol):
    """A Pydantic model's class."""

    def model_json_schema(self) -> Mapping[str, Any]: ...


class RequestOptions(TypedDict, total=False):
    """What is left out comes from the model's own sampling settings."""

    max_tokens: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    typical_p: float
    repetition_penalty: float
    presence_penalty: float
    frequency_penalty: float
    seed: int
    logit_bias: Mapping[int, float]
    stop: str | Sequence[str]
    ignore_eos: bool
    logprobs: bool
    prompt_logprobs: bool
    top_logprobs: int
    max_unread_tokens: int
    schema: Mapping[str, Any] | str | HasSchema
    regex: str
    grammar: Mapping[str, Any]


Source = str | os.PathLike[str]

_C_NAMES = {"memory_bytes": "host_budget_bytes", "gpu_memory_bytes": "device_budget_bytes"}


def given(options: Mapping[str, object], kind: type) -> dict[str, Any]:
    """The options that are not None, once their names have been checked."""
    for name in options:
        if name not in kind.__annotations__:
            raise TypeError(f"there is no option '{name}'")
    return {name: value for name, value in options.items() if value is not None}


def _wrong_type(name: str, value: object) -> TypeError:
    return TypeError(f"{name} cannot be of type {type(value).__name__}")


def _c_string(name: str, text: bytes) -> bytes:
    if b"\0" in text:
        raise ArgumentError(f"{name} contains a NUL character", name)
    return text


def c_path(path: Source) -> bytes:
    return _c_string("path", os.fsencode(os.path.expanduser(path)))


def _to_json(value: object) -> str:
    def as_dict(mapping: object) -> dict[Any, Any]:
        if not isinstance(mapping, Mapping):
            raise _wrong_type("a JSON value", mapping)
        return dict(mapping)

    return json.dumps(value, ensure_ascii=False, default=as_dict)


def _fill(struct: Structure, options: Mapping[str, Any]) -> None:
    """Copy those options that the struct has a field for."""
    for name, value in options.items():
        field = _C_NAMES.get(name, name)
        if not hasattr(struct, field):
            continue
        is_text = getattr(struct, field) is None
        if is_text != isinstance(value, str):
            raise _wrong_type(name, value)
        try:
            setattr(struct, field, _c_string(name, value.encode()) if is_text else value)
        except TypeError:
            raise _wrong_type(name, value) from None
        stored = getattr(struct, field)
        if type(stored) is int and stored != value:
            raise ArgumentError(f"{name} is {value}, which is out of range", name)


def for_open(options: Mapping[str, Any]) -> _c.OpenOptions:
    struct = _c.OpenOptions()
    _fill(struct, options)
    return struct


def for_plan(options: Mapping[str, Any]) -> _c.PlanOptions:
    limits = (_c.Limits * 1)(_c.Limits())
    _fill(limits[0], options)
    if options.get("max_queue") == 0:
        limits[0].max_queue = _c.QUEUE_NONE
    if (word := options.get("stream_weights")) in ("auto", "off"):
        options = {**options, "stream_weights": _c.STREAM_NONE if word == "off" else 0}
    struct = _c.PlanOptions(limits=limits)
    _fill(struct, {name: value for name, value in options.items() if name != "tensor_split"})
    if options.get("gpu_layers") == 0:
        struct.gpu_layers = _c.LAYERS_NONE
    shares = list(options.get("tensor_split", ()))
    if len(shares) > _c.GPUS_MAX:
        raise ArgumentError(f"tensor_split has more than {_c.GPUS_MAX} shares", "tensor_split")
    struct.tensor_split[: len(shares)] = shares
    return struct


_GRAMMARS = {"schema": _c.GRAMMAR_SCHEMA, "regex": _c.GRAMMAR_REGEX, "grammar": _c.GRAMMAR_COMPOSED}


def _set_grammar(struct: _c.RequestOptions, name: str, value: object) -> None:
    if struct.grammar_kind != _c.GRAMMAR_NONE:
        raise ArgumentError("give only one of schema, regex and grammar", name)
    if name == "schema" and hasattr(value, "model_json_schema"):
        value = value.model_json_schema()
    if name != "regex" and isinstance(value, Mapping):
        value = _to_json(value)
    if not isinstance(value, str):
        raise _wrong_type(name, value)
    struct.grammar_kind, struct.grammar = _GRAMMARS[name], _c.String.of(value)


def _set_stops(struct: _c.RequestOptions, stop: str | Iterable[str]) -> None:
    stops = [stop] if isinstance(stop, str) else list(stop)
    for text in stops:
        if not isinstance(text, str):
            raise _wrong_type("a stop string", text)
    struct.stops = (_c.String * len(stops))(*map(_c.String.of, stops))
    struct.stop_count = len(stops)


def _set_biases(struct: _c.RequestOptions, biases: object) -> None:
    if not isinstance(biases, Mapping):
        raise _wrong_type("logit_bias", biases)
    scored = map(_c.ScoredToken, token_array("logit_bias", biases), biases.values())
    struct.biases, struct.bias_count = (_c.ScoredToken * len(biases))(*scored), len(biases)


def for_request(engine: c_void_p, options: Mapping[str, Any]) -> _c.RequestOptions:
    struct = _c.RequestOptions()
    _c.plim_get_request_defaults(engine, struct)
    _fill(struct, {name: value for name, value in options.items() if name not in _GRAMMARS})
    for name in _GRAMMARS.keys() & options.keys():
        _set_grammar(struct, name, options[name])
    struct.logprobs |= struct.prompt_logprobs or struct.top_logprobs > 0
    _set_stops(struct, options.get("stop", ()))
    _set_biases(struct, options.get("logit_bias", {}))
    return struct


def for_restore(max_tokens: int | None, max_unread_tokens: int) -> _c.RestoreOptions:
    struct = _c.RestoreOptions(no_new_tokens=max_tokens == 0)
    _fill(struct, {"max_tokens": max_tokens or 0, "max_unread_tokens": max_unread_tokens})
    return struct


def token_array(name: str, tokens: Iterable[int]) -> Array[c_int32]:
    if isinstance(tokens, bytes | bytearray):
        raise _wrong_type(name, tokens)
    ids = [operator.index(token) for token in tokens]
    for token in ids:
        if not 0 <= token < 2**31:
            raise ArgumentError(f"{name} has token {token}, which is out of range", name)
    return (c_int32 * len(ids))(*ids)


def _prompt(kind: int, data: Array[Any]) -> _c.Prompt:
    # A plain attribute, `owner`, keeps the data alive for as long as the struct.
    return _c.Prompt(kind=kind, data=addressof(data), length=len(data), owner=data)


def _text_prompt(kind: int, text: str) -> _c.Prompt:
    encoded = text.encode()
    return _prompt(kind, (c_char * len(encoded)).from_buffer_copy(encoded))


def raw_prompt(prompt: str | Iterable[int], add_special: bool, parse_special: bool) -> _c.Prompt:
    if not isinstance(prompt, str):
        return _prompt(_c.PROMPT_TOKENS, token_array("prompt", prompt))
    struct = _text_prompt(_c.PROMPT_TEXT, prompt)
    struct.no_added_special, struct.no_parsed_special = not add_special, not parse_special
    return struct


def chat_prompt(**fields: object) -> _c.Prompt:
    present = {name: value for name, value in fields.items() if value is not None}
    return _text_prompt(_c.PROMPT_CHAT, _to_json(present))
