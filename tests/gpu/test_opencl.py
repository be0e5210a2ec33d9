"""The OpenCL back end on NVIDIA's driver."""

import re

import pytest

from support import (
    built_cases,
    embedding_checks,
    families,
    mixture_cases,
    opencl,
    oracle,
    quantized,
    sampling,
    snapshots,
    windows,
)
from support.cards import used_on_card
from support.models import TinyModel
from support.process import MIB, status_bytes
from support.server import Server, plimsoll
from support.soaking import soak
from support.workload import FLAGS, TOOL_FLAGS, run_workload


@pytest.fixture(scope="module", autouse=True)
def nvidias_driver(tmp_path_factory):
    """A container often has the driver without the file that tells the loader of it."""
    vendors = tmp_path_factory.mktemp("vendors")
    (vendors / "nvidia.icd").write_text("libnvidia-opencl.so.1\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OCL_ICD_VENDORS", str(vendors))
        assert re.search(r"^opencl:0 +NVIDIA", plimsoll("devices").stdout, re.MULTILINE)
        yield


@pytest.mark.parametrize("case", families.CASE_IDS)
def test_family(case, tmp_path):
    families.check_case(case, tmp_path, "opencl")


@pytest.mark.parametrize("case", built_cases.CASE_IDS)
def test_built_family(case, tmp_path):
    built_cases.check_case(case, tmp_path, "opencl")


@pytest.mark.parametrize("case", mixture_cases.CASE_IDS)
def test_mixture(case, tmp_path):
    mixture_cases.check_case(case, tmp_path, "opencl")


@pytest.mark.parametrize("name", quantized.RECIPES)
def test_quantising_while_loading(name, tmp_path):
    quantized.check_recipe(name, "folder", tmp_path, "opencl")


@pytest.mark.parametrize("kv_type", ["f16", "int8"])
def test_against_the_portable_kernels(kv_type, tmp_path):
    opencl.check_against_the_portable_kernels(tmp_path, kv_type)


def test_rows_of_many_runs(tmp_path):
    types = ("F16", "Q4_K", "Q6_K", "Q8_0")
    sizes = {"hidden_size": 2304, "intermediate_size": 4608, "vocab_size": 9001}
    model = TinyModel.make(types, num_hidden_layers=1, num_attention_heads=18, **sizes)
    reference = oracle.load_reference(model.write_folder(tmp_path))
    path = model.write_gguf(tmp_path / "m.gguf")
    with Server(path, "--kv-tokens", 8192, device="opencl") as server:
        prompts = families.random_prompts(sizes["vocab_size"], [300, 20, 9])
        oracle.assert_matches(server, reference, prompts, oracle.rounding_for(types, "opencl"))


def test_sampling(tiny_model):
    reference = oracle.load_reference(tiny_model)
    limits = ("--context", 256, "--kv-tokens", 8192)
    with Server(tiny_model, *limits) as cpu, Server(tiny_model, *limits, device="opencl") as server:
        opencl.check_seeded_draws(server, cpu)
        opencl.check_top_logprobs(server, cpu)
        opencl.check_masks(server)
        for settings in sampling.PENALTIES:
            sampling.check_penalties(server, reference, settings)


def test_windows(tmp_path):
    windows.check_answers("qwen2-window", tmp_path, "opencl")


def test_deterministic_results(tmp_path):
    windows.check_reuse("qwen2-window", tmp_path, "opencl", "--deterministic")


def test_snapshots(tmp_path):
    model = windows.write_model("qwen2-window", tmp_path / "model")
    snapshots.check_exact_continuation(model, tmp_path, "opencl")


def test_a_reranker(tmp_path):
    embedding_checks.check_reranker("bert", tmp_path, "opencl")


def test_the_allowances_are_measured(tiny_model):
    with Server(tiny_model, *FLAGS, device="opencl") as server:
        host, card = server.get("/memory")["devices"]
    for name, device in [("host", host), ("card", card)]:
        runtime = device["measured_bytes"] - device["owned_bytes"]
        print(f"{name} runtime {runtime // MIB} MiB")
        assert 0 < runtime <= device["runtime_bytes"]


def test_the_plan_holds_with_a_cache_of_several_buffers(tmp_path):
    sizes = {"num_hidden_layers": 8, "head_dim": 128, "num_key_value_heads": 4}  # 16 KiB a token
    model = TinyModel.make(num_attention_heads=4, **sizes).write_folder(tmp_path)
    reference = oracle.load_reference(model)
    idle = used_on_card()
    with Server(model, *FLAGS[:2], "--kv-tokens", 2**21, device="opencl") as server:
        card = server.get("/memory")["devices"][1]
        assert (
            30 * 1024 * MIB < card["owned_bytes"] <= used_on_card() - idle <= card["planned_bytes"]
        )
        prompts = families.random_prompts(275)
        rounding = oracle.rounding_for(["F32"], "opencl")
        oracle.assert_matches(server, reference, prompts, rounding)
    assert used_on_card() == idle


def test_the_seal_holds_under_overload(tiny_model):
    with Server(tiny_model, *FLAGS, *TOOL_FLAGS, device="opencl") as server:
        used, resident = used_on_card(), status_bytes(server, "VmRSS")
        planned = run_workload(server)["host_bytes"]
        print(f"host growth {(status_bytes(server, 'VmRSS') - resident) // 1024} KiB")
        assert used_on_card() == used
        assert status_bytes(server, "VmHWM") <= planned


def test_the_soak_passes(tiny_model):
    report = soak(tiny_model, *FLAGS, *TOOL_FLAGS, "--device", "opencl", "--requests", 1500)
    assert report["failures"] == {}
