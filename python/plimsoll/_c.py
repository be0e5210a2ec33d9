"""plimsoll.h for ctypes, which releases the GIL for every call."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_bool,
    c_char,
    c_char_p,
    c_float,
    c_int,
    c_int32,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any, ClassVar, Self

from plimsoll import _errors

NATIVE = Path(__file__).resolve().parent / "_native"
PROGRAM = NATIVE / "plimsoll"

QUEUE_NONE = LAYERS_NONE = STREAM_NONE = 2**32 - 1
GPUS_MAX = 8
TOP_LOGPROBS_MAX = 20
PROMPT_TEXT, PROMPT_TOKENS, PROMPT_CHAT = range(3)
GRAMMAR_NONE, GRAMMAR_JSON, GRAMMAR_SCHEMA, GRAMMAR_REGEX, GRAMMAR_COMPOSED = range(5)
FINISH_NONE, FINISH_END, FINISH_STOP, FINISH_LENGTH, FINISH_ERROR = range(5)

LoadCallback = CFUNCTYPE(c_bool, c_void_p, c_uint64, c_uint64)


class Error(Structure):
    _fields_ = (("status", c_int), ("field", c_char * 60), ("message", c_char * 1024))

    def exception(self) -> _errors.Error:
        kind = _errors.BY_STATUS.get(self.status, _errors.Error)
        return kind(self.message.decode(errors="replace"), self.field.decode(errors="replace"))


class String(Structure):
    _fields_ = (("data", POINTER(c_char)), ("length", c_size_t))

    @classmethod
    def of(cls, text: str) -> Self:
        encoded = text.encode()
        return cls(ctypes.create_string_buffer(encoded), len(encoded))


class ScoredToken(Structure):
    _fields_ = (("token", c_int32), ("score", c_float))


class Sized(Structure):
    """A struct that begins with its size, so that the library's may be longer than ours."""

    _fields_: ClassVar[Sequence[tuple[str, Any]]] = (("size", c_size_t),)

    def __init__(self, **fields: object) -> None:
        super().__init__(size=ctypes.sizeof(self), **fields)


class OpenOptions(Sized):
    _fields_ = (
        ("chat_template", c_char_p),
        ("rope_scale", c_float),
        ("text_only", c_bool),
        ("synthetic", c_char_p),
        ("quantize", c_char_p),
        ("tool_format", c_char_p),
        ("reasoning_format", c_char_p),
    )


class ModelInfo(Sized):
    _fields_ = (
        ("family", c_char_p),
        ("encoding", c_char_p),
        ("parameters", c_uint64),
        ("layers", c_uint32),
        ("vocabulary", c_uint32),
        ("trained_context", c_uint32),
        ("has_chat_template", c_bool),
        ("step_weight_bytes", c_uint64),
        ("kv_token_bytes", c_uint64),
        ("tool_format", c_char_p),
        ("reasoning_format", c_char_p),
        ("embedding_width", c_uint32),
        ("is_embedder", c_bool),
        ("is_reranker", c_bool),
        ("can_generate", c_bool),
        ("left_out", c_char_p),
    )


class Limits(Sized):
    _fields_ = (
        ("context", c_uint32),
        ("kv_tokens", c_uint32),
        ("max_requests", c_uint32),
        ("max_queue", c_uint32),
        ("batch_tokens", c_uint32),
        ("queue_tokens", c_uint32),
        ("prompt_bytes", c_uint32),
        ("body_bytes", c_uint32),
    )


class PlanOptions(Sized):
    _fields_ = (
        ("device", c_char_p),
        ("threads", c_uint32),
        ("host_budget_bytes", c_uint64),
        ("device_budget_bytes", c_uint64),
        ("limits", POINTER(Limits)),
        ("reserve", c_void_p),
        ("user", c_void_p),
        ("runtime_extra_bytes", c_uint64),
        ("kv_type", c_char_p),
        ("deterministic", c_bool),
        ("gpu_layers", c_uint32),
        ("cpu_expert_layers", c_uint32),
        ("tensor_split", c_float * GPUS_MAX),
        ("gpu_budgets_bytes", c_uint64 * GPUS_MAX),
        ("shards", c_uint32),
        ("stream_weights", c_uint32),
    )


class Region(Sized):
    _fields_ = (
        ("name", c_char_p),
        ("device", c_uint32),
        ("memory_class", c_int),
        ("bytes", c_uint64),
    )


class Device(Sized):
    _fields_ = (
        ("name", c_char_p),
        ("description", c_char_p),
        ("note", c_char_p),
        ("total_bytes", c_uint64),
        ("budget_bytes", c_uint64),
        ("owned_bytes", c_uint64),
        ("runtime_bytes", c_uint64),
        ("measured_bytes", c_uint64),
        ("layers", c_uint32),
        ("expert_layers", c_uint32),
        ("uses_driver", c_bool),
    )


class StartOptions(Sized):
    _fields_ = (("progress", LoadCallback), ("user", c_void_p))


class Stats(Sized):
    _fields_ = (
        ("running", c_uint32),
        ("queued", c_uint32),
        ("kv_tokens_held", c_uint32),
        ("kv_tokens_cached", c_uint32),
        ("steps", c_uint64),
        ("pauses", c_uint64),
        ("cancels", c_uint64),
        ("prompt_tokens", c_uint64),
        ("prompt_tokens_cached", c_uint64),
        ("generated_tokens", c_uint64),
        ("failed", c_bool),
    )


class Prompt(Sized):
    _fields_ = (
        ("kind", c_int),
        ("data", c_void_p),
        ("length", c_size_t),
        ("no_added_special", c_bool),
        ("no_parsed_special", c_bool),
    )


