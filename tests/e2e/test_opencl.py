"""The OpenCL back end, on PoCL. Each encoding is compiled anew, so the cases here are a few that
between them reach every kernel and every layout. tests/gpu/test_opencl.py has them all."""

import json
import os
import re
import subprocess
import sys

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
from support.models import TinyModel
from support.process import MIB, mappings, status_bytes
from support.server import BUILD, Server, plimsoll
from support.soaking import soak
from support.workload import FLAGS, TOOL_FLAGS, run_workload

# PoCL then has 1 GiB, and its largest buffer is a quarter of that.
SMALL_DEVICE = {"POCL_MEMORY_LIMIT": "1"}


@pytest.mark.parametrize("case", ["llama3.gguf", "gptq-ordered.safetensors"])
def test_family(case, tmp_path):
    families.check_case(case, tmp_path, "opencl")


@pytest.mark.parametrize("case", ["gemma4-e2b.safetensors", "gpt2.safetensors"])
def test_built_family(case, tmp_path):
    built_cases.check_case(case, tmp_path, "opencl")


@pytest.mark.parametrize("case", ["gpt_oss-mxfp4.gguf", "qwen3_5_moe.separated"])
def test_mixture(case, tmp_path):
    mixture_cases.check_case(case, tmp_path, "opencl")


@pytest.mark.parametrize("devices", ["opencl,cpu", "cpu,opencl", "opencl,opencl"])
def test_layers_divided_among_devices(devices, tmp_path):
    families.check_case("qwen2-window.safetensors", tmp_path, devices)


def test_every_plane_and_scaling(tmp_path):
    types = ("Q8_0", "Q4_K", "Q6_K", "Q5_1", "Q2_K", "IQ3_XXS")
    model = TinyModel.make(types, **families.WHOLE_K_BLOCKS)
    reference = oracle.load_reference(model.write_folder(tmp_path))
    with Server(model.write_gguf(tmp_path / "m.gguf"), *FLAGS, device="opencl") as server:
        # Inputs stay in F32 whatever the weights, so only the cache is rounded.
        rounding = oracle.rounding_for(["F16"], "opencl")
        oracle.assert_matches(server, reference, families.random_prompts(275, (2, 40)), rounding)


def test_fp8(tmp_path):
    quantized.check_recipe("fp8", "folder", tmp_path, "opencl")


@pytest.mark.parametrize("kv_type", ["f16", "int8"])
def test_against_the_portable_kernels(kv_type, tmp_path):
    opencl.check_against_the_portable_kernels(tmp_path, kv_type)


def test_sampling(tiny_model):
    reference = oracle.load_reference(tiny_model)
    with Server(tiny_model) as cpu, Server(tiny_model, device="opencl") as server:
        opencl.check_seeded_draws(server, cpu)
        opencl.check_top_logprobs(server, cpu)
        opencl.check_masks(server)
        for settings in sampling.PENALTIES:
            sampling.check_penalties(server, reference, settings)


def test_whole_logits(tiny_model, tmp_path):
    """The divergence between two models is taken over whole rows."""
    (tmp_path / "text").write_text("A ship that is loaded beyond her line may not leave. " * 8)
    other = TinyModel.make(intermediate_size=128).write_folder(tmp_path / "other")
    flags = (tmp_path / "text", "--context", 64, "--reference", other)

    def figures(device):
        result = plimsoll("perplexity", tiny_model, *flags, "--json", "--device", device)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    ours, theirs = figures("opencl"), figures("cpu")
    assert theirs["kl_mean"] > 0.1
    for name in ("perplexity", "kl_mean", "kl_max"):
        assert ours[name] == pytest.approx(theirs[name], rel=2**-7)


def test_pooling(tmp_path):
    embedding_checks.check_reranker("bert", tmp_path, "opencl")


def test_deterministic_results_with_windows(tmp_path):
    windows.check_reuse("qwen2-window", tmp_path, "opencl", "--deterministic")


def test_a_snapshot_has_the_cpus_pages(tmp_path):
    model = windows.write_model("qwen2-window", tmp_path / "model")
    opencl.check_a_snapshot_has_the_cpus_pages(model, tmp_path)


def test_a_snapshot_with_recurrent_state_continues_exactly(tmp_path):
    model = mixture_cases.write_hybrid(tmp_path / "model")
    snapshots.check_exact_continuation(model, tmp_path, "opencl", "--deterministic")


# ---- Memory ----


def test_the_plan_holds_and_nothing_is_compiled_after_ready(tiny_model):
    with Server(tiny_model, *FLAGS, *TOOL_FLAGS, device="opencl") as server:

        def kernels():
            return {line.split()[-1] for line in mappings(server).splitlines() if ".so" in line}

        loaded, resident = kernels(), status_bytes(server, "VmRSS")
        memory = run_workload(server, 6)
        assert [device["name"] for device in memory["devices"]] == ["opencl:0"]
        assert any("multiply_tile" in name for name in loaded) and kernels() == loaded
        assert memory["devices"][0]["owned_bytes"] < resident
        assert status_bytes(server, "VmHWM") <= memory["host_bytes"]
        assert status_bytes(server, "VmRSS") - resident < 4 * MIB


