"""However a Python program leaves a stream or a model, everything is given back."""

import asyncio
import gc
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest

from support.server import wait_until

LIMITS = {"device": "cpu", "threads": 1, "context": 256, "kv_tokens": 256, "max_requests": 2}
LETTERS = {"logit_bias": {70: 100}}
# A reply that cannot finish unless it is read, so that only cancelling gives its memory back.
ENDLESS = {**LETTERS, "max_unread_tokens": 2}


@pytest.fixture
def model(package, tiny_model):
    with package.Model(tiny_model, max_queue=8, **LIMITS) as loaded:
        yield loaded


@pytest.fixture
def stalled(model):
    """Makes streams that get no event, since older, unread ones hold the pool of results."""

    def score():
        return model.generate([5] * 255, prompt_logprobs=True, **LETTERS)

    older = [score() for _ in range(6)]
    yield score
    for stream in older:
        stream.close()


def assert_idle(model, cancels):
    def is_idle():
        stats = model.stats()
        return (stats.running, stats.queued, stats.kv_tokens_held) == (0, 0, 0)

    assert model.stats().cancels == cancels
    wait_until(is_idle)


def holdings():
    """The process's engine threads and wake-up descriptors."""
    names = []
    for entry in [*Path("/proc/self/task").iterdir(), *Path("/proc/self/fd").iterdir()]:
        with suppress(OSError):
            names.append(os.readlink(entry) if entry.is_symlink() else (entry / "comm").read_text())
    return sorted(name for name in names if name.startswith(("plim-", "anon_inode:[eventfd]")))


@pytest.fixture(autouse=True)
def nothing_is_left():
    gc.collect()
    before = holdings()
    yield
    wait_until(lambda: holdings() == before)


def test_break_and_exception_cancel_even_a_stream_that_has_a_name(package, model):
    stream = model.generate("a", **ENDLESS)
    for _ in stream:
        assert model.stats().kv_tokens_held > 0
        break
    assert_idle(model, cancels=1)
    with pytest.raises(package.ClosedError, match="cancelled"):
        stream.read()

    stream = model.generate("a", **ENDLESS)
    try:
        for _ in stream:
            raise KeyError
    except KeyError:
        assert_idle(model, cancels=2)


def test_1000_abandoned_streams(package, model):
    for index in range(1000):
        stream = model.generate("a", **ENDLESS)
        if index % 10 == 0:
            next(stream)
        if index % 250 == 0:
            stream.cycle = stream
            del stream
            gc.collect()
        elif index % 2 == 0:
            iter(stream)
    del stream
    assert_idle(model, cancels=1000)
    assert not [thing for thing in gc.get_objects() if type(thing) is package._handles.Request]
    every_place = [model.generate("a", **ENDLESS) for _ in range(10)]
    with pytest.raises(package.BusyError):
        model.generate("a")
    assert len(next(every_place[0])) == 1


def test_a_model_lives_as_long_as_its_streams(package, tiny_model):
    before = holdings()
    stream = package.Model(tiny_model, **LIMITS).generate("a", max_tokens=9, **ENDLESS)
    assert len(holdings()) == len(before) + 2
    assert len(stream.read()) == 9
    del stream
    wait_until(lambda: holdings() == before)


def when_waiting(thread, action):
    """Act from another thread once this one is inside the library, which needs the GIL free."""

    def watch():
        wait_until(lambda: sys._current_frames()[thread.ident].f_code.co_name == "_poll")
        action()

    threading.Thread(target=watch).start()


def press_ctrl_c():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


def interrupt_wait(stream, handler):
    previous = signal.signal(signal.SIGINT, handler)
    try:
        when_waiting(threading.main_thread(), press_ctrl_c)
        next(stream)
    finally:
        signal.signal(signal.SIGINT, previous)


def test_ctrl_c(model, stalled):
    stream = stalled()
    with pytest.raises(KeyboardInterrupt):
        interrupt_wait(stream, signal.default_int_handler)
    assert model.stats().cancels == 1


