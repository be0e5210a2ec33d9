/* Byte-pair encoding: a word starts as letters, and the best pair of neighbours merges until none
 * can. A letter is a byte in a byte-level vocabulary and a character in any other. */
#ifndef TEXT_TOKENIZER_BPE_H
#define TEXT_TOKENIZER_BPE_H

#include "text/tokenizer/sink.h"
#include "text/tokenizer/vocabulary.h"

/* One way to make a token: from its first `left_bytes` and the rest. Its index is its rank. */
typedef struct bpe_merge {
    uint32_t left_bytes : 10;
    uint32_t next : 22; /* another way to make the same token, or MERGES_MAX */
} bpe_merge;

typedef struct bpe {
    const vocabulary *vocabulary;
    spelling word_spelling; /* of the words that it is given */
    bool is_byte_level;
    bool prefers_words;

    /* [token]: the first of its merges, or where `merges` is NULL, the rank of making it. */
    uint32_t *ranks;
    bpe_merge *merges;
    /* [token]: its own bytes have been seen to merge into it, so they need not do so again. */
    bool *is_reachable;
    /* A bit for each two bytes that are neighbours in some token. Nothing merges across others. */
    uint64_t neighbours[256 * 256 / 64];

    /* For a letter that has no token: its bytes' tokens, or else `unknown`, or else nothing. */
    plim_token byte_tokens[256];
    plim_token unknown;
    bool fuses_unknown;
    bool drops_letters;
} bpe;

bool bpe_build(bpe *self, const vocabulary *tokens, spelling word_spelling, const recipe *source);

#define BPE_NO_RANK (UINT32_MAX - 1)

/* When `token` is made from its first `left_bytes` and the rest: lower is sooner. */
static inline uint32_t bpe_rank(const bpe *self, plim_token token, size_t left_bytes) {
    uint32_t rank = self->ranks[token];
    if (self->merges == NULL) {
        return rank;
    }
    while (rank != MERGES_MAX && self->merges[rank].left_bytes != left_bytes) {
        rank = self->merges[rank].next;
    }
    return rank == MERGES_MAX ? BPE_NO_RANK : rank;
}

/* What bpe_encode takes from its arena for a word that stands for this many bytes. */
uint64_t bpe_workspace_bytes(const bpe *self, uint64_t word_bytes);

/* O(n log n). False if the workspace is too small; the caller gives back what was taken. */
bool bpe_encode(bpe *self, string word, arena *workspace, token_sink *sink);

#endif