class RequestOptions(Sized):
    _fields_ = (
        ("max_tokens", c_uint32),
        ("temperature", c_float),
        ("top_k", c_uint32),
        ("top_p", c_float),
        ("min_p", c_float),
        ("typical_p", c_float),
        ("repetition_penalty", c_float),
        ("presence_penalty", c_float),
        ("frequency_penalty", c_float),
        ("seed", c_uint64),
        ("biases", POINTER(ScoredToken)),
        ("bias_count", c_uint32),
        ("stops", POINTER(String)),
        ("stop_count", c_uint32),
        ("ignore_eos", c_bool),
        ("logprobs", c_bool),
        ("prompt_logprobs", c_bool),
        ("top_logprobs", c_uint32),
        ("max_unread_tokens", c_uint32),
        ("grammar_kind", c_int),
        ("grammar", String),
        ("parse_reply", c_bool),
        ("tools", String),
    )


class Event(Sized):
    _fields_ = (("finish", c_int), ("token", c_int32), ("position", c_uint32), ("text", String))


class Progress(Sized):
    _fields_ = (
        ("prompt_tokens", c_uint32),
        ("cached_tokens", c_uint32),
        ("generated_tokens", c_uint32),
        ("finish", c_int),
        ("error", POINTER(Error)),
        ("stop", String),
    )


class Position(Sized):
    _fields_ = (
        ("token", c_int32),
        ("scored", c_bool),
        ("logprob", c_float),
        ("top_count", c_uint32),
        ("top", ScoredToken * TOP_LOGPROBS_MAX),
    )


class RestoreOptions(Sized):
    _fields_ = (
        ("max_tokens", c_uint32),
        ("no_new_tokens", c_bool),
        ("skips_unread", c_bool),
        ("max_unread_tokens", c_uint32),
    )


class Input(Sized):
    _fields_ = (
        ("kind", c_int),
        ("data", c_void_p),
        ("length", c_size_t),
        ("query", String),
        ("second_start", c_uint32),
    )


class EmbedOptions(Sized):
    _fields_ = (
        ("pooling", c_int),
        ("scaling", c_int),
        ("dimensions", c_uint32),
        ("max_tokens", c_uint32),
        ("truncate", c_bool),
        ("yields", c_bool),
    )


_library = ctypes.CDLL(str(NATIVE / "libplimsoll.so.0"))


def _function(name: str, result: type | None, *parameters: type) -> Callable[..., Any]:
    function = _library[name]
    function.restype = result
    function.argtypes = parameters
    return function


def _fallible(name: str, *parameters: type) -> Callable[..., None]:
    """A function that ends with a plim_error, as one that raises."""
    function = _function(name, c_int, *parameters, POINTER(Error))

    def call(*arguments: object) -> None:
        error = Error()
        if function(*arguments, error) != 0:
            raise error.exception()

    return call


_HANDLE, _NEW_HANDLE = c_void_p, POINTER(c_void_p)
_TOKENS, _COUNT = POINTER(c_int32), POINTER(c_size_t)

plim_open = _fallible("plim_open", c_char_p, POINTER(OpenOptions), _NEW_HANDLE)
plim_close = _function("plim_close", None, _HANDLE)
plim_get_model_info = _function("plim_get_model_info", None, _HANDLE, POINTER(ModelInfo))
plim_plan = _fallible("plim_plan", _HANDLE, POINTER(PlanOptions))
plim_get_limits = _function("plim_get_limits", None, _HANDLE, POINTER(Limits))
plim_get_region = _function("plim_get_region", c_bool, _HANDLE, c_uint32, POINTER(Region))
plim_get_device = _function("plim_get_device", c_bool, _HANDLE, c_uint32, POINTER(Device))
plim_start = _fallible("plim_start", _HANDLE, POINTER(StartOptions))
plim_get_stats = _function("plim_get_stats", None, _HANDLE, POINTER(Stats))
plim_tokenize = _fallible("plim_tokenize", _HANDLE, POINTER(Prompt), _TOKENS, c_size_t, _COUNT)
plim_detokenize = _fallible(
    "plim_detokenize", _HANDLE, _TOKENS, c_size_t, c_char_p, c_size_t, _COUNT
)
plim_get_request_defaults = _function(
    "plim_get_request_defaults", None, _HANDLE, POINTER(RequestOptions)
)
plim_submit = _fallible(
    "plim_submit", _HANDLE, POINTER(Prompt), POINTER(RequestOptions), _NEW_HANDLE, c_uint32
)
plim_save = _fallible("plim_save", _HANDLE, c_char_p, c_void_p)
plim_restore = _fallible("plim_restore", _HANDLE, c_char_p, POINTER(RestoreOptions), _NEW_HANDLE)
plim_submit_input = _fallible(
    "plim_submit_input", _HANDLE, POINTER(Input), POINTER(EmbedOptions), _NEW_HANDLE
)
plim_get_embedding = _function("plim_get_embedding", c_void_p, _HANDLE, POINTER(c_uint32))
plim_release = _function("plim_release", None, _HANDLE)
plim_wakeup_descriptor = _function("plim_wakeup_descriptor", c_int, _HANDLE)
plim_wait = _function("plim_wait", c_bool, _HANDLE, c_uint32)
plim_poll = _function("plim_poll", c_bool, _HANDLE, POINTER(Event))
plim_get_progress = _function("plim_get_progress", None, _HANDLE, POINTER(Progress))
plim_get_position = _function("plim_get_position", c_bool, _HANDLE, c_uint32, POINTER(Position))
