"""What an engine says about its model, its plan and its work. plimsoll.h explains each field."""

from ctypes import Structure, c_void_p
from dataclasses import dataclass
from typing import Literal, TypeVar

from plimsoll import _c

Report = TypeVar("Report")
_MEMORY_CLASSES = ("owned", "runtime", "kernel")


@dataclass(frozen=True)
class ModelInfo:
    family: str
    encoding: str
    parameters: int
    layers: int
    vocabulary: int
    trained_context: int
    has_chat_template: bool
    embedding_width: int
    is_embedder: bool
    is_reranker: bool
    can_generate: bool
    left_out: str | None


@dataclass(frozen=True)
class Limits:
    context: int
    kv_tokens: int
    max_requests: int
    max_queue: int
    batch_tokens: int
    queue_tokens: int
    prompt_bytes: int


@dataclass(frozen=True)
class Device:
    name: str
    description: str
    note: str
    total_bytes: int
    budget_bytes: int
    owned_bytes: int
    runtime_bytes: int
    layers: int
    expert_layers: int
    uses_driver: bool


@dataclass(frozen=True)
class Region:
    name: str
    device: str
    memory_class: Literal["owned", "runtime", "kernel"]
    bytes: int


@dataclass(frozen=True)
class Plan:
    model: ModelInfo
    limits: Limits
    devices: tuple[Device, ...]  # the host is first
    regions: tuple[Region, ...]


@dataclass(frozen=True)
class Stats:
    running: int
    queued: int
    kv_tokens_held: int
    kv_tokens_cached: int
    steps: int
    pauses: int
    cancels: int
    prompt_tokens: int
    prompt_tokens_cached: int
    generated_tokens: int
    failed: bool


def _copy(kind: type[Report], struct: Structure, **replacements: object) -> Report:
    values = {name: getattr(struct, name) for name in kind.__annotations__}
    texts = {name: v.decode(errors="replace") for name, v in values.items() if isinstance(v, bytes)}
    return kind(**values | texts | replacements)


def read_plan(engine: c_void_p) -> Plan:
    info, limits, device, region = _c.ModelInfo(), _c.Limits(), _c.Device(), _c.Region()
    _c.plim_get_model_info(engine, info)
    _c.plim_get_limits(engine, limits)
    devices: list[Device] = []
    while _c.plim_get_device(engine, len(devices), device):
        devices.append(_copy(Device, device))
    regions: list[Region] = []
    while _c.plim_get_region(engine, len(regions), region):
        place, memory_class = devices[region.device].name, _MEMORY_CLASSES[region.memory_class]
        regions.append(_copy(Region, region, device=place, memory_class=memory_class))
    return Plan(_copy(ModelInfo, info), _copy(Limits, limits), tuple(devices), tuple(regions))


def read_stats(engine: c_void_p) -> Stats:
    stats = _c.Stats()
    _c.plim_get_stats(engine, stats)
    return _copy(Stats, stats)
