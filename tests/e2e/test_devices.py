"""One model on several devices: the same answers, and a plan that is exact for each."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import built_cases, embedding_checks, families, mixture_cases, snapshots, windows
from support.cards import install_cards
from support.mixtures import Mixture
from support.models import TinyModel
from support.process import MIB, mappings, status_bytes
from support.seal import NO_CALLS, CallCounter
from support.server import Server, plimsoll
from support.several import answer, entry_of, plan_of
from support.workload import FLAGS, TOOL_FLAGS, run_workload

GIB = 1024 * MIB
LIMITS = ("--context", 256, "--max-requests", 3, "--batch-tokens", 40, "--threads", 1)
LIMITS += ("--stream-weights", "off")  # which would change the last bits


@pytest.fixture
def cards(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cards")
    return lambda *card_bytes: install_cards(folder, monkeypatch, *card_bytes)


@pytest.fixture(scope="module")
def deep_model(tmp_path_factory):
    model = TinyModel.make(num_hidden_layers=8, tie_word_embeddings=True)
    return model.write_folder(tmp_path_factory.mktemp("deep"))


def sampled(server):
    """Prompts that cross chunks, scored and continued together, and one under a grammar."""
    fields = {"max_tokens": 20, "temperature": 1, "seed": 3, "presence_penalty": 0.5}
    fields |= {"ignore_eos": True, "echo": True, "logprobs": 2}
    with ThreadPoolExecutor(4) as pool:
        replies = list(
            pool.map(lambda p: server.complete(p, **fields), families.random_prompts(275))
        )
    digits = server.post(
        "/generate",
        inputs="a",
        parameters={"grammar": {"type": "regex", "value": "[0-9]{6}"}, "max_new_tokens": 9},
    )["generated_text"]
    assert re.fullmatch("[0-9]{6}", digits)
    return replies, digits, embedding_checks.embed(server, [[5] * 90]).tolist()


@pytest.fixture(scope="module")
def on_one_device(deep_model):
    with Server(deep_model, *LIMITS) as server:
        return sampled(server)


def layers_of(plan):
    return [device["layers"] for device in plan["devices"]]


def assert_exact(plan):
    for device in plan["devices"]:
        own = [region for region in plan["regions"] if region["device"] == device["name"]]
        assert sum(r["bytes"] for r in own if r["class"] != "kernel") == device["planned_bytes"]
        assert device["planned_bytes"] <= device["budget_bytes"]
    assert sum(layers_of(plan)) == plan["model"]["layers"]


# ---- Answers ----


@pytest.mark.parametrize(
    ("device", "flags", "layers"),
    [
        ("cpu,cpu", (), [8]),
        (",".join(["cpu"] * 8), (), [8]),
        ("cuda", ("-ngl", 3), [5, 3]),
        ("cuda:1,cuda:0", ("--tensor-split", "3,1"), [0, 6, 2]),
        ("cuda:0,cuda:1", ("-ts", "1,0"), [0, 8, 0]),
        ("cuda:0,cuda:1", ("-ts", "0,1", "--n-gpu-layers", 7), [1, 0, 7]),
        ("cuda:0,cpu,cuda:0", ("-ts", "1,2,1"), [4, 4]),
    ],
)
def test_a_split_changes_no_bit(deep_model, on_one_device, cards, device, flags, layers):
    cards(GIB, GIB)
    with Server(deep_model, *LIMITS, *flags, device=device) as server:
        assert sampled(server) == on_one_device
        memory = server.get("/memory")
    assert layers_of(memory) == layers
    assert_exact(memory)
    for card in memory["devices"][1:]:
        assert card["owned_bytes"] <= card["measured_bytes"] <= card["planned_bytes"] or (
            device.count("cuda:0") == 2  # a pretended card sees only its own share
        )


@pytest.mark.parametrize("case", ["qwen3.safetensors", "gptq-ordered.safetensors", "mixed.gguf"])
def test_against_transformers(case, tmp_path):
    families.check_case(case, tmp_path, "cpu,cpu:portable")


def test_one_device_has_the_windowed_layers(tmp_path):
    windows.check_answers("qwen2-window", tmp_path, "cpu,cpu")


@pytest.mark.parametrize("name", ["gemma3", "falcon-7b", "gpt2"])
def test_other_kinds_of_layer(name, tmp_path):
    built_cases.check_case(f"{name}.safetensors", tmp_path, "cpu,cpu")


def test_layers_that_share_a_cache_stay_together(tmp_path, cards):
    """Gemma 4's last five do, and every layer has an input of its own from the first device."""
    cards(GIB)
    model = built_cases.make("gemma4-e2b")
    path = model.write_folder(tmp_path)
    built_cases.check_answers(path, model.reference, "cuda", "-ngl", 5)
    assert layers_of(plan_of(path, "-ngl", 5, device="cuda")) == [1, 5]
    assert layers_of(plan_of(path, "-ngl", 4, device="cuda")) == [6, 0]


