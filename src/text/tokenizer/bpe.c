/* A word in the course of merging is one cell for each byte. Where a symbol starts, the cell holds
 * the rank of merging it with the next; its other cells hold INSIDE:
 *
 *     bytes    l    o    w    e    r
 *     cells   17    -    -   40   none        symbols "low", "e", "r"
 *
 * Above the cells stands a tree of minima, which finds the best merge. There are no links and no
 * queue, so the longest word costs little more than four bytes for each of its own. */
#include "text/tokenizer/bpe.h"

#include "base/math.h"

#define INSIDE UINT32_MAX

enum {
    FANOUT = 16,
    LEVELS_MAX = 16,
};

typedef struct merging {
    const bpe *model;
    string text;
    uint32_t *levels[LEVELS_MAX]; /* the cells, then the least of each FANOUT in the level below */
    size_t widths[LEVELS_MAX];
    size_t top; /* the first level no wider than FANOUT */
} merging;

static size_t letter_length(const bpe *self, char first) {
    uint8_t byte = (uint8_t)first;
    if (self->is_byte_level) {
        return 1;
    }
    return 1 + (size_t)(byte >= 0xC0) + (size_t)(byte >= 0xE0) + (size_t)(byte >= 0xF0);
}

static size_t symbol_end(const merging *word, size_t start) {
    do {
        start++;
    } while (start < word->text.length && word->levels[0][start] == INSIDE);
    return start;
}

static uint32_t rank_at(const merging *word, size_t start) {
    size_t middle = symbol_end(word, start);
    if (middle == word->text.length) {
        return BPE_NO_RANK;
    }
    string pair = string_slice(word->text, start, symbol_end(word, middle));
    plim_token token = vocabulary_find(word->model->vocabulary, pair);
    return token == NO_TOKEN ? BPE_NO_RANK : bpe_rank(word->model, token, middle - start);
}

/* The place of the least value in one group of a level; the leftmost of equals. */
static size_t least_in_group(const merging *word, size_t level, size_t group) {
    const uint32_t *values = word->levels[level];
    size_t least = group * FANOUT;
    size_t end = MIN(least + FANOUT, word->widths[level]);
    for (size_t i = least + 1; i < end; i++) {
        least = values[i] < values[least] ? i : least;
    }
    return least;
}

/* Brings the tree up to date with the cells from `first` to `last`. */
static void refresh(merging *word, size_t first, size_t last) {
    for (size_t level = 0; level < word->top; level++) {
        first /= FANOUT;
        last /= FANOUT;
        for (size_t group = first; group <= last; group++) {
            word->levels[level + 1][group] =
                word->levels[level][least_in_group(word, level, group)];
        }
    }
}

static bool start_merging(merging *word, arena *workspace) {
    size_t length = word->text.length;
    word->top = 0;
    for (size_t width = length;; width = divide_up(width, FANOUT), word->top++) {
        word->widths[word->top] = width;
        word->levels[word->top] = arena_take(workspace, width, sizeof(uint32_t));
        if (word->levels[word->top] == NULL) {
            return false;
        }
        if (width <= FANOUT) {
            break;
        }
    }
    uint32_t *cells = word->levels[0];
    memset(cells, 0xFF, length * sizeof(uint32_t));
    for (size_t i = 0; i < length; i += letter_length(word->model, word->text.data[i])) {
        cells[i] = BPE_NO_RANK;
    }
    for (size_t i = 0; i < length; i = symbol_end(word, i)) {
        cells[i] = rank_at(word, i);
    }
    refresh(word, 0, length - 1);
    return true;
}

static bool merge_best_pair(merging *word) {
    size_t start = 0;
    for (size_t level = word->top + 1; level-- > 0;) {
        start = least_in_group(word, level, start);
    }
    uint32_t *cells = word->levels[0];
    if (cells[start] >= BPE_NO_RANK) {
        return false;
    }
    size_t middle = symbol_end(word, start);
    cells[middle] = INSIDE;
    cells[start] = rank_at(word, start);
    size_t previous = start;
    if (start > 0) {
        do {
            previous--;
        } while (cells[previous] == INSIDE);
        cells[previous] = rank_at(word, previous);
    }
    refresh(word, previous, middle);
    return true;
}

