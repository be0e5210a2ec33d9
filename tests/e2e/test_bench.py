"""What `plimsoll bench` and --synthetic do and report. How fast anything is, is not tested."""

import json
import math
import socket
import subprocess
import sys

import pytest

from support.models import BASE_CONFIG
from support.server import ROOT, Server, plimsoll

SHAPE = BASE_CONFIG | {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4}


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "config.json"
    path.write_text(json.dumps(SHAPE))
    return path


def output(*arguments):
    result = plimsoll(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_the_sweep_goes_on_past_what_does_not_fit(config, tmp_path):
    lists = ("--batch", "1,40,2", "--depth", "0,64", "--prompt-tokens", 32, "--output-tokens", 300)
    report = output("bench", "--synthetic", config, "--device", "cpu", "--kv-tokens", 1000, *lists)
    rows = {(row["test"], row["batch"], row["depth"]): row for row in report["results"]}
    assert len(rows) == 12
    for (test, batch, _), row in rows.items():
        assert ("skipped" in row) == (batch == 40)
        assert ("tokens_per_second" in row) == (batch != 40)
        assert ("bandwidth_share" in row) == (batch != 40 and test == "decode")
    assert "needs --kv-tokens 1320, and the plan has 1000" in rows["prefill", 40, 0]["skipped"]

    (tmp_path / "run.json").write_text(json.dumps(report))
    plot = [sys.executable, ROOT / "bench/plot.py", tmp_path / "chart.svg", tmp_path / "run.json"]
    subprocess.run(plot, check=True)
    assert "run, depth 64" in (tmp_path / "chart.svg").read_text()


@pytest.mark.parametrize("kind", ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q6_K", "q4_k_m"])
def test_random_weights_give_a_model_that_is_neither_flat_nor_saturated(config, kind):
    with Server(f"--synthetic={config}", "--weights", kind) as server:
        scores = server.complete("Hello, world", max_tokens=8, echo=True, logprobs=1)["logprobs"]
    for top in scores["top_logprobs"][1:]:
        assert -math.log(SHAPE["vocab_size"]) + 0.5 < max(top.values()) < -0.05


def test_the_8b_shape_has_llamas_size():
    """Llama 3.1 8B has 8,030,261,248 parameters, 266,240 of them in F32 norms."""
    flags = ("--synthetic", "llama-8b", "--device", "cpu:portable", "--context", 256)
    regions = output("plan", *flags, "--weights", "Q4_0")["regions"]
    planned = next(region["bytes"] for region in regions if region["name"] == "model.weights")
    assert 0 <= planned - ((8_030_261_248 - 266_240) * 18 // 32 + 266_240 * 4) <= 8192


def test_load_on_a_server(tiny_model):
    load = ("--vocabulary", 256, "--prompt-tokens", 40, "--output-tokens", 9)
    with Server(tiny_model, "--context", 64) as server:
        rows = output("bench", "--url", f"{server.url}/v1/", "--batch", "1,4", *load)["results"]
        assert server.get("/memory")["generated_tokens"] == (3 + 12) * 9
        refused = plimsoll("bench", "--url", server.url, "--vocabulary", 256)
    assert [(row["batch"], row["requests"]) for row in rows] == [(1, 3), (4, 12)]
    for row in rows:
        assert 0 < row["first_token_median_ms"] <= row["first_token_p99_ms"]
        assert 0 < row["gap_median_ms"] <= row["gap_p99_ms"]
    assert refused.returncode == 1
    assert "answered 400" in refused.stderr and "too long" in refused.stderr


def test_a_script_starts_its_server_or_says_why_it_could_not(tiny_model):
    def structured(model):
        flags = ("--tokens", "4", "--repeats", "1", "--", model, "--device", "cpu")
        command = [sys.executable, ROOT / "bench/structured.py", *flags, "--context", "64"]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    served, failed = structured(tiny_model), structured(tiny_model / "nothing")
    assert served.returncode == 0 and served.stdout.count("tokens/s free") == 2, served.stderr
    assert failed.returncode == 1
    assert "did not start" in failed.stderr and "nothing" in failed.stderr


def test_masks_are_timed_along_replies_that_their_grammars_take(grammar_vocabulary):
    command = [sys.executable, ROOT / "bench/masks.py", grammar_vocabulary]
    rows = subprocess.check_output(command, text=True).splitlines()[2:]
    assert len(rows) == 5 and all(int(row.split("|")[2]) > 100 for row in rows)


def test_a_server_that_is_not_there():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        result = plimsoll("bench", "--url", url, "--json")
    assert result.returncode == 1 and url in result.stderr
    assert json.loads(result.stdout)["results"] == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--synthetic", "llama-9b"), "llama-8b"),
        (("--synthetic", "llama-8b", "--weights", "Q9"), "Q4_K_M or one of F32"),
        (("--synthetic", "smollm-135m", "--weights", "Q4_K"), "needs a multiple of 256"),
        (("--synthetic", "llama-8b", "model.gguf"), "takes the place of a model"),
        (("model.gguf", "--weights", "F16"), "goes with --synthetic"),
        (("model.gguf", "--batch", "1,,2"), "--batch takes"),
        (("--url", "localhost:8080"), "starts with http://"),
    ],
    ids=str,
)
def test_mistakes_are_named(arguments, words):
    result = plimsoll("bench", *arguments)
    assert result.returncode > 0 and words in result.stderr