def test_a_signal_handler_closes_the_model_in_the_middle_of_a_call(package, model, stalled):
    with pytest.raises(package.ClosedError, match="model is closed"):
        interrupt_wait(stalled(), lambda *_: model.close())


def test_another_thread_closes_a_stream(package, stalled):
    stream = stalled()
    when_waiting(threading.current_thread(), stream.close)
    with pytest.raises(package.ClosedError, match="cancelled"):
        stream.read()


def test_closing_a_model_under_its_readers(package, tiny_model):
    def read_for_ever(model, reads_in_a_loop):
        while True:
            stream = model.generate("a", max_tokens=20, logprobs=True)
            asyncio.run(stream.aread()) if reads_in_a_loop else stream.read()
            model.tokenize("ahoy")

    for steps in range(1, 100, 10):
        with ThreadPoolExecutor(6) as pool, closing(package.Model(tiny_model, **LIMITS)) as model:
            readers = [pool.submit(read_for_ever, model, index % 2) for index in range(4)]
            wait_until(lambda: model.stats().steps >= steps)  # noqa: B023
            closers = [pool.submit(model.close) for _ in range(2)]
            assert [closer.result() for closer in closers] == [None, None]
            assert {type(reader.exception()) for reader in readers} == {package.ClosedError}


def test_abandoning_a_load(package, tiny_model):
    def refuse(loaded_bytes, total_bytes):
        raise KeyError(loaded_bytes <= total_bytes)

    with pytest.raises(KeyError, match="True"):
        package.Model(tiny_model, progress=refuse, **LIMITS)

    def handle(*_):
        was_interrupted.set()
        raise KeyboardInterrupt

    def interrupt(*_):
        if not was_interrupted.is_set():
            press_ctrl_c()
            was_interrupted.wait()

    was_interrupted = threading.Event()
    previous = signal.signal(signal.SIGINT, handle)
    try:
        with pytest.raises(KeyboardInterrupt):
            package.Model(tiny_model, progress=interrupt, **LIMITS)
    finally:
        signal.signal(signal.SIGINT, previous)


def test_a_forked_child_is_refused_and_does_no_harm(package, model):
    child = os.fork()
    if child == 0:
        try:
            model.generate("a")
        except package.ClosedError:
            model.close()
            os._exit(7)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert len(model.generate("a", max_tokens=3, **LETTERS).read()) == 3


def test_tasks_in_several_loops_get_their_own_replies(model):
    def reply(seed):
        return model.generate("ahoy", seed=seed, max_tokens=30, ignore_eos=True)

    async def gather(seeds):
        return await asyncio.gather(*(reply(seed).aread() for seed in seeds))

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda seeds: asyncio.run(gather(seeds)), [range(4), range(4, 8)])
    assert first + second == [reply(seed).read() for seed in range(8)]


def test_other_tasks_run_even_if_a_reader_never_has_to_wait(model):
    async def read():
        stream = model.generate("a", max_tokens=3, **LETTERS)
        assert_idle(model, cancels=0)
        other = asyncio.create_task(asyncio.Event().wait())
        other.cancel()
        await anext(stream)
        assert other.done()

    asyncio.run(read())


def test_leaving_an_async_loop(model):
    async def leave():
        stream = model.generate("a", **ENDLESS)
        async for _ in stream:
            break
        assert_idle(model, cancels=1)

    asyncio.run(leave())


def test_a_sleeping_task_is_cancelled_or_woken(package, model, stalled):
    async def sleep_and_then(action):
        task = asyncio.create_task(stalled().aread())
        before = holdings()
        while holdings() == before:  # until the loop watches its copy of the descriptor
            await asyncio.sleep(0)
        action(task)
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(sleep_and_then(lambda task: task.cancel()))
    assert model.stats().cancels == 1
    with pytest.raises(package.ClosedError):
        asyncio.run(sleep_and_then(lambda _: threading.Thread(target=model.close).start()))