def test_an_encoder_has_a_cache_on_each_device(tmp_path):
    embedding_checks.check_reranker("bert", tmp_path, "cpu,cpu")


def test_a_snapshot_moves_between_splits(deep_model, tmp_path):
    flags = ("--state-dir", tmp_path, *LIMITS)
    with Server(deep_model, *flags, device="cpu,cpu,cpu") as server:
        start, request = snapshots.save_part(server, "part")
        whole = snapshots.served_output(server.post("/v1/completions", max_tokens=60, **request))
    for device in "cpu", "cpu,cpu":
        with Server(deep_model, *flags, device=device) as server:
            assert start + snapshots.restore_rest(server, "part") == whole


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    """The model, which has recurrent layers and experts, and its answers on one device."""
    model = mixture_cases.write_hybrid(tmp_path_factory.mktemp("hybrid"))
    with Server(model, *LIMITS) as server:
        return model, sampled(server)


@pytest.mark.parametrize(
    ("device", "flags"),
    [
        ("cpu,cpu,cpu", ()),
        ("cuda", ("--cpu-expert-layers", 1)),
        ("cuda:0,cuda:1", ("--n-cpu-moe", 99)),
        ("cuda", ("-ncmoe", 2, "-ngl", 2)),
    ],
)
def test_experts_and_recurrent_layers_change_no_bit(hybrid, cards, device, flags):
    cards(GIB, GIB)
    with Server(hybrid[0], *LIMITS, *flags, device=device) as server:
        assert sampled(server) == hybrid[1]


def test_a_snapshot_has_the_states_of_each_device(hybrid, tmp_path):
    snapshots.check_exact_continuation(hybrid[0], tmp_path, "cpu,cpu,cpu")


def test_experts_leave_the_card_first(tmp_path, cards):
    cards(GIB)
    config = mixture_cases.MIXTRAL | {"num_hidden_layers": 4, "intermediate_size": 640}
    model = mixture_cases.write(Mixture.make(**config), "fused", tmp_path)
    flags = (model, *LIMITS, "--kv-tokens", 256)
    by_hand = [("-ncmoe", 1), ("-ncmoe", 3), ("-ncmoe", 4), ("-ncmoe", 4, "-ngl", 2)]
    for choice in by_hand:
        expected = plan_of(*flags, *choice, device="cuda")
        budget = ("--gpu-memory", f"{expected['devices'][1]['planned_bytes']}B")
        assert plan_of(*flags, *budget, device="cuda")["regions"] == expected["regions"]
    # Routing is the same to the bit, and the last operation of the body is the host's.
    with Server(*flags) as one, Server(*flags, "-ncmoe", 4, device="cuda") as two:
        assert sampled(two) == sampled(one)
        host, card = two.get("/memory")["devices"]
    assert (host["layers"], host["expert_layers"], card["layers"]) == (0, 4, 4)


def test_the_seal_holds(deep_model, cards, tmp_path):
    cards(GIB, GIB)
    counter = CallCounter(tmp_path)
    flags = (*FLAGS, *TOOL_FLAGS, "--threads", 1, "-ngl", 6)
    with Server(deep_model, *flags, device="cuda:0,cuda:1", env=counter.env) as server:
        resident, mapped = status_bytes(server, "VmRSS"), mappings(server)
        planned = run_workload(server, 8)["host_bytes"]
        assert counter.read()[1] == NO_CALLS
        assert mappings(server) == mapped
        assert status_bytes(server, "VmHWM") <= planned
        assert status_bytes(server, "VmRSS") - resident < MIB


def test_python(deep_model, package):
    with package.Model(str(deep_model), device="cpu", context=256) as one:
        expected = one.generate("The sea", max_tokens=9, temperature=0).read()
    with package.Model(str(deep_model), device="cpu,cpu", tensor_split=[1, 3], context=256) as two:
        assert two.generate("The sea", max_tokens=9, temperature=0).read() == expected
        assert two.plan.devices[0].layers == 8
    with pytest.raises(package.ArgumentError, match="share cannot be -1"):
        package.Model(str(deep_model), device="cpu,cpu", tensor_split=[1, -1])


# ---- Plans ----

SMALL = ("--synthetic", "smollm-135m", "--weights", "Q8_0", "--context", 2048)
FIXED = (*SMALL, "--kv-tokens", 2048, "--max-requests", 4, "--batch-tokens", 64)


@pytest.mark.parametrize("device", ["auto", "cuda", "cuda:0,cuda:1"])
def test_a_budget_takes_as_many_layers_as_fit(cards, device):
    cards(GIB, GIB)
    plan = plan_of(*FIXED, "--gpu-memory", "70M", device=device)
    assert_exact(plan)
    host, *on_cards = layers_of(plan)
    assert host > 0 and all(on_cards)
    one_more = ("-ngl", sum(on_cards) + 1, "--gpu-memory", "70M")
    refused = plimsoll("plan", *FIXED, *one_more, "--device", device.replace("auto", "cuda"))
    assert refused.returncode != 0 and "the budget is 70" in refused.stderr


