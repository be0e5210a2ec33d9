"""Cut a Llama folder down to its first layers and tokens: cut_model.py SOURCE TARGET.

The result keeps real weights, outliers and all, and is small enough to copy to a machine that has a
GPU and no network.
"""

import json
import sys
from pathlib import Path

from safetensors.torch import load_file, save_file

LAYERS = 4
VOCABULARY = 4096


def cut_tokenizer(tokenizer):
    model = tokenizer["model"]
    kept = model["vocab"] = {text: i for text, i in model["vocab"].items() if i < VOCABULARY}
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
    model["merges"] = [[a, b] for a, b in pairs if a in kept and b in kept and a + b in kept]
    return tokenizer


def cut_model(source, target):
    def rewrite(name, edit):
        (target / name).write_text(json.dumps(edit(json.loads((source / name).read_text()))))

    target.mkdir(parents=True, exist_ok=True)
    rewrite("config.json", lambda c: c | {"num_hidden_layers": LAYERS, "vocab_size": VOCABULARY})
    rewrite("tokenizer.json", cut_tokenizer)
    rewrite("tokenizer_config.json", dict)
    tensors = {
        name: tensor[:VOCABULARY].clone() if "embed" in name or "lm_head" in name else tensor
        for name, tensor in load_file(source / "model.safetensors").items()
        if ".layers." not in name or int(name.split(".")[2]) < LAYERS
    }
    save_file(tensors, target / "model.safetensors")
    return target


if __name__ == "__main__":
    cut_model(Path(sys.argv[1]), Path(sys.argv[2]))
