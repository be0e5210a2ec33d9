#!/usr/bin/env python3
"""Measure `plimsoll serve` on a GPU, over HTTP, with random weights in Llama-3.1-8B's shape.

bench/gpu.py FOLDER [--types F16 Q8_0 Q4_K_M] [--measures decode prefill ...] [-- SERVE FLAGS]

The three models take 30 GB in FOLDER, and are written on first use.
"""

import argparse
import asyncio
import json
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

PROGRAM = Path(__file__).resolve().parents[1] / "build" / "plimsoll"
WIDTH, HIDDEN, HEADS, KV_HEADS, VOCABULARY = 4096, 14336, 32, 8, 128256
KV_WIDTH = WIDTH // HEADS * KV_HEADS
MATRICES = {
    "attn_q": (WIDTH, WIDTH),
    "attn_k": (KV_WIDTH, WIDTH),
    "attn_v": (KV_WIDTH, WIDTH),
    "attn_output": (WIDTH, WIDTH),
    "ffn_gate": (HIDDEN, WIDTH),
    "ffn_up": (HIDDEN, WIDTH),
    "ffn_down": (WIDTH, HIDDEN),
}
SPREAD = 0.02
# Where a block keeps its F16 scales, and the size of each that gives random codes a spread of 1.
SCALES: dict[Type, dict[int, float]] = {
    Type.Q8_0: {0: 1 / 74},
    Type.Q4_K: {0: 1 / 260, 2: 7.5 / 260},
    Type.Q6_K: {208: 1 / 1370},
}

# ---- Models ----


