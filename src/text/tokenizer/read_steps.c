/* The normalizer, pre-tokenizer and post-processor of tokenizer.json. Each is a tree of components
 * whose branches have the type "Sequence". */
#include "base/math.h"
#include "text/tokenizer/recipe.h"

typedef struct component {
    const char *type;
    bool (*read)(recipe *self, yyjson_val *settings);
} component;

typedef struct section {
    const char *key;
    const char *sequence_key;
    const component *components; /* ended by a NULL type */
} section;

static bool get_switch(yyjson_val *settings, const char *key, bool otherwise) {
    yyjson_val *value = json_get(settings, key);
    return yyjson_is_bool(value) ? yyjson_get_bool(value) : otherwise;
}

static bool get_string(recipe *self, yyjson_val *settings, const char *key, string *text) {
    *text = json_string(json_get(settings, key));
    return text->data != NULL ||
           error_set(self->error, PLIM_ERROR_FILE, "'%s' is missing, or is not a string", key);
}

static bool get_pattern(recipe *self, yyjson_val *settings, text_step *step) {
    yyjson_val *choice = json_get(settings, "pattern");
    step->is_literal = json_get(choice, "String") != NULL;
    return get_string(self, choice, step->is_literal ? "String" : "Regex", &step->source);
}

static bool get_behavior(recipe *self, yyjson_val *settings, split_behavior *behavior) {
    static const char *const names[SPLIT_BEHAVIOR_COUNT] = {
        "Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"};
    string name = string_from(names[SPLIT_ISOLATED]);
    if (json_get(settings, "behavior") != NULL && !get_string(self, settings, "behavior", &name)) {
        return false;
    }
    for (*behavior = 0; *behavior < SPLIT_BEHAVIOR_COUNT; ++*behavior) {
        if (string_is(name, names[*behavior])) {
            return true;
        }
    }
    return error_set(self->error, PLIM_ERROR_UNSUPPORTED, "the behavior '%.*s' is not supported",
                     STRING_ARGUMENTS(name));
}

static bool read_normal_form(recipe *self, yyjson_val *settings) {
    string type = json_string(json_get(settings, "type"));
    text_step step = {.kind = STEP_NORMAL_FORM,
                      .composes = string_ends_with(type, "C"),
                      .folds_compatible = string_starts_with(type, "NFK")};
    return recipe_add_step(self, step);
}

static bool read_prepend(recipe *self, yyjson_val *settings) {
    text_step step = {.kind = STEP_PREFIX};
    return get_string(self, settings, "prepend", &step.text) && recipe_add_step(self, step);
}

static bool read_replace(recipe *self, yyjson_val *settings) {
    text_step step = {.kind = STEP_REPLACE};
    if (!get_pattern(self, settings, &step) || !get_string(self, settings, "content", &step.text)) {
        return false;
    }
    bool marks_spaces = string_is(step.source, " ") && string_is(step.text, SPACE_MARKER);
    return marks_spaces ? recipe_add_space_marker(self) : recipe_add_step(self, step);
}

static bool read_split(recipe *self, yyjson_val *settings) {
    text_step step = {.kind = STEP_SPLIT, .inverts = get_switch(settings, "invert", false)};
    return get_pattern(self, settings, &step) && get_behavior(self, settings, &step.behavior) &&
           recipe_add_step(self, step);
}

static bool read_byte_level(recipe *self, yyjson_val *settings) {
    return recipe_add_byte_level(self, get_switch(settings, "add_prefix_space", true),
                                 get_switch(settings, "use_regex", true));
}

static bool read_digits(recipe *self, yyjson_val *settings) {
    bool one_by_one = get_switch(settings, "individual_digits", false);
    return recipe_add_split(self, one_by_one ? "\\p{N}" : "\\p{N}+", SPLIT_ISOLATED);
}

static bool read_punctuation(recipe *self, yyjson_val *settings) {
    split_behavior behavior;
    return get_behavior(self, settings, &behavior) && recipe_add_punctuation(self, behavior);
}

static bool read_metaspace(recipe *self, yyjson_val *settings) {
    string marker;
    string scheme =
        string_from(get_switch(settings, "add_prefix_space", true) ? "always" : "never");
    if (!get_string(self, settings, "replacement", &marker) ||
        (json_get(settings, "prepend_scheme") != NULL &&
         !get_string(self, settings, "prepend_scheme", &scheme))) {
        return false;
    }
    text_step prefix = {.kind = STEP_PREFIX,
                        .text = marker,
                        .unless_spaced = true,
                        .only_first = string_is(scheme, "first")};
    bool prepends = prefix.only_first || string_is(scheme, "always");
    if (!string_is(marker, SPACE_MARKER) || !(prepends || string_is(scheme, "never"))) {
        return error_set(self->error, PLIM_ERROR_UNSUPPORTED,
                         "the replacement '%.*s' with the prepend_scheme '%.*s' is not supported",
                         STRING_ARGUMENTS(marker), STRING_ARGUMENTS(scheme));
    }
    return (!prepends || recipe_add_step(self, prefix)) && recipe_add_space_marker(self) &&
           (!get_switch(settings, "split", true) ||
            recipe_add_split(self, SPACE_MARKER, SPLIT_MERGED_WITH_NEXT));
}

