"""`plimsoll soak` passes a sound server, and fails each fault that is planted in one."""

import fnmatch
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import server as harness
from support.cards import install_cards
from support.encoders import TinyEncoder
from support.meddler import meddling
from support.process import MIB, status_bytes
from support.server import BUILD, ROOT, Server, plimsoll, wait_until
from support.soaking import read_report, soak
from support.workload import TOOL_FLAGS

LIMITS = ("--context", 256, "--max-requests", 4, "--max-queue", 16)
FLAGS = (*LIMITS, "--kv-tokens", 256, "--threads", 1, *TOOL_FLAGS)
ON_CPU = ("--device", "cpu", *FLAGS)
SHORT = ("--requests", 300)
ENDLESS = ("--duration", "4m")


@pytest.fixture(scope="module")
def server(tiny_model):
    with Server(tiny_model, *FLAGS) as running:
        yield running


def soak_through(server, meddle, *arguments):
    """With one client, so that no request which would show the fault can get 429 instead."""
    with meddling(server, meddle) as url:
        return soak("--url", url, "--pid", server.process.pid, *SHORT, "--clients", 1, *arguments)


# ---- A sound server ----


@pytest.fixture(scope="module")
def sound(tiny_model):
    return soak(tiny_model, *ON_CPU, "--requests", 2000, "--clients", 16)


def test_a_sound_server_passes(sound):
    assert sound["failures"] == {}
    host, series = sound["host"], sound["series"]
    assert host["planned_bytes"] > host["start_bytes"] == host["peak_bytes"] == host["final_bytes"]
    assert {point["host_bytes"] for point in series} == {host["start_bytes"]}
    assert (series[0]["requests"], series[-1]["requests"], sound["requests"]) == (0, 2000, 2000)
    assert sound["comparison"] == "exact" and "gpu" not in sound
    assert min(sound[key] for key in ("compared", "busy", "left", "pauses", "cancels")) > 0


def test_only_what_a_chat_model_must_refuse_is_never_served(sound):
    refused = r"rerank.*|unload|ollama, (pull|push|create|copy)|mistake.*"
    for name, kind in sound["kinds"].items():
        is_worked = kind["served"] + kind["left"] + kind["busy"] > 0
        assert is_worked != bool(re.fullmatch(refused, name)), kind
        assert kind["refused"] == 0 or not is_worked or name.startswith("snapshot"), kind


def test_every_route_of_the_server_is_in_the_load(sound):
    source = "".join(path.read_text() for path in (ROOT / "src/api").rglob("*.[ch]"))
    macros = dict(re.findall(r'#define (\w+) "(.*)"', source))
    entries = re.findall(r'\{"(GET|POST|PUT|PATCH|DELETE)",\s*(\w*) ?"(.*?)"', source)
    routes = {f"{method} {macros[macro] if macro else ''}{path}" for method, macro, path in entries}
    assert {"POST /v1/completions", "GET /page/*", "DELETE /state/snapshots/*"} <= routes
    sent = [f"{kind['method']} {kind['path']}" for kind in sound["kinds"].values()]
    assert [route for route in routes if not fnmatch.filter(sent, route)] == []


def test_a_reranker_is_soaked_through_its_own_routes(tmp_path):
    model = TinyEncoder("bert", reranks=True).write_folder(tmp_path / "model")
    report = soak(model, "--device", "cpu", "--threads", 1, *LIMITS, "--requests", 1500)
    assert report["failures"] == {} and report["kinds"]["rerank"]["compared"] > 0


