"""Continues several texts in one batch, with asyncio: many_at_once.py MODEL TEXT..."""

import asyncio
import sys

import plimsoll


async def continue_text(model: plimsoll.Model, text: str) -> str:
    return text + await model.generate(text, max_tokens=64, temperature=0).aread()


async def main(source: str, *texts: str) -> None:
    with await asyncio.to_thread(plimsoll.Model, source, context=1024) as model:
        for result in await asyncio.gather(*(continue_text(model, text) for text in texts)):
            print(result)


asyncio.run(main(*sys.argv[1:]))