@pytest.mark.parametrize("device", ["opencl", "cpu,opencl"])
def test_the_soak_passes_and_forgives_the_batchs_rounding(tiny_model, device):
    load = ("--requests", 500, "--clients", 3)  # so few that the repeats are not turned away
    report = soak(tiny_model, *FLAGS, *TOOL_FLAGS, "--device", device, *load)
    assert report["failures"] == {} and report["comparison"] == "tolerant"


def test_a_cache_larger_than_a_buffer(tiny_model):
    flags = (*FLAGS[:2], "--kv-tokens", 1_200_000)
    with Server(tiny_model, *flags, device="opencl", env=SMALL_DEVICE) as server:
        sizes = {region["name"]: region["bytes"] for region in server.get("/memory")["regions"]}
        assert sizes["cache.kv"] > 256 * MIB
        reference, rounding = oracle.load_reference(tiny_model), oracle.rounding_for(["F32"], "")
        oracle.assert_matches(server, reference, families.random_prompts(275, [40]), rounding)


def test_weights_larger_than_a_buffer():
    shape = ("--synthetic=smollm-135m", "--weights", "F32", *FLAGS)
    portable = Server(*shape, device="cpu:portable")
    with portable, Server(*shape, device="opencl", env=SMALL_DEVICE) as server:
        sizes = {region["name"]: region["bytes"] for region in server.get("/memory")["regions"]}
        assert sizes["model.weights"] > 2 * 256 * MIB
        opencl.assert_same_scores(portable, server, [[5, 6, 7]], 2**-7)


def test_closing_gives_the_memory_back(site_packages, tiny_model):
    script = """
import sys, plimsoll
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096
for _ in range(3):
    with plimsoll.Model(sys.argv[1], device="opencl", context=256, kv_tokens=600_000) as model:
        list(model.generate([5], max_tokens=2))
        print(resident(), end=" ")
    print(resident())
"""
    environment = os.environ | {"PYTHONPATH": str(site_packages)}
    output = subprocess.check_output([sys.executable, "-c", script, tiny_model], env=environment)
    rounds = [tuple(map(int, line.split())) for line in output.splitlines()]
    assert all(opened - closed > 140 * MIB for opened, closed in rounds)
    assert rounds[2][1] - rounds[1][1] < 8 * MIB


def test_the_driver_stays_in_the_plan_when_its_model_is_unloaded(tiny_model):
    with Server(tiny_model, *FLAGS, "--idle-unload", 600, device="opencl") as server:
        name = server.get("/v1/models")["data"][0]["id"]
        server.post("/models/load", model=name)
        server.post("/models/unload", model=name)
        memory = server.get("/memory")
        assert status_bytes(server, "VmRSS") <= memory["host_bytes"]
        assert memory["uses_driver"] and len(memory["devices"]) == 1


# ---- Finding a device ----


@pytest.mark.parametrize(
    ("arguments", "environment", "reason"),
    [
        (("--device", "opencl:99"), {}, "there is no opencl:99"),
        (("--device", "opencl:first"), {}, "a device's number"),
        (("--device", "opencl"), {"OCL_ICD_VENDORS": "/nonexistent"}, "show 0 devices"),
        (("--device", "opencl", "--weights", "F16"), SMALL_DEVICE, "the largest buffer on"),
    ],
)
def test_a_refusal_gives_its_reason(arguments, environment, reason):
    result = plimsoll("plan", "--synthetic", "llama-8b", *arguments, env=os.environ | environment)
    assert result.returncode == 1
    assert reason in result.stderr


def test_a_layers_cache_must_fit_in_a_buffer(tiny_model):
    flags = ("--device", "opencl", "--kv-tokens", 2_200_000)
    result = plimsoll("plan", tiny_model, *flags, env=os.environ | SMALL_DEVICE)
    assert result.returncode == 1
    assert "than the device allows. These settings fit: --context" in result.stderr


def test_a_driver_that_refuses_the_work_groups_is_named(tiny_model):
    layer = {"OPENCL_LAYERS": str(BUILD / "tests/libsmall_groups.so")}
    flags = ("--prompt", "Hi", "--device", "opencl")
    result = plimsoll("run", tiny_model, *flags, env=os.environ | layer)
    assert result.returncode == 1
    assert "cannot run the kernels in work-groups of 64 items" in result.stderr


def test_auto_leaves_opencl_alone(tiny_model):
    plan = json.loads(plimsoll("plan", tiny_model, "--json").stdout)
    assert not [device for device in plan["devices"] if "opencl" in device["name"]]


def test_devices_lists_what_is_present():
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    lines = plimsoll("devices", env=hidden).stdout.splitlines()
    assert [line.split()[0] for line in lines[:3]] == ["cpu", "cuda", "opencl:0"]
    assert " none: " in lines[1]
    assert re.search(r"through OpenCL; [\d.]+ of [\d.]+ GiB free on the host$", lines[-1])

    without = plimsoll("devices", env=hidden | {"OCL_ICD_VENDORS": "/nonexistent"})
    assert re.fullmatch(r"opencl +none: .*show 0 devices", without.stdout.splitlines()[-1])
