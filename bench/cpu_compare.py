#!/usr/bin/env python3
"""Compare Plimsoll's speed on a CPU with a peer's llama-bench, on the same GGUF files.

The two take turns, so that both meet the same noise, and each ratio is the median over the pairs.
Plimsoll is timed from outside, over HTTP, so its figures include sampling and streaming.
"""

import argparse
import http.client
import json
import random
import shlex
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

WARM_UP_TOKENS = 16


@dataclass(frozen=True)
class Measure:
    """Either reads a prompt, or generates tokens after one."""

    name: str
    prompt_tokens: int
    output_tokens: int = 0


def time_tokens(port: int, prompt: list[int], count: int) -> list[float]:
    """The seconds from sending the request until each token."""
    fields = {"prompt": prompt, "max_tokens": count, "ignore_eos": True, "temperature": 0}
    # With log-probabilities every token has an event, even one that completes no character.
    body = json.dumps(fields | {"stream": True, "logprobs": 0})
    connection = http.client.HTTPConnection("127.0.0.1", port)
    start = time.perf_counter()
    connection.request("POST", "/v1/completions", body, {"Content-Type": "application/json"})
    times: list[float] = []
    for line in connection.getresponse():
        if line.startswith(b"data: {"):
            scores = json.loads(line.removeprefix(b"data: "))["choices"][0].get("logprobs")
            times += [time.perf_counter() - start] * len(scores["tokens"] if scores else [])
    connection.close()
    if len(times) != count:
        raise RuntimeError(f"asked for {count} tokens, and got {len(times)}")
    return times


def our_rate(port: int, measure: Measure) -> float:
    # A timed prompt must be new to the prefix cache. One that only sets the depth need not be.
    source = random.Random(0 if measure.output_tokens else None)
    prompt = source.choices(range(300, 1000), k=max(measure.prompt_tokens, 1))
    times = time_tokens(port, prompt, measure.output_tokens + 1)
    if measure.output_tokens:
        return measure.output_tokens / (times[-1] - times[0])
    return measure.prompt_tokens / times[0]


def peer_rate(command: list[str], measure: Measure) -> float:
    """A short test comes first, in place of llama-bench's warm-up, which repeats a whole prompt."""
    if measure.output_tokens:
        counts = f"2,{measure.output_tokens}"
        tests = ["-p", "0", "-n", counts, "-d", str(measure.prompt_tokens)]
    else:
        tests = ["-p", f"{WARM_UP_TOKENS},{measure.prompt_tokens}", "-n", "0"]
    command = [*command, *tests, "--no-warmup", "-r", "1", "-o", "json"]
    report = subprocess.run(command, capture_output=True, text=True, check=True)
    return float(json.loads(report.stdout)[-1]["avg_ts"])


def await_port(server: "subprocess.Popen[str]") -> int:
    assert server.stderr is not None
    log = ""
    for line in server.stderr:
        if line.startswith("ready: "):
            return int(line.rpartition(":")[2])
        log += line
    raise RuntimeError(f"the server did not start:\n{log}")


def compare(options: argparse.Namespace, model: Path, measures: list[Measure]) -> None:
    peer = [options.peer, "-m", str(model), "-t", options.threads, *shlex.split(options.peer_flags)]
    context = max(each.prompt_tokens + each.output_tokens for each in measures) + 64
    ours = [options.plimsoll, "serve", str(model), "--device", "cpu", "--port", "0"]
    ours += ["--threads", options.threads, "--context", str(context)]
    with subprocess.Popen(ours, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = await_port(server)
            our_rate(port, Measure("warm-up", WARM_UP_TOKENS))
            for each in measures:
                pairs = [
                    (our_rate(port, each), peer_rate(peer, each)) for _ in range(options.pairs)
                ]
                print_row(model, each, pairs)
        finally:
            server.terminate()


def print_row(model: Path, measure: Measure, pairs: list[tuple[float, float]]) -> None:
    ours, theirs = (statistics.median(rates) for rates in zip(*pairs, strict=True))
    ratios = [first / second for first, second in pairs]
    print(
        f"| {model.stem} | {measure.name} | {ours:.1f} | {theirs:.1f} "
        f"| {statistics.median(ratios):.2f} | {min(ratios):.2f} to {max(ratios):.2f} |",
        flush=True,
    )


def main() -> None:
    kinds = ["prefill", "decode", "deep"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plimsoll", help="our program")
    parser.add_argument("peer", help="the peer's llama-bench, built natively")
    parser.add_argument("models", type=Path, nargs="+", help="GGUF files")
    parser.add_argument("--threads", required=True)
    parser.add_argument("--measures", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--prompt-tokens", type=int, default=512)
    parser.add_argument("--output-tokens", type=int, default=48)
    parser.add_argument("--depth", type=int, default=4096, help="for the measure 'deep'")
    parser.add_argument("--peer-flags", default="", help="as in --peer-flags='-fa off'")
    options = parser.parse_args()

    measures = {
        "prefill": Measure(f"Prefill of {options.prompt_tokens}", options.prompt_tokens),
        "decode": Measure("Decode", 0, options.output_tokens),
        "deep": Measure(f"Decode at depth {options.depth}", options.depth, options.output_tokens),
    }
    print("| Model | Measure | Plimsoll, tokens/s | Peer, tokens/s | Ratio | Range |")
    print("|---|---|---|---|---|---|")
    for model in options.models:
        compare(options, model, [measures[kind] for kind in options.measures])


if __name__ == "__main__":
    main()
