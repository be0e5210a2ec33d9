"""Checks a device's sampler against transformers' logits processors."""

import string
from collections import Counter

import numpy as np
import torch
from transformers import (
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
    TypicalLogitsWarper,
)

from support import oracle
from support.models import BASE_CONFIG, TOKENS

PROMPT = [TOKENS.index(letter) for letter in "plimsoll"]
# With every other token banned, a reply's characters are its tokens.
BANS = {
    token: -100
    for token in range(BASE_CONFIG["vocab_size"])
    if token not in map(TOKENS.index, string.ascii_letters)
}
WARPERS = {
    "temperature": TemperatureLogitsWarper,
    "top_k": TopKLogitsWarper,
    "top_p": TopPLogitsWarper,
    "min_p": MinPLogitsWarper,
    "typical_p": TypicalLogitsWarper,
}
FILTERS = [
    {"temperature": 1.0},
    {"temperature": 0.5},
    {"temperature": 1.5, "top_k": 5},
    {"temperature": 1.0, "top_p": 0.6},
    {"temperature": 1.0, "min_p": 0.2},
    {"temperature": 1.0, "typical_p": 0.5},
    {"temperature": 0.8, "top_k": 30, "top_p": 0.9, "min_p": 0.02, "typical_p": 0.8},
]
PENALTIES = [
    {"repetition_penalty": 1.8},
    {"presence_penalty": 1.5},
    {"frequency_penalty": 0.7},
    {"repetition_penalty": 1.2, "presence_penalty": -0.5, "frequency_penalty": 0.4},
]


def biased_logits(reference, tokens, rounding=None):
    """[position][token]"""
    logits = oracle.reference_logits(reference, tokens, rounding)
    logits[:, list(BANS)] -= 100
    return logits


def check_distribution(server, reference, settings, batches=30, choices=100):
    scores = biased_logits(reference, PROMPT)[-1:]
    for name, warper in WARPERS.items():
        if name in settings:
            scores = warper(settings[name])(None, scores)
    expected = scores.softmax(-1)[0].double().numpy() * batches * choices

    counts = np.zeros_like(expected)
    for batch in range(batches):
        request = {"prompt": PROMPT, "max_tokens": 1, "logit_bias": BANS, **settings}
        reply = server.post("/v1/completions", n=choices, seed=batch * choices, **request)
        for choice in reply["choices"]:
            counts[TOKENS.index(choice["text"])] += 1

    assert not counts[expected < 1e-9].any(), "a token that the filters remove was drawn"
    # Pearson's statistic has a mean of its degrees of freedom, and twice that as its variance.
    common = expected >= 5
    statistic = ((counts - expected)[common] ** 2 / expected[common]).sum()
    assert statistic <= common.sum() + 5 * np.sqrt(2 * common.sum())


def check_penalties(server, reference, settings):
    """Each greedy token must be the best one once the penalties so far are applied."""
    text = server.complete(PROMPT, max_tokens=60, logit_bias=BANS, **settings)["text"]
    output = [TOKENS.index(letter) for letter in text]
    assert len(output) == 60
    tokens = PROMPT + output
    logits = biased_logits(reference, tokens)
    rounded = biased_logits(reference, tokens, oracle.rounding_for(["F32"], "cpu"))
    # Either of two close rivals may be off by the worst rounding error, scaled by the penalty.
    repetition = settings.get("repetition_penalty", 1.0)
    slack = 2 * repetition * oracle.WORST_MULTIPLE * (rounded - logits).abs().max()

    changed = 0
    for done, token in enumerate(output):
        history = torch.tensor([tokens[: len(PROMPT) + done]])
        plain = logits[history.shape[1] - 1]
        scores = RepetitionPenaltyLogitsProcessor(repetition)(history, plain[None].clone())[0]
        for seen, count in Counter(output[:done]).items():
            scores[seen] -= settings.get("presence_penalty", 0)
            scores[seen] -= count * settings.get("frequency_penalty", 0)
        assert scores[token] >= scores.max() - slack
        changed += token != plain.argmax()
    assert changed > 0, "the penalties made no difference, so this shows nothing"