def test_the_verdict_for_people_with_a_key_and_a_proxy_in_the_environment(tiny_model, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{unused.getsockname()[1]}"
        env = os.environ | {"TMPDIR": str(tmp_path), "http_proxy": proxy, "no_proxy": ""}
        # The alias is a value for the server, however much it looks like a flag of the soak's.
        words = ("--requests=300", "--alias", "--json", "--api-key", "k", "--", tiny_model)
        result = plimsoll("soak", *ON_CPU, *words, env=env)
    assert result.returncode == 0 and result.stderr.startswith("--json: llama")
    assert re.search(r"^host: anonymous and swap +[\d.]+ +([\d.]+) +\1 +\1$", result.stdout, re.M)
    assert "to the bit" in result.stdout and result.stdout.splitlines()[-1].startswith("PASS")
    assert max(map(len, result.stdout.splitlines())) <= 80
    assert list(tmp_path.iterdir()) == []


def test_a_running_server_is_measured_and_left_as_it_was(tiny_model, tmp_path):
    with Server(tiny_model, *FLAGS, "--state-dir", tmp_path) as running:
        running.post("/state/save", name="mine", prompt="a", max_tokens=0)
        anonymous = status_bytes(running, "RssAnon") + status_bytes(running, "VmSwap")
        report = soak("--url", running.url, "--pid", running.process.pid, *SHORT)
        assert [each["name"] for each in running.get("/state/snapshots")["snapshots"]] == ["mine"]
    assert report["failures"] == {} and report["host"]["start_bytes"] == anonymous
    assert report["kinds"]["snapshot, save"]["served"] > 0


def test_a_run_ends_at_its_time(tiny_model):
    report = soak(tiny_model, *ON_CPU, "--duration", "1", "--requests", 2_000_000_000)
    assert set(report["failures"]) <= {"inconclusive"} and report["seconds"] >= 1


def test_a_run_that_proves_nothing_does_not_pass(server):
    report = soak("--url", server.url, "--pid", server.process.pid, "--requests", 5)
    assert "no answer could be compared" in report["failures"]["inconclusive"]
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as idle:
        os.write(idle.stdin.fileno(), b"a")
        idle.stdout.read(1)
        wait_until(lambda: "(sleeping)" in Path(f"/proc/{idle.pid}/status").read_text())
        report = soak("--url", server.url, "--pid", idle.pid, *SHORT)
    assert "is not the server" in report["failures"]["inconclusive"]


# ---- Memory ----


def soak_leaking(model, way):
    return soak(model, *ON_CPU, *SHORT, LD_PRELOAD=str(BUILD / "tests/libleak.so"), LEAK=way)


@pytest.mark.parametrize("way", ["heap", "shared"])
def test_a_leak_of_a_page_for_each_connection_fails(tiny_model, way):
    report = soak_leaking(tiny_model, way)
    host = report["host"]
    assert list(report["failures"]) == ["growth"]
    assert 0 < host["peak_bytes"] - host["start_bytes"] < MIB
    assert max(point["host_bytes"] for point in report["series"]) == host["peak_bytes"]


def test_a_spike_above_the_plan_fails_even_between_samples(tiny_model):
    assert "over plan" in soak_leaking(tiny_model, "spike")["failures"]


@pytest.mark.parametrize(
    ("flags", "comparison"), [((), "tolerant"), (("--deterministic",), "exact")]
)
def test_a_card(tiny_model, tmp_path, monkeypatch, flags, comparison):
    install_cards(tmp_path, monkeypatch, 1 << 30)
    report = soak(tiny_model, "--device", "cuda", *FLAGS, *SHORT, *flags)
    gpu = report["gpu"]
    assert report["failures"] == {} and report["comparison"] == comparison
    assert gpu["planned_bytes"] >= gpu["start_bytes"] == gpu["final_bytes"] > 0
    assert gpu["source"] == "server" and report["series"][-1]["gpu_bytes"] == gpu["final_bytes"]


def test_with_a_card_the_heap_is_resident_and_has_room_for_the_driver(
    tiny_model, tmp_path, monkeypatch
):
    install_cards(tmp_path, monkeypatch, 1 << 30)
    with Server(tiny_model, *FLAGS, device="cuda") as running:
        maps = Path(f"/proc/{running.process.pid}/smaps").read_text()
    parts = re.findall(r"\[heap\]\nSize: +(\d+).*?Rss: +(\d+)", maps, re.DOTALL)
    assert all(size == resident for size, resident in parts)
    assert 1024 <= sum(int(size) for size, _ in parts) < 2048


@pytest.mark.parametrize(("step", "failures"), [(0, []), (4096, ["growth"])])
def test_the_drivers_figure(server, tmp_path, step, failures):
    shutil.copy(BUILD / "tests/libpretend_nvml.so", tmp_path / "libnvidia-ml.so.1")
    pid = server.process.pid
    driver = {"LD_LIBRARY_PATH": str(tmp_path), "PRETEND_NVML": f"{pid},{5 << 30},{step}"}
    report = soak("--url", server.url, "--pid", pid, *SHORT, **driver)
    assert (report["gpu"]["source"], report["gpu"]["start_bytes"]) == ("driver", 10 << 30)
    assert list(report["failures"]) == failures


# ---- Replies ----


def leave_alone(exchange):
    pass


def answer_500(exchange):
    if exchange.path == "/v1/messages":
        exchange.refuse(500)


def fail_in_a_stream(exchange):
    if exchange.path == "/v1/chat/completions" and "event-stream" in exchange.content_type:
        exchange.body = exchange.body.replace(b"[DONE]", b'{"error":{"message":"planted"}}')


def cut_short(exchange):
    exchange.missing_bytes = int(exchange.path == "/api/tags")


def close_kept_connections(exchange):
    """Any server may, just as a request sets out."""
    exchange.is_dropped = exchange.path.startswith("/api/") and exchange.is_on_kept_connection


def close_new_connections_too(exchange):
    exchange.is_dropped = exchange.path == "/api/tags"


def garble(exchange):
    if exchange.path == "/v1/models":
        exchange.body = exchange.body[:-3]


def change_a_text(exchange):
    if exchange.is_repeat and exchange.path == "/v1/chat/completions":
        exchange.body = exchange.body.replace(b'"content":"', b'"content":"x', 1)


def refuse_a_repeat(exchange):
    if exchange.is_repeat and exchange.path == "/v1/chat/completions":
        exchange.refuse(400)


def refuse_a_full_context(exchange):
    if b'"max_tokens":0' in exchange.request:
        exchange.refuse(400)


def grow_on_a_card(exchange):
    if exchange.path == "/memory":
        memory = json.loads(exchange.body)
        memory["devices"].append({"planned_bytes": 1 << 40, "measured_bytes": 1 + memory["steps"]})
        exchange.body = json.dumps(memory).encode()


def shift_logprobs(nats):
    def change(value):
        if "token_logprobs" in value:
            value["token_logprobs"] = [each and each - nats for each in value["token_logprobs"]]

    return lambda exchange: exchange.is_repeat and exchange.edit(change)


@pytest.mark.parametrize(
    ("meddle", "fault", "words"),
    [
        (leave_alone, None, None),
        (answer_500, "server error", "anthropic: status 500"),
        (fail_in_a_stream, "server error", "planted"),
        (cut_short, "broken reply", "ollama, tags"),
        (close_kept_connections, None, None),
        (close_new_connections_too, "broken reply", "ollama, tags"),
        (garble, "broken reply", "models: invalid JSON"),
        (change_a_text, "wrong answer", "its text differs"),
        (shift_logprobs(1e-6), "wrong answer", "its numbers differ"),
        (refuse_a_repeat, "wrong answer", "served alone, but now status 400"),
        (refuse_a_full_context, "false limit", "full context, scored"),
        (grow_on_a_card, "growth", "GPU memory grew"),
    ],
)
def test_a_fault_in_the_replies_is_named(server, meddle, fault, words):
    failures = soak_through(server, meddle)["failures"]
    assert list(failures) == ([fault] if fault else [])
    assert not fault or words in failures[fault]


def lose_a_request(exchange):
    exchange.is_lost = b'"max_output_tokens"' in exchange.request and exchange.is_repeat


def keep_tokens(exchange):
    exchange.body = exchange.body.replace(b'"kv_tokens_held":0', b'"kv_tokens_held":16')


@pytest.mark.parametrize("meddle", [lose_a_request, keep_tokens])
def test_a_request_that_never_ends_is_a_hang(server, meddle):
    report = soak_through(server, meddle, "--patience", 2, "--clients", 8)
    assert list(report["failures"]) == ["hang"]


# ---- Another server ----


def foreign(meddle=leave_alone):
    """One with OpenAI's routes alone, and so with no plan and no promise of exact answers."""

    def meddle_too(exchange):
        if exchange.path.startswith("/v1/"):
            meddle(exchange)
        else:
            exchange.refuse(501 if exchange.path == "/metrics" else 404)

    return meddle_too


def test_another_server_gets_the_same_load_less_the_routes_that_it_lacks(server):
    sent = {"ours": set(), "theirs": set(), "other seed": set()}

    def note(name):
        def meddle(exchange):
            if exchange.path == "/v1/chat/completions":
                sent[name].add(exchange.request)

        return meddle

    soak_through(server, note("ours"), "name")
    soak_through(server, note("other seed"), "name", "--load-seed", 1)
    report = soak_through(server, foreign(note("theirs")), "name", *LIMITS)
    assert sent["ours"] == sent["theirs"] != sent["other seed"]
    assert {json.loads(body)["model"] for body in sent["ours"]} == {"name"}
    assert report["failures"] == {} and report["requests"] == 300
    assert report["comparison"] == "tolerant" and "planned_bytes" not in report["host"]
    for name in ("ollama, chat", "metrics"):
        assert report["kinds"][name]["skipped"] == report["kinds"][name]["requests"] > 0


def swap_a_token(lead):
    """The first token of a repeated completion differs, where it had led by so much."""

    def meddle(exchange):
        def change(value):
            if value.get("token_logprobs"):
                value["top_logprobs"] = [{"a": -1, "b": -1 - lead}] * len(value["tokens"])
                value["tokens"] = [token + "x" * exchange.is_repeat for token in value["tokens"]]

        exchange.edit(change)

    return meddle


def turn_vectors(exchange):
    def change(value):
        if isinstance(value.get("embedding"), list):
            value["embedding"].reverse()

    if exchange.is_repeat:
        exchange.edit(change)


@pytest.mark.parametrize(
    ("meddle", "words"),
    [
        (shift_logprobs(0.2), None),
        (shift_logprobs(0.3), "differ by 0.3 nats"),
        (swap_a_token(0.9), None),
        (swap_a_token(1.1), "led by 1.1 nats"),
        (turn_vectors, "cosine"),
    ],
)
def test_where_answers_are_not_exact_only_rounding_is_forgiven(server, meddle, words):
    report = soak_through(server, foreign(meddle), *LIMITS)
    assert report["compared"] > 0
    assert list(report["failures"]) == (["wrong answer"] if words else [])
    assert not words or words in report["failures"]["wrong answer"]


# ---- Endings ----


def is_running(pid):
    try:
        return "(zombie)" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


@contextmanager
def soaking(model, folder, *flags):
    """A soak whose load has begun, and the id of its server, which must not outlive it."""
    words = map(str, [harness.PROGRAM, "soak", model, *ON_CPU, *ENDLESS, "--json", *flags])
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    env = os.environ | {"TMPDIR": str(folder)}
    with subprocess.Popen(list(words), **pipes, env=env, start_new_session=True) as process:
        try:
            assert any(line.startswith("ready: ") for line in process.stderr)
            tasks = Path(f"/proc/{process.pid}/task")
            wait_until(lambda: len(list(tasks.iterdir())) > 1)
            pid = int(subprocess.check_output(["ps", "-o", "pid=", "--ppid", str(process.pid)]))
            yield process, pid
        finally:
            process.kill()
    wait_until(lambda: not is_running(pid))


def failures_of(process):
    text = process.stdout.read()
    return read_report(process.wait(), text)["failures"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_leaves_nothing_behind(tiny_model, tmp_path, number):
    with soaking(tiny_model, tmp_path) as (process, pid):
        os.killpg(process.pid, number)
        assert failures_of(process) == {"inconclusive": "the run was interrupted"}
        assert not is_running(pid) and list(tmp_path.iterdir()) == []


def test_a_soak_that_is_killed_takes_its_server_with_it(tiny_model, tmp_path):
    with soaking(tiny_model, tmp_path) as (process, pid):
        process.kill()
        wait_until(lambda: not is_running(pid))


def test_a_server_that_dies_fails(tiny_model, tmp_path):
    with soaking(tiny_model, tmp_path) as (process, pid):
        os.kill(pid, signal.SIGKILL)
        assert "ended by signal 9" in failures_of(process)["death"]


def test_a_server_that_stands_still_fails(tiny_model, tmp_path):
    with soaking(tiny_model, tmp_path, "--patience", 2) as (process, pid):
        os.kill(pid, signal.SIGSTOP)
        assert list(failures_of(process)) == ["hang"]


def test_mistakes_are_named(tiny_model, server):
    running = ("--url", server.url, "--pid", server.process.pid)
    ended = subprocess.Popen(["true"])
    os.waitid(os.P_PID, ended.pid, os.WEXITED | os.WNOWAIT)
    with meddling(server, foreign()) as url:
        for arguments, words in [
            ((tiny_model / "nothing", "--device", "cpu"), "the server did not start"),
            ((tiny_model, "--device", "cpu", "--context", 32), "a context of 64 or more"),
            ((tiny_model, "--port", 0), "soak has no flag --port"),
            ((tiny_model, "--clients", 1001), "at most 1000"),
            (running[:2], "--url and --pid go together"),
            ((*running, "--memory", "1G"), "--memory is for a server that soak starts"),
            ((*running, "--pid", ended.pid), "there is no process"),
            ((*running, "--url", url), "give its --context"),
            ((*running, "--url", f"http://127.0.0.1@127.0.0.1:{server.port}"), "on this machine"),
            ((*running, "--url", f"http://0.0.0.0:{server.port}"), "on this machine"),
        ]:
            result = plimsoll("soak", "--requests", 1, *arguments)
            assert result.returncode > 0 and words in result.stderr and not result.stdout
    ended.wait()


def test_the_chart_of_the_manuals_tiny_model(tmp_path):
    model = tmp_path / "tiny.gguf"
    subprocess.run([sys.executable, ROOT / "bench/tiny_model.py", model], check=True)
    result = plimsoll("soak", model, *ON_CPU, *SHORT, "--json")
    assert result.returncode == 0, result.stdout
    (tmp_path / "run.json").write_text(result.stdout)
    script, chart = ROOT / "bench/soak_chart.py", tmp_path / "chart.svg"
    subprocess.run([sys.executable, script, chart, f"Ours={tmp_path / 'run.json'}"], check=True)
    size = f"{json.loads(result.stdout)['host']['start_bytes'] / MIB:.1f}"
    assert f"Ours: {size} to {size} MiB" in chart.read_text()
