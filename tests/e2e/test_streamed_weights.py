"""A card multiplies the weights that were left on the CPU. Here it is a pretended one."""

import pytest

from support import families, mixture_cases, streamed_cases
from support.cards import install_cards
from support.mixtures import Mixture
from support.models import TinyModel
from support.process import MIB, mappings, status_bytes
from support.seal import NO_CALLS, CallCounter
from support.server import Server, plimsoll
from support.several import plan_of
from support.workload import FLAGS, run_workload

LIMITS = ("--context", 256, "--max-requests", 2, "--batch-tokens", 40, "--threads", 2)
OFFLOAD = (*LIMITS, "-ngl", 1)


@pytest.fixture(autouse=True)
def card(tmp_path_factory, monkeypatch):
    install_cards(tmp_path_factory.mktemp("cards"), monkeypatch, 1024 * MIB)


@pytest.mark.parametrize("case", streamed_cases.DENSE)
def test_against_transformers(case, tmp_path):
    families.check_case(case, tmp_path, "cuda", *streamed_cases.FLAGS)


@pytest.mark.parametrize("case", streamed_cases.MIXTURES)
def test_experts_against_transformers(case, tmp_path):
    mixture_cases.check_case(case, tmp_path, "cuda", *streamed_cases.FLAGS, "-ncmoe", 99)


def test_only_long_steps_stream(tiny_model):
    streamed_cases.check_only_long_steps(tiny_model, *OFFLOAD)


def test_experts_stream_from_layers_that_are_on_the_card(tmp_path):
    model = mixture_cases.write(Mixture.make(**mixture_cases.MIXTRAL), "fused", tmp_path)
    streamed_cases.check_only_long_steps(model, *LIMITS, "-ncmoe", 99)


def test_inputs_beyond_f16(tmp_path):
    """The gated values reach millions, and the matrix that narrows them undoes that."""
    model = TinyModel.make()
    for name, factor in {"up_proj": 2.0**24, "down_proj": 2.0**-24}.items():
        model.weights[f"model.layers.0.mlp.{name}.weight"] *= factor
    streamed_cases.check_only_long_steps(model.write_folder(tmp_path), *OFFLOAD)


def streams(model, *flags, device="cuda"):
    regions = plan_of(model, *LIMITS, *flags, device=device)["regions"]
    return any(region["name"].startswith("streaming.") for region in regions)


def test_the_plan_has_room_only_where_it_can_happen(tiny_model):
    wanted = ("--stream-weights", "auto")
    assert streams(tiny_model, "-ngl", 1)
    assert streams(tiny_model, *wanted, "-ngl", 1)
    assert streams(tiny_model, *wanted, device="cpu,cuda")
    assert not streams(tiny_model, "--stream-weights", "off", "-ngl", 1)
    assert not streams(tiny_model, *wanted)
    assert not streams(tiny_model, *wanted, "-ngl", 1, "--deterministic")
    assert not streams(tiny_model, *wanted, device="cpu:portable,cuda")
    result = plimsoll("plan", tiny_model, "--stream-weights", "0")
    assert result.returncode != 0 and "auto, off or a number of tokens" in result.stderr


@pytest.mark.parametrize("tokens", ["auto", 8])
def test_the_seal_holds(tiny_model, tokens, tmp_path):
    counter = CallCounter(tmp_path)
    flags = (*FLAGS, "--threads", 2, "-ngl", 1, "--stream-weights", tokens)
    with Server(tiny_model, *flags, device="cuda", env=counter.env) as server:
        mapped = mappings(server)
        planned = run_workload(server, 4)["host_bytes"]
        assert counter.read()[1] == NO_CALLS
        assert mappings(server) == mapped
        assert status_bytes(server, "VmHWM") <= planned


def test_a_card_that_fails_gives_an_error_and_no_answer(tiny_model, tmp_path):
    fault = tmp_path / "fault"
    flags = (tiny_model, *OFFLOAD, "--stream-weights", 8)
    settings = {"device": "cuda", "env": {"PRETEND_STREAMING_FAULT": str(fault)}}
    with Server(*flags, **settings) as server:
        fault.touch()
        status, reply = server.request("POST", "/v1/completions", {"prompt": [5] * 20})
        assert status == 503 and "fell off the bus" in reply["error"]["message"]
    with pytest.raises(RuntimeError, match="fell off the bus"):
        Server(*flags, **settings)