static bool has_byte_tokens(const bpe *self, string letter) {
    for (size_t i = 0; i < letter.length; i++) {
        if (self->byte_tokens[(uint8_t)letter.data[i]] == NO_TOKEN) {
            return false;
        }
    }
    return true;
}

static void put_symbol(const bpe *self, string symbol, bool *after_unknown, token_sink *sink) {
    plim_token token = vocabulary_find(self->vocabulary, symbol);
    bool is_unknown = token == NO_TOKEN && !has_byte_tokens(self, symbol);
    if (token != NO_TOKEN) {
        sink_put(sink, token);
    } else if (!is_unknown) {
        for (size_t i = 0; i < symbol.length; i++) {
            sink_put(sink, self->byte_tokens[(uint8_t)symbol.data[i]]);
        }
    } else if (self->unknown != NO_TOKEN && !(self->fuses_unknown && *after_unknown)) {
        sink_put(sink, self->unknown);
    }
    *after_unknown = is_unknown;
}

static bool encode_part(bpe *self, string text, arena workspace, bool *after_unknown,
                        token_sink *sink) {
    plim_token whole = vocabulary_find(self->vocabulary, text);
    if (whole != NO_TOKEN && self->is_reachable[whole]) {
        sink_put(sink, whole);
        *after_unknown = false;
        return true;
    }
    merging word;
    word.model = self;
    word.text = text;
    if (!start_merging(&word, &workspace)) {
        return false;
    }
    while (merge_best_pair(&word)) {
    }
    if (whole != NO_TOKEN) {
        self->is_reachable[whole] = symbol_end(&word, 0) == text.length;
    }
    for (size_t start = 0, end; start < text.length; start = end) {
        end = symbol_end(&word, start);
        put_symbol(self, string_slice(text, start, end), after_unknown, sink);
    }
    return true;
}

/* The first place after `start` that no token can span. SentencePiece models are given a whole
 * text as one word, and this cuts it at nearly every space. */
static size_t part_end(const bpe *self, string word, size_t start) {
    size_t end = start + letter_length(self, word.data[start]);
    for (; end < word.length; end += letter_length(self, word.data[end])) {
        uint32_t pair = (uint8_t)word.data[end - 1] * 256U + (uint8_t)word.data[end];
        if ((self->neighbours[pair / 64] >> pair % 64 & 1) == 0) {
            break;
        }
    }
    return end;
}

/* Letters that cannot be written go before merging, so that their neighbours meet. */
static size_t drop_letters(const bpe *self, char *text, size_t length) {
    size_t kept = 0;
    for (size_t start = 0; start < length;) {
        string letter = {text + start, letter_length(self, text[start])};
        if (has_byte_tokens(self, letter) ||
            vocabulary_find(self->vocabulary, letter) != NO_TOKEN) {
            memmove(text + kept, letter.data, letter.length);
            kept += letter.length;
        }
        start += letter.length;
    }
    return kept;
}

static bool needs_copy(const bpe *self) {
    return self->word_spelling != SPELLING_LITERAL || self->drops_letters;
}

uint64_t bpe_workspace_bytes(const bpe *self, uint64_t word_bytes) {
    /* Each level is rounded up by less than one value, and one more covers alignment. */
    uint64_t values = size_add(word_bytes, word_bytes / (FANOUT - 1) + LEVELS_MAX + 1);
    return size_add(size_multiply(values, sizeof(uint32_t)), needs_copy(self) ? word_bytes : 0);
}

bool bpe_encode(bpe *self, string word, arena *workspace, token_sink *sink) {
    char *copy = NULL;
    if (needs_copy(self)) {
        copy = arena_take(workspace, spelling_decode(self->word_spelling, word, NULL), 1);
        if (copy == NULL) {
            return false;
        }
        word = (string){copy, spelling_decode(self->word_spelling, word, copy)};
    }
    plim_token whole = self->prefers_words ? vocabulary_find(self->vocabulary, word) : NO_TOKEN;
    if (whole != NO_TOKEN) {
        sink_put(sink, whole);
        return true;
    }
    if (copy != NULL && self->drops_letters) {
        word.length = drop_letters(self, copy, word.length);
    }
    bool after_unknown = false;
    for (size_t start = 0, end; start < word.length; start = end) {
        end = part_end(self, word, start);
        if (!encode_part(self, string_slice(word, start, end), *workspace, &after_unknown, sink)) {
            return false;
        }
    }
    return true;
}
