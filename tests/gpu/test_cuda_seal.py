"""On a GPU the plan is what is taken, and the driver's figure never moves."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.cards import used_on_card
from support.models import TinyModel
from support.process import MIB, status_bytes
from support.server import Server, plimsoll
from support.workload import FLAGS, TOOL_FLAGS, run_workload


def card_of(server):
    return server.get("/memory")["devices"][1]


def assert_sealed(model, flags, load):
    idle = used_on_card()
    with Server(model, *flags, device="cuda") as server:
        card, used = card_of(server), used_on_card()
        resident = status_bytes(server, "VmRSS")
        print(f"GPU runtime {(card['measured_bytes'] - card['owned_bytes']) // MIB} MiB")
        print(f"host slack {(server.get('/memory')['host_bytes'] - resident) // MIB} MiB")
        assert 0 <= card["planned_bytes"] - card["measured_bytes"] <= 256 * MIB
        assert used - idle <= card["planned_bytes"]

        load(server)
        assert card_of(server)["measured_bytes"] == card["measured_bytes"]
        assert used_on_card() == used
        print(f"host growth {(status_bytes(server, 'VmRSS') - resident) // 1024} KiB")
        assert status_bytes(server, "VmHWM") <= server.get("/memory")["host_bytes"]
        assert status_bytes(server, "VmRSS") - resident < MIB
    assert used_on_card() == idle


@pytest.mark.parametrize("model", ["tiny_model", "cut_model"])
def test_the_seal_holds_under_overload(request, model):
    assert_sealed(request.getfixturevalue(model), (*FLAGS, *TOOL_FLAGS), run_workload)


def test_the_seal_holds_through_every_graph(tmp_path):
    def load(server):
        for length in [*range(1, 130), *range(130, 2100, 37)]:
            prompt = [3 + (length + i * (1 + length // 250)) % 250 for i in range(length)]
            server.complete(prompt, max_tokens=1, echo=True, logprobs=1)
        fields = {"max_tokens": 40, "ignore_eos": True, "temperature": 1}
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: server.complete([5], n=n, **fields), [3, 7, 13, 30, 60, 100]))

    model = TinyModel.make(("Q8_0", "F16"), num_hidden_layers=12).write_gguf(tmp_path / "m.gguf")
    assert_sealed(model, ("--kv-tokens", "64k", "--batch-tokens", 2048), load)


def test_owned_bytes_are_exact(tiny_model):
    """However large the block, what the driver counts beyond it stays the same."""
    beyond = set()
    for kv_tokens in (1000, 3_000_001):
        with Server(tiny_model, *FLAGS[:2], "--kv-tokens", kv_tokens, device="cuda") as server:
            card = card_of(server)
        beyond.add(card["measured_bytes"] - card["owned_bytes"])
    assert len(beyond) == 1


def test_auto_plans_on_the_gpu_within_a_budget(tiny_model):
    plan = json.loads(plimsoll("plan", tiny_model, "--json", "--gpu-memory", "1G").stdout)
    card = plan["devices"][1]
    on_card = [region["bytes"] for region in plan["regions"] if region["device"] == "cuda:0"]
    assert card["planned_bytes"] == sum(on_card) <= 1024 * MIB


def test_the_allowances_can_be_raised(tiny_model):
    def allowances(*flags):
        plan = json.loads(plimsoll("plan", tiny_model, "--json", *flags).stdout)
        return [device["runtime_bytes"] for device in plan["devices"]]

    assert allowances("--runtime-extra", "300M") == [usual + 300 * MIB for usual in allowances()]


@pytest.mark.parametrize(
    ("flags", "environment", "reason"),
    [
        (("--device", "cuda:99"), {}, "there is no cuda:99"),
        (("--device", "cuda:first"), {}, "a device's number"),
        (("--device", "cuda"), {"CUDA_VISIBLE_DEVICES": ""}, "no CUDA-capable device"),
        (("--device", "cuda", "--gpu-memory", "100M"), {}, "--gpu-memory"),
    ],
)
def test_a_refusal_gives_its_reason(tiny_model, flags, environment, reason):
    result = plimsoll("plan", tiny_model, *flags, env=os.environ | environment)
    assert result.returncode != 0
    assert reason in result.stderr


def test_a_step_too_large_for_the_kernels_offsets_is_refused(tiny_model, tmp_path):
    config = json.loads((tiny_model / "config.json").read_text()) | {"intermediate_size": 2**17}
    (tmp_path / "config.json").write_text(json.dumps(config))
    flags = ("--context", 256, "--kv-tokens", 2**15, "--batch-tokens", 2**15)
    with pytest.raises(RuntimeError, match=r"8\.00 GiB of inputs.*lower --batch-tokens"):
        Server(f"--synthetic={tmp_path / 'config.json'}", *flags, device="cuda")
