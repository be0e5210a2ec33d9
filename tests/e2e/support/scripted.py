"""A SentencePiece model whose next token follows from the last one alone, by a table."""

import json
from itertools import pairwise

import numpy as np
from tokenizers import Tokenizer, decoders, models, normalizers, processors

from support.models import CHATML, TinyModel

SHIP = [f"<0x{byte:02X}>" for byte in "🚢".encode()]
# Each token is followed by the next in its row, and any other by the end of the sequence.
SCRIPTS = [
    ["▁colours", "red", "▁green", "▁blue"],
    ["▁one", "▁two", "▁three", "▁four"],
    ["▁ship", *SHIP, "!"],
    ["<0x0A>", "Ahoy", '"', "\\", "<0x01>", "▁there"],  # a chat's prompt ends with a newline
]
IMPOSSIBLE = "▁never"  # has a logit of minus infinity
POISON = "▁nan"  # makes every logit after it NaN


def _tokenizer():
    words = [word for script in SCRIPTS for word in script if not word.startswith("<")]
    words += [IMPOSSIBLE, POISON]
    prefixes = [word[:end] for word in words for end in range(2, len(word) + 1)]
    # Words that start with a space are joined first, or "▁three" would lose its "re" to "red".
    prefixes = sorted(set(prefixes), key=lambda prefix: (prefix[0] != "▁", prefix))
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokens += [*sorted(set("".join(words))), *prefixes]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    merges = [(prefix[:-1], prefix[-1]) for prefix in prefixes]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1, 0),
        ]
    )
    tokenizer.add_special_tokens(tokens[:3])
    return tokenizer


def write_scripted_model(folder):
    """With no layer adding anything, the head sees the last token's embedding: a one-hot code."""
    tokenizer = _tokenizer()
    index_of = tokenizer.token_to_id
    model = TinyModel.make(vocab_size=tokenizer.get_vocab_size(), num_hidden_layers=1)
    for values in model.weights.values():
        values[...] = 1 if values.ndim == 1 else 0
    embedding, head = model.weights["model.embed_tokens.weight"], model.weights["lm_head.weight"]
    embedding[:, 0] = 1
    head[index_of("</s>"), 0] = 3
    pairs = [pair for script in SCRIPTS for pair in pairwise(script)]
    for code, (token, following) in enumerate(pairs, 1):
        embedding[index_of(token), [0, code]] = 0, 1
        head[index_of(following), code] = 3
    head[index_of(IMPOSSIBLE)] = np.finfo(np.float32).min
    embedding[index_of(POISON)] = np.nan

    folder = model.write_folder(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": CHATML}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder
