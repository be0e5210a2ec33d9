"""Right answers on a GPU: log-probabilities and draws against those of transformers."""

import pytest
from transformers import AutoTokenizer

from support import families, oracle, sampling
from support.server import Server

TEXTS = [
    "A ship that is loaded beyond her line may not leave the harbour.",
    "for (int i = 0; i < count; i++) {\n    total += values[i];\n}",
    "Wo ist der Hafen? 港はどこですか。 🚢",
    " ".join(f"Barrel {i} holds {i * 11 % 37} herrings." for i in range(45)),
]


@pytest.mark.parametrize("case", families.CASE_IDS)
def test_family(case, tmp_path):
    families.check_case(case, tmp_path, "cuda")


def test_real_weights(cut_model):
    reference = oracle.load_reference(cut_model)
    prompts = AutoTokenizer.from_pretrained(cut_model)(TEXTS)["input_ids"]
    rounding = oracle.rounding_for(["F16"], "cuda")
    with Server(cut_model, "--context", 2048, "--kv-tokens", 8192, device="cuda") as server:
        oracle.assert_matches(server, reference, prompts, rounding)
        oracle.assert_matches(server, reference, prompts[-1:], rounding)


@pytest.fixture(scope="module")
def pair(tiny_model):
    limits = ("--context", 256, "--kv-tokens", 8192, "--batch-tokens", 256)
    with Server(tiny_model, *limits, device="cuda") as server:
        yield server, oracle.load_reference(tiny_model)


@pytest.mark.parametrize("settings", sampling.FILTERS, ids=str)
def test_draws_follow_the_filtered_distribution(pair, settings):
    sampling.check_distribution(*pair, settings)


@pytest.mark.parametrize("settings", sampling.PENALTIES, ids=str)
def test_penalties(pair, settings):
    sampling.check_penalties(*pair, settings)
