/* GGUF keeps only a name for what tokenizer.json spells out. These are the steps behind each name,
 * as the makers' own tokenizers have them. */
#include "base/math.h"
#include "text/tokenizer/recipe.h"

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define SYMBOLS " ?[^\\s\\p{L}\\p{N}]+"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

#define LLAMA3_WORDS CONTRACTION "|" LEAD "\\p{L}+|\\p{N}{1,3}|" SYMBOLS "[\\r\\n]*|" SPACES
#define QWEN2_WORDS CONTRACTION "|" LEAD "\\p{L}+|\\p{N}|" SYMBOLS "[\\r\\n]*|" SPACES
#define QWEN35_WORDS                                                                               \
    CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES
#define TEKKEN_WORDS                                                                               \
    LEAD UPPER "*" LOWER "+|" LEAD UPPER "+" LOWER "*|\\p{N}|" SYMBOLS "[\\r\\n/]*|" SPACES
#define GPT4O_WORDS                                                                                \
    LEAD UPPER "*" LOWER "+" CONTRACTION "?|" LEAD UPPER "+" LOWER "*" CONTRACTION                 \
               "?|\\p{N}{1,3}|" SYMBOLS "[\\r\\n/]*|" SPACES
#define DEEPSEEK3_WORDS                                                                            \
    "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+|"                       \
    " ?[\\p{P}\\p{S}]+[\\r\\n]*|" SPACES

enum {
    SPLITS_MAX = 5
};

typedef struct preset {
    const char *names;              /* each with a space on both sides */
    const char *before[SPLITS_MAX]; /* splits of the text */
    const char *after[SPLITS_MAX];  /* splits of its byte-level spelling */
    bool is_nfc;
    bool splits_punctuation; /* first of all */
    bool splits_as_gpt2;     /* between `before` and `after` */
    bool prefers_words;
    bool adds_bos; /* where the file does not say */
} preset;

static const preset presets[] = {
    {" gpt-2 phi-2 exaone4 jais gigachat a.x-4.0 mellum trillion granite-docling ",
     .splits_as_gpt2 = true},
    {" mpt olmo ", .is_nfc = true, .splits_as_gpt2 = true},
    {" smollm starcoder refact codeshell exaone minerva-7b ", {"\\p{N}"}, .splits_as_gpt2 = true},
    {" command-r ", {"\\p{N}"}, .is_nfc = true, .splits_as_gpt2 = true},
    {" falcon ", .splits_punctuation = true, .splits_as_gpt2 = true,
     .after = {"\\p{N}+", "[0-9][0-9][0-9]"}},
    {" llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2 ",
     {LLAMA3_WORDS},
     .prefers_words = true,
     .adds_bos = true},
    {" dbrx smaug-bpe ", .before = {LLAMA3_WORDS}},
    {" glm4 chatglm-bpe ", {LLAMA3_WORDS}, .prefers_words = true},
    {" qwen2 deepseek-r1-qwen megrez ", {QWEN2_WORDS}, .is_nfc = true},
    {" stablelm2 hunyuan grok-2 ", .before = {QWEN2_WORDS}},
    {" qwen35 ", {QWEN35_WORDS}, .is_nfc = true},
    {" tekken pixtral ", {TEKKEN_WORDS}, .prefers_words = true, .adds_bos = true},
    {" gpt-4o llama4 ", {GPT4O_WORDS}, .prefers_words = true},
    {" deepseek-coder ",
     .before = {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+",
                "[\\x{4E00}-\\x{9FA5}\\x{800}-\\x{4E00}\\x{AC00}-\\x{D7FF}]+", "\\p{N}"}},
    {" deepseek-v3 hunyuan-dense ",
     .before = {"\\p{N}{1,3}", "[\\x{4E00}-\\x{9FA5}\\x{3040}-\\x{30FF}]+", DEEPSEEK3_WORDS}},
};

static bool has_name(const preset *self, string name) {
    for (const char *space = self->names; space[1] != '\0';) {
        const char *start = space + 1;
        space = strchr(start, ' ');
        if (string_equal(name, (string){start, (size_t)(space - start)})) {
            return true;
        }
    }
    return false;
}

static bool add_splits(recipe *self, const char *const patterns[SPLITS_MAX]) {
    for (size_t i = 0; i < SPLITS_MAX && patterns[i] != NULL; i++) {
        if (!recipe_add_split(self, patterns[i], SPLIT_ISOLATED)) {
            return false;
        }
    }
    return true;
}

static bool apply(recipe *self, const preset *chosen, bool adds_space) {
    self->prefers_words = chosen->prefers_words;
    if (chosen->is_nfc &&
        !recipe_add_step(self, (text_step){.kind = STEP_NORMAL_FORM, .composes = true})) {
        return false;
    }
    self->normalizer_count = self->step_count;
    return (!chosen->splits_punctuation || recipe_add_punctuation(self, SPLIT_CONTIGUOUS)) &&
           add_splits(self, chosen->before) &&
           recipe_add_byte_level(self, adds_space, chosen->splits_as_gpt2) &&
           add_splits(self, chosen->after);
}

bool recipe_read_preset(recipe *self, string name, bool adds_space, bool *adds_bos) {
    if (name.length == 0 || string_is(name, "default")) {
        return error_set(self->error, PLIM_ERROR_UNSUPPORTED,
                         "tokenizer.ggml.pre names no pre-tokenizer, and a guess would give wrong "
                         "tokens; use a newer conversion of the model, or its safetensors");
    }
    for (size_t i = 0; i < COUNT_OF(presets); i++) {
        if (has_name(&presets[i], name)) {
            *adds_bos = presets[i].adds_bos;
            return apply(self, &presets[i], adds_space);
        }
    }
    return error_set(self->error, PLIM_ERROR_UNSUPPORTED,
                     "the pre-tokenizer '%.*s' is not supported in GGUF; the model's Hugging Face "
                     "folder describes it in full, and may work",
                     STRING_ARGUMENTS(name));
}
