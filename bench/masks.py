#!/usr/bin/env python3
"""Time the masks of some grammars alone, over a real vocabulary and with no model.

bench/masks.py MODEL

MODEL is a folder or a GGUF file, of which only the tokenizer is read. Each reply is followed twice:
while its masks are computed, and then while they are remembered. It needs `make test`'s build.
"""

import argparse
import json
import statistics
import subprocess
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from programs import BUILD, PLIMSOLL, run
from structured import PERSON


class Kind(IntEnum):
    """As plim_grammar_kind."""

    JSON = 1
    SCHEMA = 2
    REGEX = 3
    COMPOSED = 4


class Case(NamedTuple):
    kind: Kind
    grammar: str
    reply: str


WORDS = ["hull", "draught", "ballast", "freeboard", "cargo", "harbour", "tide", "keel", "mast"]
PEOPLE = [
    {"name": f"{word.title()} {age}", "age": age, "tags": [" ".join(WORDS[age % 5 :]), word]}
    for age, word in enumerate(WORDS, start=20)
]
PROSE = " ".join(f"The {first} is near the {second}." for first in WORDS for second in WORDS[:4])
DATES = "".join(f"{1900 + day * 3}-{day % 12 + 1:02}-{day:02}\n" for day in range(1, 29))
CASES = {
    "A bounded schema": Case(
        Kind.SCHEMA, json.dumps({"type": "array", "items": PERSON}), json.dumps(PEOPLE)
    ),
    "Any object": Case(Kind.JSON, "", json.dumps({"people": PEOPLE})),
    "Free text": Case(Kind.COMPOSED, json.dumps({"until": "THE END"}), f"{PROSE}THE END"),
    "An expression of dates": Case(Kind.REGEX, r"(\d{4}-\d\d-\d\d\n)+", DATES),
    "An expression of sentences": Case(Kind.REGEX, r"([A-Z][a-z ]{0,60}\. ?)+", PROSE),
}


def microseconds(model: Path, case: Case) -> tuple[list[float], list[float]]:
    """For each mask, on the grammar's first use and on its second."""
    tokens = json.loads(
        run(PLIMSOLL, "tokenize", model, "--no-special", "--json", "--prompt", case.reply)
    )
    request = {"kind": case.kind, "grammar": case.grammar, "given": [tokens, tokens]}
    command = [BUILD / "tests" / "walk_grammars", model]
    answer = json.loads(subprocess.check_output(command, input=json.dumps(request).encode()))
    if answer.get("allowed") != [True, True]:
        raise SystemExit(f"the grammar does not take its reply: {answer.get('error', case.reply)}")
    times = [nanoseconds / 1000 for nanoseconds in answer["mask_ns"]]
    return times[: len(tokens)], times[len(tokens) :]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("model", type=Path)
    model = parser.parse_args().model
    print("| Grammar | Tokens | First use: mean, longest | Second use: mean |\n|---|---|---|---|")
    for name, case in CASES.items():
        first, second = microseconds(model, case)
        cells = f"{statistics.mean(first):.1f}, {max(first):,.0f} | {statistics.mean(second):.1f}"
        print(f"| {name} | {len(first)} | {cells} |")


if __name__ == "__main__":
    main()
