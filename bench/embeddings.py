#!/usr/bin/env python3
"""Compare Plimsoll's embedding speed with sentence-transformers', on texts of mixed length.

The two take turns on the same weights, texts and number of threads, and the ratio is the median
over the pairs. Both start from strings. Plimsoll is timed over HTTP, and the peer in this process.
Where sentence-transformers is not installed, the peer is its loop written on transformers: batches
of texts sorted by length, padded, averaged and normalised.
"""

import argparse
import base64
import importlib
import importlib.util
import json
import random
import statistics
import string
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from programs import PLIMSOLL, Server, serving_ours

Vectors = NDArray[np.float32]
Encoder = Callable[[list[str]], Vectors]

transformers: Any = importlib.import_module("transformers")

# Layers, width and heads of published BERT models.
SHAPES = {"minilm": (6, 384, 12), "base": (12, 768, 12), "large": (24, 1024, 16)}
WORDS_MAX = 250  # which, as tokens, every model here takes whole
INPUTS_PER_REQUEST = 512


def write_random_model(shape: str, folder: Path) -> None:
    layers, width, heads = SHAPES[shape]
    rng = random.Random(0)
    words = {
        "".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 8))) for _ in range(32000)
    }
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(words)]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    transformers.BertTokenizer(vocabulary, model_max_length=512).save_pretrained(folder)
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        num_hidden_layers=layers,
        hidden_size=width,
        intermediate_size=4 * width,
        num_attention_heads=heads,
    )
    transformers.BertModel(config).save_pretrained(folder)


def make_texts(folder: Path, count: int) -> list[str]:
    """Log-normal lengths, from queries to passages, of words that are one token each."""
    vocabulary = transformers.AutoTokenizer.from_pretrained(folder).get_vocab()
    words = sorted(word for word in vocabulary if word.isascii() and word.isalpha())
    rng = random.Random(0)
    lengths = [min(1 + int(rng.lognormvariate(3.7, 0.9)), WORDS_MAX) for _ in range(count)]
    return [" ".join(rng.choices(words, k=length)) for length in lengths]


def open_sorted_loop(folder: Path, device: str, dtype: torch.dtype, batch: int) -> Encoder:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    network = transformers.AutoModel.from_pretrained(folder, dtype=dtype).to(device).eval()

    def encode(texts: list[str]) -> Vectors:
        order = np.argsort([-len(text) for text in texts])
        parts = []
        for start in range(0, len(texts), batch):
            chosen = [texts[index] for index in order[start : start + batch]]
            inputs = tokenizer(chosen, padding=True, truncation=True, return_tensors="pt")
            with torch.inference_mode():
                rows = network(**inputs.to(device)).last_hidden_state
                sums = (rows * inputs["attention_mask"][..., None]).sum(1).float()
                parts.append(torch.nn.functional.normalize(sums).cpu())
        return np.asarray(torch.cat(parts).numpy()[np.argsort(order)], np.float32)

    return encode


def open_peer(folder: Path, arguments: argparse.Namespace) -> tuple[str, Encoder]:
    dtype = getattr(torch, arguments.peer_type)
    if importlib.util.find_spec("sentence_transformers") is None:
        loop = open_sorted_loop(folder, arguments.device, dtype, arguments.peer_batch)
        return "a sorted transformers loop", loop
    package = importlib.import_module("sentence_transformers")
    model = package.SentenceTransformer(str(folder), device=arguments.device).to(dtype)
    return "sentence-transformers", partial(model.encode, batch_size=arguments.peer_batch)


def request_vectors(server: Server, texts: list[str]) -> list[Vectors]:
    reply = server.ask("/v1/embeddings", input=texts, encoding_format="base64", truncate=True)
    return [np.frombuffer(base64.b64decode(each["embedding"]), "<f4") for each in reply["data"]]


def ask_server(server: Server, texts: list[str]) -> Vectors:
    """Two requests at a time, so that one is read while the other runs."""
    starts = range(0, len(texts), INPUTS_PER_REQUEST)
    chunks = [texts[start : start + INPUTS_PER_REQUEST] for start in starts]
    with ThreadPoolExecutor(2) as clients:
        replies = clients.map(partial(request_vectors, server), chunks)
        return np.array([vector for reply in replies for vector in reply], np.float32)


def compare(ours: Encoder, peer: Encoder, texts: list[str], pairs: int) -> dict[str, float]:
    """Checking that the two agree also warms them up."""
    sample = texts[: len(texts) // 4]
    left, right = ours(sample), peer(sample).astype(np.float32)
    lengths = np.linalg.norm(left, axis=1) * np.linalg.norm(right, axis=1)
    rates: tuple[list[float], list[float]] = ([], [])
    for _ in range(pairs):
        for encode, series in zip((ours, peer), rates, strict=True):
            start = time.perf_counter()
            encode(texts)
            series.append(len(texts) / (time.perf_counter() - start))
    return {
        "least_cosine": float(((left * right).sum(1) / lengths).min()),
        "texts_per_second": statistics.median(rates[0]),
        "peer_texts_per_second": statistics.median(rates[1]),
        "ratio": statistics.median(a / b for a, b in zip(*rates, strict=True)),
    }


def measure(folder: Path, arguments: argparse.Namespace) -> None:
    torch.set_num_threads(arguments.threads)
    texts = make_texts(folder, arguments.texts)
    name, peer = open_peer(folder, arguments)
    flags = ["--device", arguments.device, "--threads", arguments.threads]
    with serving_ours(folder, *flags, program=arguments.program) as server:
        figures = compare(partial(ask_server, server), peer, texts, arguments.pairs)
    mean_words = statistics.mean(len(text.split()) for text in texts)
    print(json.dumps({"peer": name, "mean_words": mean_words, **figures}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    models = parser.add_mutually_exclusive_group(required=True)
    models.add_argument("--model", type=Path, help="a WordPiece encoder's folder or hub name")
    models.add_argument("--random", choices=SHAPES, help="random weights of this shape instead")
    parser.add_argument("--program", type=Path, default=PLIMSOLL)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--texts", type=int, default=2048)
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--peer-batch", type=int, default=32)
    parser.add_argument("--peer-type", default="float32", choices=["float32", "float16"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.random is not None:
            write_random_model(arguments.random, Path(scratch))
        measure(arguments.model or Path(scratch), arguments)


if __name__ == "__main__":
    main()