static bool add_affix(recipe *self, affix *side, yyjson_val *id) {
    int64_t token;
    if (!json_integer(id, &token)) {
        return error_set(self->error, PLIM_ERROR_FILE, "a special token has no id");
    }
    return recipe_add_affix(self, side, token);
}

/* "single" lists what a lone text becomes: special tokens, and the text itself as "Sequence". */
static bool read_template(recipe *self, yyjson_val *settings) {
    affix inner = self->prefix;
    self->prefix.count = 0;
    size_t texts = 0;
    yyjson_arr_iter items = yyjson_arr_iter_with(json_get(settings, "single"));
    for (yyjson_val *item; (item = yyjson_arr_iter_next(&items)) != NULL;) {
        if (json_get(item, "Sequence") != NULL) {
            texts++;
            continue;
        }
        string name;
        if (!get_string(self, json_get(item, "SpecialToken"), "id", &name)) {
            return false;
        }
        yyjson_val *special =
            yyjson_obj_getn(json_get(settings, "special_tokens"), name.data, name.length);
        yyjson_val *ids = json_get(special, "ids");
        for (size_t i = 0; i < MAX(yyjson_arr_size(ids), 1); i++) {
            affix *side = texts == 0 ? &self->prefix : &self->suffix;
            if (!add_affix(self, side, yyjson_arr_get(ids, i))) {
                return false;
            }
        }
    }
    for (uint32_t i = 0; i < inner.count; i++) {
        if (!recipe_add_affix(self, &self->prefix, inner.tokens[i])) {
            return false;
        }
    }
    return texts == 1 || error_set(self->error, PLIM_ERROR_FILE,
                                   "'single' holds the text %zu times, not once", texts);
}

/* "cls" and "sep" are each a spelling and an id. */
static bool read_cls_and_sep(recipe *self, yyjson_val *settings) {
    return add_affix(self, &self->prefix, yyjson_arr_get(json_get(settings, "cls"), 1)) &&
           add_affix(self, &self->suffix, yyjson_arr_get(json_get(settings, "sep"), 1));
}

static bool read_tree(recipe *self, const section *part, yyjson_val *node) {
    string type;
    if (!get_string(self, node, "type", &type)) {
        return false;
    }
    if (string_is(type, "Sequence")) {
        yyjson_val *list = json_get(node, part->sequence_key);
        bool sound = yyjson_is_arr(list) || error_set(self->error, PLIM_ERROR_FILE,
                                                      "'%s' is not a list", part->sequence_key);
        yyjson_arr_iter items = yyjson_arr_iter_with(list);
        while (sound && yyjson_arr_iter_has_next(&items)) {
            sound = read_tree(self, part, yyjson_arr_iter_next(&items));
        }
        return sound;
    }
    for (const component *known = part->components; known->type != NULL; known++) {
        if (string_is(type, known->type)) {
            return known->read == NULL || known->read(self, node) ||
                   error_wrap(self->error, "%s", known->type);
        }
    }
    return error_set(self->error, PLIM_ERROR_UNSUPPORTED, "'%.*s' is not supported",
                     STRING_ARGUMENTS(type));
}

static bool read_section(recipe *self, yyjson_val *root, section part) {
    yyjson_val *tree = json_get(root, part.key);
    return tree == NULL || read_tree(self, &part, tree) || error_wrap(self->error, "%s", part.key);
}

bool recipe_read_steps(recipe *self, yyjson_val *root) {
    static const component normalizers[] = {
        {"NFC", read_normal_form},
        {"NFD", read_normal_form},
        {"NFKC", read_normal_form},
        {"NFKD", read_normal_form},
        {"Prepend", read_prepend},
        {"Replace", read_replace},
        {0},
    };
    static const component pre_tokenizers[] = {
        {"Split", read_split},         {"ByteLevel", read_byte_level},
        {"Digits", read_digits},       {"Punctuation", read_punctuation},
        {"Metaspace", read_metaspace}, {0},
    };
    static const component post_processors[] = {
        {"TemplateProcessing", read_template},
        {"BertProcessing", read_cls_and_sep},
        {"RobertaProcessing", read_cls_and_sep},
        {"ByteLevel", NULL}, /* changes only offsets */
        {0},
    };
    if (!read_section(self, root, (section){"normalizer", "normalizers", normalizers})) {
        return false;
    }
    self->normalizer_count = self->step_count;
    return read_section(self, root, (section){"pre_tokenizer", "pretokenizers", pre_tokenizers}) &&
           read_section(self, root, (section){"post_processor", "processors", post_processors});
}
