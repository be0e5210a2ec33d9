"""Every family, RoPE scaling and weight type, as cases that any device must pass."""

from dataclasses import dataclass, field

import numpy as np

from support import oracle
from support.models import TinyModel
from support.server import Server

LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024}
LINEAR = {"rope_type": "linear", "factor": 2.0}
WHOLE_K_BLOCKS = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4}
BOTH = ("safetensors", "gguf")


@dataclass
class Case:
    settings: dict = field(default_factory=dict)
    types: tuple = ("F32",)
    formats: tuple = BOTH


CASES = {
    "llama2": Case({"num_key_value_heads": 6}, ("F16",)),
    "llama2-linear": Case({"rope_scaling": LINEAR}),
    "llama-biases": Case({"attention_bias": True, "mlp_bias": True}),
    "llama3": Case({"rope_scaling": LLAMA3, "tie_word_embeddings": True}, ("BF16",)),
    "mistral": Case({"model_type": "mistral", "head_dim": 32, "sliding_window": None}),
    # GGUF does not record these two families' windows.
    "mistral-window": Case({"model_type": "mistral", "sliding_window": 21}, formats=BOTH[:1]),
    "qwen2-window": Case(
        {
            "model_type": "qwen2",
            "use_sliding_window": True,
            "sliding_window": 37,
            "max_window_layers": 1,
        },
        formats=BOTH[:1],
    ),
    "qwen2": Case({"model_type": "qwen2", "num_key_value_heads": 1}, ("BF16",)),
    "qwen2-yarn": Case({"model_type": "qwen2", "head_dim": 64, "rope_scaling": YARN}, ("F16",)),
    "qwen3": Case({"model_type": "qwen3", "head_dim": 128, "tie_word_embeddings": True}),
    "q8_0": Case({"tie_word_embeddings": True}, ("Q8_0",), BOTH[1:]),
    "q4_0": Case({"model_type": "qwen2"}, ("Q4_0",), BOTH[1:]),
    "q4_k": Case(WHOLE_K_BLOCKS, ("Q4_K",), BOTH[1:]),
    "q6_k": Case(WHOLE_K_BLOCKS | {"tie_word_embeddings": True}, ("Q6_K",), BOTH[1:]),
    "mixed": Case(WHOLE_K_BLOCKS, ("Q4_K", "Q6_K", "F16", "Q8_0", "Q4_0"), BOTH[1:]),
}
CASE_IDS = [f"{name}.{form}" for name, case in CASES.items() for form in case.formats]
DTYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}


def random_prompts(vocabulary, lengths=(1, 15, 50, 131)):
    """They cross pages, prefill chunks and every window above."""
    rng = np.random.default_rng(1)
    return [rng.integers(3, vocabulary, length).tolist() for length in lengths]


def check_case(case_id, folder, device):
    name, form = case_id.split(".")
    case = CASES[name]
    model = TinyModel.make(case.types, **case.settings)
    path = model.write_folder(
        folder / "model", DTYPES[case.types[0]] if form == "safetensors" else "float32"
    )
    reference = oracle.load_reference(path)
    if form == "gguf":
        path = model.write_gguf(folder / "model.gguf")
    limits = ("--context", 256, "--max-requests", 4, "--batch-tokens", 40)
    with Server(path, *limits, device=device) as server:
        prompts = random_prompts(model.config["vocab_size"])
        oracle.assert_matches(server, reference, prompts, oracle.rounding_for(case.types, device))
