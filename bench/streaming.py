#!/usr/bin/env python3
"""Measure what reading a reply piece by piece from Python costs, against reading it at its end.

bench/streaming.py MODEL [--device cpu] [--tokens 64] [--repeats 9]

It needs the Python package installed.
"""

import argparse
import asyncio
import statistics
import time
from collections.abc import Callable

import plimsoll


def read_at_end(model: plimsoll.Model, stream: plimsoll.Stream, soonest_seconds: float) -> None:
    """Nothing wakes for a token: sleep through most of the work, then watch for its end."""
    time.sleep(soonest_seconds)
    while (stats := model.stats()).running + stats.queued > 0:
        time.sleep(0.002)
    stream.read()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=9)
    settings = parser.parse_args()
    model = plimsoll.Model(settings.model, device=settings.device, context=settings.tokens + 64)

    def measure(read: Callable[[plimsoll.Stream], object]) -> tuple[float, float]:
        """Seconds on the clock, and of this thread's processor time."""
        started, worked = time.perf_counter(), time.thread_time()
        read(model.generate("A ship", max_tokens=settings.tokens, temperature=0, ignore_eos=True))
        return time.perf_counter() - started, time.thread_time() - worked

    with model, asyncio.Runner() as loop:
        soonest_seconds = 0.8 * min(measure(list)[0] for _ in range(3))
        readers: dict[str, Callable[[plimsoll.Stream], object]] = {
            "at the end": lambda stream: read_at_end(model, stream, soonest_seconds),
            "for": list,
            "async for": lambda stream: loop.run(stream.aread()),
        }
        # Each round tries every reader, so that a drift in the machine's speed affects all alike.
        rounds = [[measure(read) for read in readers.values()] for _ in range(settings.repeats)]

    print(f"{'reader':<12}{'tokens/s':>9}{'cost':>8}{'quartiles':>20}{'reader µs/token':>18}")
    for index, name in enumerate(readers):
        speed = settings.tokens / statistics.median(times[index][0] for times in rounds)
        low, cost, high = statistics.quantiles(t[index][0] / t[0][0] - 1 for t in rounds)
        work = statistics.median(times[index][1] for times in rounds) / settings.tokens * 1e6
        print(
            f"{name:<12}{speed:>9.1f}{cost:>+8.1%}{f'{low:+.1%} to {high:+.1%}':>20}{work:>18.0f}"
        )


if __name__ == "__main__":
    main()
