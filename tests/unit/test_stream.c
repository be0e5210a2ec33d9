#include "base/math.h"
#include "base/writer.h"
#include "text/stream.h"
#include "unit.h"

/* Feeds the input in pieces of every length, and expects the same valid text each time. */
static void expect(const char *input, const char *const *stops, const char *expected,
                   bool stopped) {
    stop_set set = {0};
    for (; stops != NULL && *stops != NULL; stops++) {
        stops_add(&set, string_from(*stops));
    }
    string whole = string_from(input);
    for (size_t piece_bytes = 1; piece_bytes <= whole.length; piece_bytes++) {
        char joined[256] = {0};
        char storage[STREAM_TEXT_BYTES_MAX];
        writer output = writer_over(joined, sizeof joined - 1);
        text_stream stream = {0};
        for (size_t start = 0; start < whole.length; start += piece_bytes) {
            string piece = string_slice(whole, start, MIN(start + piece_bytes, whole.length));
            string text = stream_push(&stream, &set, piece, storage);
            assert_int_equal(utf8_valid_length(text), text.length);
            writer_append(&output, text);
        }
        assert_true(stream.has_stopped == stopped);
        writer_append(&output, stream_finish(&stream, storage));
        assert_string_equal(joined, expected);
    }
}

#define STOPS(...) ((const char *const[]){__VA_ARGS__, NULL})

TEST(text_ends_before_a_stop_string) {
    expect("red green blue", STOPS("een bl"), "red gr", true);
    expect("aaab", STOPS("aab"), "a", true);
    expect("a\xC3\xA9\xC3\xA8z", STOPS("\xC3\xA8"), "a\xC3\xA9", true);
}

TEST(a_held_start_of_a_stop_string_comes_out) {
    expect("red green blue", STOPS("een blX"), "red green blue", false);
    expect("red green", STOPS("een bl", ""), "red green", false);
}

TEST(the_stop_string_that_is_complete_first_wins) {
    expect("abcdef", STOPS("bcde", "cd"), "ab", true);
    expect("abcdef", STOPS("cd", "bcd"), "a", true);
}

TEST(characters_are_whole_and_bad_bytes_are_replaced) {
    expect("a\xF0\x9F\x98\x80z", NULL, "a\xF0\x9F\x98\x80z", false);
    expect("a\xF0\x9F\x98", NULL, "a" UTF8_REPLACEMENT, false);
    expect("\xF0\x9Fz\xFF", NULL, UTF8_REPLACEMENT "z" UTF8_REPLACEMENT, false);
    expect("\xED\xA0\x80", NULL, UTF8_REPLACEMENT UTF8_REPLACEMENT UTF8_REPLACEMENT, false);
    expect("\xC0\xAF", NULL, UTF8_REPLACEMENT UTF8_REPLACEMENT, false);
}

TEST(the_worst_token_fits_behind_the_longest_held_text) {
    char stop[PLIM_STOP_BYTES_MAX];
    char token[TOKEN_BYTES_MAX];
    char storage[STREAM_TEXT_BYTES_MAX];
    memset(stop, 'a', sizeof stop);
    memset(token, 0xFF, sizeof token);
    stop_set set = {0};
    stops_add(&set, (string){stop, sizeof stop});
    text_stream stream = {0};
    assert_int_equal(stream_push(&stream, &set, (string){stop, sizeof stop - 1}, storage).length,
                     0);
    assert_int_equal(stream_push(&stream, &set, string_from("\xF0\x9F\x98"), storage).length, 0);
    assert_int_equal(stream_push(&stream, &set, (string){token, sizeof token}, storage).length,
                     sizeof stop - 1 + 3 * (1 + sizeof token));
}

TEST(only_the_first_space_is_dropped) {
    char storage[STREAM_TEXT_BYTES_MAX];
    text_stream stream = {.drops_space = true};
    assert_int_equal(stream_push(&stream, NULL, string_from(""), storage).length, 0);
    assert_true(string_is(stream_push(&stream, NULL, string_from(" one"), storage), "one"));
    assert_true(string_is(stream_push(&stream, NULL, string_from(" two"), storage), " two"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_ends_before_a_stop_string),
        cmocka_unit_test(a_held_start_of_a_stop_string_comes_out),
        cmocka_unit_test(the_stop_string_that_is_complete_first_wins),
        cmocka_unit_test(characters_are_whole_and_bad_bytes_are_replaced),
        cmocka_unit_test(the_worst_token_fits_behind_the_longest_held_text),
        cmocka_unit_test(only_the_first_space_is_dropped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
