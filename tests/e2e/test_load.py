"""Capacity, overload, clients that leave or stall, and stopping."""

import random
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import islice

import openai
import pytest

from support.models import TinyModel
from support.process import MIB, count_of, status_bytes
from support.server import Server, wait_until
from support.wire import Wire, completion, head, post
from support.workload import wait_until_idle

LONG_CONTEXT = 65536
ENDLESS = 10**9
HELLO = [{"role": "user", "content": "Hello"}]
# Each token is then over a kilobyte on the wire, so a reader who stops is soon felt.
BULKY = {"logprobs": 20, "return_tokens_as_token_ids": True, "stream": True, "window": 4096}


def tokens(count, seed):
    return random.Random(seed).choices(range(3, 266), k=count)


def together(function, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


def scored(server, prompt, **fields):
    """Tokens by id and logprobs with all their digits, so that equal means bit for bit."""
    exact = {"logprobs": 5, "return_tokens_as_token_ids": True, "ignore_eos": True}
    return server.complete(prompt, **exact, **fields)


def wait_for(server, **wanted):
    wait_until(lambda: wanted.items() <= server.get("/memory").items())


@contextmanager
def steady(server):
    """Whatever happens inside, the server ends as it began."""
    resident, threads = status_bytes(server, "VmRSS"), count_of(server, "task")
    descriptors = count_of(server, "fd")
    yield
    assert wait_until_idle(server)["kv_tokens_held"] == 0
    assert status_bytes(server, "VmRSS") - resident < MIB
    assert count_of(server, "task") == threads
    wait_until(lambda: count_of(server, "fd") <= descriptors)


@pytest.fixture
def small(tiny_model):
    """A pool of 1,024 tokens for four requests."""
    with Server(tiny_model, "--kv-tokens", 1024, "--max-requests", 4) as server, steady(server):
        yield server


@pytest.fixture(scope="module")
def long_model(tmp_path_factory):
    """Filling its context takes minutes, so a request to do that stays until it is ended."""
    model = TinyModel.make(max_position_embeddings=LONG_CONTEXT)
    return model.write_folder(tmp_path_factory.mktemp("long"))


def long_server(model, *flags):
    return Server(model, "--context", LONG_CONTEXT, "--threads", 1, *flags)


@pytest.fixture(scope="module")
def shared_single(long_model):
    with long_server(long_model, "--max-requests", 1, "--max-queue", 2) as server:
        yield server


@pytest.fixture
def single(shared_single):
    """One request runs, and two may wait."""
    with steady(shared_single):
        yield shared_single


# ---- Capacity ----


def test_the_advertised_capacity_is_true(small):
    lengths = [241, 255, 257, 271]
    prompts = [tokens(length - 100, length) for length in lengths]
    reply = small.post("/v1/completions", prompt=prompts, max_tokens=100, ignore_eos=True)
    memory = small.get("/memory")
    assert reply["usage"]["total_tokens"] == memory["kv_tokens"] == sum(lengths)
    assert memory["steps"] < 200, "they ran together"
    assert memory["pauses"] == 0


def test_a_full_context_with_logprobs_in_every_slot(small):
    choices = together(lambda seed: scored(small, tokens(1024, seed), echo=True), range(4))
    for seed, choice in enumerate(choices):
        scores = choice["logprobs"]
        assert scores["tokens"] == [f"token_id:{token}" for token in tokens(1024, seed)]
        assert all(len(top) >= 5 for top in scores["top_logprobs"][1:])


def test_rotating_among_more_prompts_than_the_cache_holds(small):
    def ask(index):
        return scored(small, tokens(300, index % 30), max_tokens=2)

    with ThreadPoolExecutor(8) as pool:
        choices = list(pool.map(ask, range(200)))
    assert choices == (choices[:30] * 7)[:200]


# ---- Equal results ----


@pytest.mark.parametrize("sampling", [{}, {"temperature": 1, "seed": 3, "presence_penalty": 1}])
def test_a_pause_changes_nothing(small, sampling):
    prompts = [tokens(20, seed) for seed in range(4)]
    fields = {"max_tokens": 580, "logprobs": 5, "ignore_eos": True, "temperature": 0, **sampling}
    crowded = small.post("/v1/completions", prompt=prompts, **fields)["choices"]
    pauses = small.get("/memory")["pauses"]
    alone = [small.complete(prompt, **fields) | {"index": i} for i, prompt in enumerate(prompts)]
    assert pauses > 0 and small.get("/memory")["pauses"] == pauses
    assert crowded == alone


def test_alone_in_a_batch_and_from_the_cache(tiny_model):
    prompt = tokens(150, 0)
    others = [tokens(17 * seed, seed) for seed in range(1, 9)]
    fields = {"max_tokens": 60, "logprobs": 5, "ignore_eos": True, "temperature": 0}
    with Server(tiny_model) as server:
        cold, warm = (server.post("/v1/completions", prompt=prompt, **fields) for _ in range(2))
    with Server(tiny_model, "--max-requests", 9, "--batch-tokens", 64) as server:
        batch = server.post("/v1/completions", prompt=[*others, prompt], **fields)
        assert server.get("/memory")["steps"] < 2 * 60
    cached = [r["usage"]["prompt_tokens_details"]["cached_tokens"] for r in (cold, warm)]
    assert cached[0] == 0 and cached[1] > 100
    assert cold["choices"] == warm["choices"] == [batch["choices"][8] | {"index": 0}]


# ---- Overload ----


def test_beyond_the_queue_is_429_and_health_still_answers(single):
    with ExitStack() as stack:
        wires = [stack.enter_context(completion(single, [5], max_tokens=ENDLESS))]
        wait_for(single, running=1)
        wires += [stack.enter_context(completion(single, [5], max_tokens=3)) for _ in range(2)]
        wait_for(single, queued=2)

        client = openai.OpenAI(base_url=f"{single.url}/v1", api_key="none", max_retries=0)
        with (
            client,
            pytest.raises(openai.RateLimitError, match="1 running and 2 waiting") as caught,
        ):
            client.chat.completions.create(model="any", messages=HELLO, stream=True)
        assert int(caught.value.response.headers["Retry-After"]) >= 1
        assert single.get("/health") == {"status": "ok"}

        wires[0].close()
        assert [wire.json()[0] for wire in wires[1:]] == [200, 200]


def test_far_more_clients_than_connections_all_get_an_answer(tiny_model):
    flags = ("--max-requests", 2, "--max-queue", 2, "--max-connections", 16)
    with Server(tiny_model, *flags) as server, ExitStack() as stack:
        wires = [stack.enter_context(completion(server, [5], max_tokens=200)) for _ in range(200)]
        assert {wire.json()[0] for wire in wires} == {200, 429}


# ---- Clients that leave ----


def assert_ends_within_a_step(server, wire):
    cancels = server.get("/memory")["cancels"]
    wire.close()
    # The server hears of the hang-up before it hears of a connection that is made afterwards.
    noticed = server.get("/memory")
    assert noticed["cancels"] == cancels + 1
    assert wait_until_idle(server)["steps"] <= noticed["steps"] + 1


@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_in_decode(single, stream):
    generated = single.get("/memory")["generated_tokens"]
    with completion(single, [5], max_tokens=ENDLESS, stream=stream) as wire:
        wait_until(lambda: single.get("/memory")["generated_tokens"] > generated + 10)
        assert_ends_within_a_step(single, wire)


@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_in_prefill_keeps_the_finished_chunks(single, stream):
    before = single.get("/memory")
    prompt = tokens(LONG_CONTEXT - 1, stream)
    with completion(single, prompt, stream=stream) as wire:
        wait_until(lambda: single.get("/memory")["steps"] >= before["steps"] + 2)
        assert all(single.get("/health") for _ in range(20))
        assert_ends_within_a_step(single, wire)
    assert single.get("/memory")["generated_tokens"] == before["generated_tokens"]
    done = 2 * before["batch_tokens"]
    usage = single.post("/v1/completions", prompt=prompt[: done + 1], max_tokens=1)["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == done


@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_in_the_queue(single, stream):
    with completion(single, [5], max_tokens=ENDLESS):
        wait_for(single, running=1)
        started = single.get("/memory")["prompt_tokens"]
        with completion(single, [6], n=2, stream=stream) as wire:
            wait_for(single, queued=2)
            wire.send(head("GET", "/health"))  # unread input must not hide the hang-up
        assert single.get("/memory")["queued"] == 0
    assert wait_until_idle(single)["prompt_tokens"] == started


def test_a_thousand_hang_ups_leave_nothing_behind(single):
    cancels = single.get("/memory")["cancels"]
    for seed in range(1000):
        with completion(single, tokens(20, seed), max_tokens=ENDLESS, stream=True) as wire:
            assert len(list(islice(wire.events(), 3))) == 3
    wait_for(single, cancels=cancels + 1000)


# ---- Clients that stall ----


def test_a_reader_who_stops_gives_way_and_loses_nothing(single):
    with completion(single, [5], max_tokens=2000, **BULKY) as stalled:
        wait_for(single, running=1)
        pauses = single.get("/memory")["pauses"]
        # There is one slot, so this finishes only if the stalled request gives that up.
        expected = scored(single, [5], max_tokens=2000)["logprobs"]["token_logprobs"]
        memory = single.get("/memory")
        assert (memory["queued"], memory["pauses"]) == (1, pauses + 1)
        *chunks, _, _ = stalled.events()
    scores = [chunk["choices"][0]["logprobs"] for chunk in chunks]
    assert [score["token_logprobs"][0] for score in scores if score] == expected


@pytest.mark.parametrize("stream", [False, True])
def test_a_reader_who_stops_leaves_room_for_the_logprobs_of_another(small, stream):
    fields = BULKY | {"stream": stream, "echo": True, "max_tokens": 500}
    with completion(small, tokens(800, 0), **fields) as stalled:
        reply = stalled.reply()
        wait_until(lambda: small.get("/memory")["generated_tokens"] > 0)
        assert len(scored(small, tokens(1024, 1), echo=True)["logprobs"]["tokens"]) == 1024
        assert b'"finish_reason":"length"' in reply.read(), "it was not kept waiting until a drop"


@pytest.mark.parametrize("stream", [False, True])
def test_a_reader_who_stops_is_dropped_at_the_deadline(tiny_model, stream):
    with Server(tiny_model, "--write-timeout", 0.3) as server:
        descriptors = count_of(server, "fd")
        with completion(server, [5], max_tokens=2000, **BULKY | {"stream": stream}) as stalled:
            wait_until(lambda: server.get("/memory")["generated_tokens"] > 0)
            wait_until(lambda: count_of(server, "fd") == descriptors)
            memory = wait_until_idle(server)  # a step that is under way still holds its pages
            with pytest.raises(ConnectionResetError):
                stalled.reply().read()
        assert (memory["cancels"], memory["kv_tokens_held"]) == (stream, 0)
        assert memory["generated_tokens"] < 1000 or not stream


# ---- Stopping ----


def refuses_connections(server):
    try:
        Wire(server).close()
    except ConnectionError:
        return True
    return False


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_open_requests_finish(tiny_model, number):
    with Server(tiny_model) as server, ExitStack() as stack:
        stream = stack.enter_context(completion(server, [5], max_tokens=1000, **BULKY))
        request = post("/v1/completions", {"prompt": "half sent"})
        uploading = stack.enter_context(Wire(server, request[:-5]))
        idle = stack.enter_context(Wire(server, head("GET", "/health")))
        assert idle.json()[0] == 200
        wait_for(server, running=1)

        server.process.send_signal(number)
        assert idle.is_closed() and refuses_connections(server)
        uploading.send(request[-5:])
        reply = uploading.reply()
        assert (reply.status, reply.headers["Connection"]) == (200, "close")
        *_, last, done = stream.events()
        assert (last["choices"][0]["finish_reason"], done) == ("length", "[DONE]")
        assert server.process.wait(60) == 0


@pytest.mark.parametrize("by_deadline", [False, True])
def test_ending_a_drain_tells_every_client(long_model, by_deadline):
    flags = ("--max-requests", 2, "--drain-timeout", 0.2 if by_deadline else 600)
    with long_server(long_model, *flags) as server, ExitStack() as stack:
        whole = stack.enter_context(completion(server, [5], max_tokens=ENDLESS))
        client = stack.enter_context(openai.OpenAI(base_url=f"{server.url}/v1", api_key="none"))
        # A queued stream, since the end could find a running one with its socket full.
        stack.enter_context(completion(server, [6], max_tokens=ENDLESS))
        wait_for(server, running=2)
        stream = client.chat.completions.create(model="any", messages=HELLO, stream=True)

        server.process.send_signal(signal.SIGTERM)
        if not by_deadline:
            wait_until(lambda: refuses_connections(server))
            server.process.send_signal(signal.SIGINT)
        with pytest.raises(openai.APIError, match="the server was stopped"):
            list(stream)
        status, reply = whole.json()
        assert (status, reply["error"]["type"]) == (503, "server_error")
        assert server.process.wait(60) == 0
