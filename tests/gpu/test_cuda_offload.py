"""A model divided between the CPU and a card, and between two devices on one card."""

import pytest

from support import (
    embedding_checks,
    families,
    mixture_cases,
    oracle,
    snapshots,
    streamed_cases,
    windows,
)
from support.cards import used_on_card
from support.mixtures import Mixture
from support.models import TinyModel
from support.process import MIB, status_bytes
from support.server import Server
from support.workload import FLAGS, run_workload


@pytest.mark.parametrize(
    ("case", "device"),
    [
        ("qwen3.safetensors", "cpu,cuda:0"),
        ("mixed.gguf", "cuda:0,cpu"),
        ("gptq-ordered.safetensors", "cuda:0,cuda:0"),
    ],
)
def test_against_transformers(case, device, tmp_path):
    families.check_case(case, tmp_path, device)


def test_experts_on_the_cpu_between_recurrent_layers_on_the_card(tmp_path):
    model = mixture_cases.write_hybrid(tmp_path)
    rounding = oracle.rounding_for(["F32"], "cuda")
    mixture_cases.check_answers(model, model, rounding, "cuda", "--cpu-expert-layers", 99)


def test_the_head_can_follow_the_cpus_experts_at_once(tmp_path):
    model = mixture_cases.write(Mixture.make(**mixture_cases.MIXTRAL), "fused", tmp_path)
    rounding = oracle.rounding_for(["F32"], "cuda")
    mixture_cases.check_answers(model, model, rounding, "cuda", "--cpu-expert-layers", 99)


@pytest.mark.parametrize("case", streamed_cases.DENSE)
def test_streamed_weights(case, tmp_path):
    families.check_case(case, tmp_path, "cuda", *streamed_cases.FLAGS)


@pytest.mark.parametrize("case", streamed_cases.MIXTURES)
def test_streamed_experts(case, tmp_path):
    mixture_cases.check_case(case, tmp_path, "cuda", *streamed_cases.FLAGS, "-ncmoe", 99)


@pytest.mark.parametrize("weights", ["F16", "Q4_K_M"])
def test_streamed_matrices_that_take_many_pieces(weights):
    shape = ("--synthetic=llama-1b", "--weights", weights, "--context", 512, "-ngl", 14)
    streamed_cases.check_only_long_steps(*shape, tokens=200, tolerance=0.2)


@pytest.mark.parametrize(("shards", "types"), [(2, ("Q8_0",)), (4, ("F16",))])
def test_shards(shards, types, tmp_path):
    sizes = {"head_dim": 64, "num_attention_heads": 8, "intermediate_size": 288}
    model = TinyModel.make(types, model_type="qwen2", **sizes)
    reference = oracle.load_reference(model.write_folder(tmp_path / "folder"))
    flags = ("--context", 256, "--max-requests", 4, "--batch-tokens", 40, "--num-shard", shards)
    device = ",".join(["cuda:0"] * shards)
    with Server(model.write_gguf(tmp_path / "m.gguf"), *flags, device=device) as server:
        rounding = oracle.rounding_for(types, device)
        oracle.assert_matches(server, reference, families.random_prompts(275), rounding)


@pytest.mark.parametrize("case", mixture_cases.SHARDED)
def test_shards_of_experts_and_recurrent_layers(case, tmp_path):
    mixture_cases.check_sharded(case, tmp_path, "cuda:0")


def test_one_device_has_the_windowed_layers(tmp_path):
    windows.check_answers("qwen2-window", tmp_path, "cuda:0,cuda:0")


def test_an_encoder_has_a_cache_on_each_device(tmp_path):
    embedding_checks.check_reranker("bert", tmp_path, "cuda:0,cuda:0")


def test_a_snapshot_of_two_devices_continues_exactly_on_one(tiny_model, tmp_path):
    flags = ("--state-dir", tmp_path, "--context", 256, "--max-requests", 2, "--deterministic")
    with Server(tiny_model, *flags, device="cuda:0,cuda:0") as server:
        start, request = snapshots.save_part(server, "part")
        whole = snapshots.served_output(server.post("/v1/completions", max_tokens=60, **request))
    with Server(tiny_model, *flags, device="cuda") as server:
        assert start + snapshots.restore_rest(server, "part") == whole


@pytest.mark.parametrize("streamed", ["off", "auto", 8])
def test_the_seal_holds(streamed, tmp_path):
    model = TinyModel.make(num_hidden_layers=6).write_folder(tmp_path)
    idle = used_on_card()
    flags = (*FLAGS, "-ngl", 4, "--threads", 2, "--stream-weights", streamed)
    with Server(model, *flags, device="cuda:0,cuda:0") as server:
        host, card = server.get("/memory")["devices"]
        used, resident = used_on_card(), status_bytes(server, "VmRSS")
        assert (host["layers"], card["layers"]) == (2, 4)
        assert card["owned_bytes"] < card["measured_bytes"] <= card["planned_bytes"]
        assert used - idle <= card["planned_bytes"]

        run_workload(server, 10)
        assert used_on_card() == used
        assert status_bytes(server, "VmHWM") <= host["planned_bytes"]
        assert status_bytes(server, "VmRSS") - resident < MIB
    assert used_on_card() == idle