def test_offloading_leaves_room_for_useful_limits(cards):
    cards(GIB)
    flags = (*SMALL[:4], "--gpu-memory", "100M", "--device", "cuda")
    plan = json.loads(plimsoll("plan", *flags, "--json").stdout)
    assert plan["context"] >= 4096 and plan["max_requests"] > 1
    assert f"runs {layers_of(plan)[1]} of 30 layers" in plimsoll("plan", *flags).stdout


def test_one_device_is_used_wherever_it_was_enough(cards):
    cards(GIB)
    whole = plan_of(*FIXED, device="cuda")
    exactly = ("--gpu-memory", f"{whole['devices'][1]['planned_bytes']}B")
    for flags in exactly, ("-ngl", 99), ("-ngl", "all"), ("-ngl", 30):
        assert plan_of(*FIXED, *flags, device="cuda")["regions"] == whole["regions"]
    on_cpu = plan_of(*FIXED)["regions"]
    assert plan_of(*FIXED, "-ngl", 0, device="cuda")["regions"] == on_cpu
    assert plan_of(*FIXED, "-ngl", 5)["regions"] == on_cpu
    cards(70 * MIB)
    fallen_back = plan_of(*FIXED, device="auto")
    assert fallen_back["regions"] == on_cpu
    assert "With --gpu-memory" in fallen_back["devices"][0]["note"]


def test_layers_follow_each_cards_memory(cards):
    cards(150 * MIB, 40 * MIB, 75 * MIB)
    plan = plan_of(*FIXED, device="cuda:0,cuda:1,cuda:2")
    assert_exact(plan)
    host, large, small, middle = layers_of(plan)
    assert host == 0 and large > max(small, middle)

    def fullest(plan):
        return max(card["planned_bytes"] / card["budget_bytes"] for card in plan["devices"][1:])

    for shares in (large - 1, small + 1, middle), (large + 1, small, middle - 1):
        split = ("-ts", ",".join(map(str, shares)))
        assert fullest(plan_of(*FIXED, *split, device="cuda:0,cuda:1,cuda:2")) >= fullest(plan)
    uneven = plimsoll("plan", *FIXED, "--device", "cuda:0,cuda:1", "-ts", "1,1")
    assert uneven.returncode != 0 and "of cuda:1 memory" in uneven.stderr


def test_eight_cards_fit_the_table(cards):
    cards(*[GIB] * 8)
    plan = plan_of(*FIXED, device=",".join(f"cuda:{i}" for i in range(8)))
    assert_exact(plan)
    assert len(plan["devices"]) == 9


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (("--device", "cpu,"), "the device '' is not"),
        (("--device", "cpu,auto"), "the device 'auto' is not"),
        (("--device", "cuda:0,cuda:7"), "there is no cuda:7"),
        (("--device", ",".join(["cpu"] * 9)), "at most 8 devices"),
        (("--device", "cpu,cpu", "-ts", "1,1,1"), "3 shares for 2 devices"),
        (("-ts", "3,1"), "2 shares for 1 device"),
        (("--device", "cpu,cpu", "-ts", "0,0"), "as in 3,1"),
        (("--device", "cpu,cpu", "-ts", "1,-1"), "as in 3,1"),
        (("--device", "cpu,cuda", "-ngl", 1), "--tensor-split says"),
        (("-ngl", "some"), "a number of layers"),
        (("--device", "cuda", "--gpu-memory", "100K"), "with 7 of 8 layers on the CPU"),
    ],
)
def test_a_refusal_gives_its_reason(deep_model, cards, flags, reason):
    cards(GIB)
    result = plimsoll("plan", deep_model, *flags)
    assert result.returncode != 0 and reason in result.stderr, result.stderr


@pytest.mark.parametrize("device", ["cuda", "cuda:0,cuda:1"])
def test_several_models_load_as_they_were_divided(deep_model, tiny_model, cards, device):
    cards(GIB, GIB)
    models = (deep_model, tiny_model, *LIMITS, "--kv-tokens", 256)
    with Server(*models) as server:
        expected = [answer(server, model.name) for model in models[:2]]
    with Server(*models, "--gpu-memory", "1400K", device=device) as server:
        for _ in range(2):
            assert [answer(server, model.name) for model in models[:2]] == expected
        deep = entry_of(server, deep_model.name)
        assert all(layers_of(deep)) and deep["loads"] == 2
        for card in server.get("/memory")["devices"][1:]:
            assert card["measured_bytes"] == card["planned_bytes"] <= 1400 * 1024
