"""Shares an engine's one wake-up descriptor among the tasks of any number of event loops."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field


@dataclass
class _Watch:
    descriptor: int  # a copy, since the engine may close its own at any time
    sleepers: set[asyncio.Future[None]] = field(default_factory=set)

    def wake(self) -> None:
        for sleeper in self.sleepers.copy():
            if not sleeper.done():
                sleeper.set_result(None)


class Wakeup:
    def __init__(self) -> None:
        self._watches: dict[asyncio.AbstractEventLoop, _Watch] = {}

    async def wait(self, copy_descriptor: Callable[[], int], is_ready: Callable[[], bool]) -> None:
        """Sleep until the engine has news. A loop watches only while one of its tasks sleeps."""
        loop = asyncio.get_running_loop()
        watch = self._watches.get(loop)
        if watch is None:
            watch = self._watches[loop] = _Watch(copy_descriptor())
            loop.add_reader(watch.descriptor, self._take_news, watch)
        sleeper = loop.create_future()
        watch.sleepers.add(sleeper)
        try:
            # Another loop may have taken the news just before we were there to be told.
            if not is_ready():
                await sleeper
        finally:
            watch.sleepers.remove(sleeper)
            if not watch.sleepers:
                del self._watches[loop]
                loop.remove_reader(watch.descriptor)
                os.close(watch.descriptor)

    def wake_all(self, but: _Watch | None = None) -> None:
        """Any thread may call this."""
        for loop, watch in self._watches.copy().items():
            if watch is not but:
                with suppress(RuntimeError):  # the loop was closed with tasks still in it
                    loop.call_soon_threadsafe(watch.wake)

    def _take_news(self, watch: _Watch) -> None:
        with suppress(BlockingIOError):
            os.eventfd_read(watch.descriptor)
        watch.wake()
        self.wake_all(but=watch)
