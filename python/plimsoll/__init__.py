"""LLM inference inside a memory plan that is fixed before the first request.

with plimsoll.Model("HuggingFaceTB/SmolLM2-135M-Instruct") as model:
    for piece in model.chat([{"role": "user", "content": "Why do ships float?"}]):
        print(piece, end="", flush=True)
"""

from plimsoll._errors import (
    ArgumentError,
    BusyError,
    ClosedError,
    DeviceError,
    Error,
    FileError,
    OperatingSystemError,
    PlanError,
    TooLongError,
    UnsupportedError,
)
from plimsoll._model import Model, plan
from plimsoll._options import ModelOptions, RequestOptions
from plimsoll._reports import Device, Limits, ModelInfo, Plan, Region, Stats
from plimsoll._stream import FinishReason, Stream, Token

__all__ = [
    "ArgumentError",
    "BusyError",
    "ClosedError",
    "Device",
    "DeviceError",
    "Error",
    "FileError",
    "FinishReason",
    "Limits",
    "Model",
    "ModelInfo",
    "ModelOptions",
    "OperatingSystemError",
    "Plan",
    "PlanError",
    "Region",
    "RequestOptions",
    "Stats",
    "Stream",
    "Token",
    "TooLongError",
    "UnsupportedError",
    "plan",
]