def random_blocks(kind: Type) -> NDArray[np.uint8]:
    """A few million values, which matrices repeat. Zeros would draw less power and run faster."""
    rng = np.random.default_rng(0)
    if kind == Type.F16:
        return rng.normal(0, SPREAD, 4_000_037).astype(np.float16).view(np.uint8)
    blocks = rng.integers(0, 256, (100_003, gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
    for offset, scale in SCALES[kind].items():
        blocks[:, offset : offset + 2] = np.array([SPREAD * scale], np.float16).view(np.uint8)
    return blocks.ravel()


def list_tensors(mix: str, layers: int) -> Iterator[tuple[str, tuple[int, ...], Type]]:
    """Q4_K_M has Q6_K for the head, and for the values and `down` of half the layers."""
    usual, finer = (Type.Q4_K, Type.Q6_K) if mix == "Q4_K_M" else (Type[mix], Type[mix])
    yield "token_embd", (VOCABULARY, WIDTH), usual
    for layer in range(layers):
        yield f"blk.{layer}.attn_norm", (WIDTH,), Type.F32
        yield f"blk.{layer}.ffn_norm", (WIDTH,), Type.F32
        for name, shape in MATRICES.items():
            is_finer = layer % 2 == 0 and name in ("attn_v", "ffn_down")
            yield f"blk.{layer}.{name}", shape, finer if is_finer else usual
    yield "output_norm", (WIDTH,), Type.F32
    yield "output", (VOCABULARY, WIDTH), finer


def describe_model(writer: gguf.GGUFWriter, layers: int) -> None:
    writer.add_block_count(layers)
    writer.add_context_length(32768)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(500000.0)
    kinds = gguf.TokenType
    tokens = [("<unk>", kinds.UNKNOWN), ("<s>", kinds.CONTROL), ("</s>", kinds.CONTROL)]
    tokens += [(f"<0x{byte:02X}>", kinds.BYTE) for byte in range(256)]
    tokens += [(f"\u2581{number}", kinds.NORMAL) for number in range(len(tokens), VOCABULARY)]
    writer.add_tokenizer_model("llama")
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    writer.add_token_scores([0.0] * VOCABULARY)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)


def ensure_model(folder: Path, mix: str, layers: int) -> Path:
    path = folder / f"random-{layers}-layers-{mix}.gguf"
    if path.exists():
        return path
    writer = gguf.GGUFWriter(path.with_suffix(".part"), "llama")
    describe_model(writer, layers)
    contents: dict[tuple[tuple[int, ...], Type], NDArray[np.generic]] = {}
    for name, shape, kind in list_tensors(mix, layers):
        if (shape, kind) not in contents:
            contents[shape, kind] = (
                np.ones(shape, np.float32)
                if kind == Type.F32
                else np.resize(random_blocks(kind), gguf.quant_shape_to_byte_shape(shape, kind))
            )
        writer.add_tensor(f"{name}.weight", contents[shape, kind], raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path.with_suffix(".part").rename(path)


# ---- Requests ----


async def complete(port: int, prompt_tokens: int, tokens: int, **sampling: float) -> list[float]:
    """The times at which a fresh random prompt was sent, and at which each token came."""
    prompt = random.choices(range(1000, VOCABULARY), k=prompt_tokens)
    fields = {"prompt": prompt, "max_tokens": tokens, "ignore_eos": True, "stream": True}
    body = json.dumps(fields | {"temperature": 0} | sampling)
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    times = [time.perf_counter()]
    writer.write(
        f"POST /v1/completions HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nConnection: close\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    )
    async for line in reader:
        if line.startswith(b"data: {"):
            times.append(time.perf_counter())
            last_event = line
    writer.close()
    if len(times) == 1 or b'"length"' not in last_event:
        raise RuntimeError("a request did not run to its length")
    return times


async def decode_rate(port: int, depth: int, **sampling: float) -> float:
    runs = [await complete(port, depth, 129, **sampling) for _ in range(3)]
    return statistics.median(128 / (times[-1] - times[1]) for times in runs)


async def batch_rate(port: int, size: int) -> float:
    runs = await asyncio.gather(*(complete(port, 1, 65) for _ in range(size)))
    return sum(64 / (times[-1] - times[1]) for times in runs)


async def measure(name: str, port: int) -> dict[str, float]:
    if name == "decode":
        return {"decode": await decode_rate(port, 1)}
    if name == "sampled":
        return {"sampled": await decode_rate(port, 1, temperature=0.8, top_k=40, top_p=0.95)}
    if name == "deep":
        return {"decode at 16384": await decode_rate(port, 16384)}
    if name == "batches":
        return {f"batch {size}": await batch_rate(port, size) for size in (2, 4, 8, 16, 32, 64)}
    if name == "prefill":
        runs = [await complete(port, 2048, 1) for _ in range(7)]
        return {"prefill": statistics.median(2048 / (times[1] - times[0]) for times in runs)}

    async def client() -> list[list[float]]:
        return [await complete(port, 512, 128) for _ in range(3)]

    start = time.perf_counter()
    clients = await asyncio.gather(*(client() for _ in range(64)))
    seconds = time.perf_counter() - start
    gaps = [b - a for runs in clients for times in runs for a, b in pairwise(times[1:])]
    return {
        "64 clients": 64 * 3 * 128 / seconds,
        "median gap ms": 1000 * statistics.median(gaps),
        "p99 gap ms": 1000 * statistics.quantiles(gaps, n=100)[-1],
    }


@contextmanager
def serving(model: Path, flags: list[str]) -> Iterator[int]:
    command = [str(PROGRAM), "serve", str(model), "--device", "cuda", "--port", "0", *flags]
    log = model.with_suffix(".log")
    with log.open("w") as sink, subprocess.Popen(command, stderr=sink) as server:
        try:
            while "\nready: " not in "\n" + (text := log.read_text()):
                if server.poll() is not None:
                    raise RuntimeError(log.read_text())
                time.sleep(0.005)
            yield int(text.partition("ready: ")[2].split()[0].rpartition(":")[2])
        finally:
            server.terminate()


def main() -> None:
    measures = ["decode", "sampled", "deep", "batches", "prefill", "clients"]
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--types", nargs="+", default=["F16", "Q8_0", "Q4_K_M"])
    parser.add_argument("--measures", nargs="*", choices=measures, default=measures)
    parser.add_argument("--layers", type=int, default=32)
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options = parser.parse_args(sys.argv[1:split])

    options.folder.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(len(options.types)) as pool:
        models = [
            pool.submit(ensure_model, options.folder, t, options.layers) for t in options.types
        ]
    for mix, model in zip(options.types, models, strict=True):
        start = time.perf_counter()
        with serving(model.result(), sys.argv[split + 1 :]) as port:
            figures = {"ready s": time.perf_counter() - start}
            for name in options.measures:
                figures |= asyncio.run(measure(name, port))
        print(mix, json.dumps({k: round(v, 2) for k, v in figures.items()}), flush=True)


if __name__ == "__main__":
    main()
