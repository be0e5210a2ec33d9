"""Right answers: log-probabilities against those of transformers."""

import pytest
from transformers import AutoTokenizer

from support import families, oracle
from support.models import TinyModel
from support.server import Server

TEXTS = [
    "The load line on a ship's hull shows how deep she may safely sit in the water.",
    "def fib(n):\n    if n < 2:\n        return n\n    return fib(n - 1) + fib(n - 2)",
    "Où est la bibliothèque ? 図書館はどこですか。 Где библиотека? 📚",
    "17 + 26 = 43, 120 / 8 = 15, 2 ** 10 = 1024, 0.1 + 0.2 = 0.30000000000000004",
    " ".join(f"Crate {i} holds {i * 7 % 23} lemons." for i in range(30)),
]
CONVERSATION = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.mark.parametrize("case", families.CASE_IDS)
def test_family(case, tmp_path):
    families.check_case(case, tmp_path, "cpu")


@pytest.mark.parametrize("case", ["qwen3.safetensors", "mistral-window.safetensors", "mixed.gguf"])
def test_portable_kernels(case, tmp_path):
    families.check_case(case, tmp_path, "cpu:portable")


def test_the_comparison_notices_a_slightly_wrong_model(tiny_model, tmp_path):
    wrong = TinyModel.make(rope_theta=10100.0).write_folder(tmp_path)
    prompts = families.random_prompts(200)
    rounding = oracle.rounding_for(["F32"], "cpu")
    with Server(wrong) as server, pytest.raises(AssertionError, match="RMS"):
        oracle.assert_matches(server, oracle.load_reference(tiny_model), prompts, rounding)


def test_real_model(real_model):
    tokenizer = AutoTokenizer.from_pretrained(real_model)
    reference = oracle.load_reference(real_model)
    chat = tokenizer.apply_chat_template(
        CONVERSATION, add_generation_prompt=True, return_tensors="pt"
    )
    prompt = chat["input_ids"][0].tolist()
    output = reference.generate(**chat, do_sample=False, max_new_tokens=30)[0, len(prompt) :]

    with Server(real_model, "--context", 1024) as server:
        prompts = [prompt, *tokenizer(TEXTS)["input_ids"]]
        oracle.assert_matches(server, reference, prompts, oracle.rounding_for(["BF16"], "cpu"), 8)
        reply = server.post("/v1/chat/completions", messages=CONVERSATION, temperature=0)
    assert reply["choices"][0]["message"]["content"] == tokenizer.decode(output[:-1])
    assert reply["choices"][0]["finish_reason"] == "stop"
    assert reply["usage"]["prompt_tokens"] == len(prompt)
