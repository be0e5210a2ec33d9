#include "text/tokenizer/spelling.h"

/* Bytes that print in Latin-1 stand for themselves. The others are numbered from U+0100:
 *
 *     00..20 -> 100..120      7F..A0 -> 121..142      AD -> 143
 */
uint32_t spelling_of_byte(uint8_t byte) {
    if (byte <= 0x20) {
        return 0x100U + byte;
    }
    if (byte >= 0x7F && byte <= 0xA0) {
        return 0x121U + byte - 0x7F;
    }
    return byte == 0xAD ? 0x143 : byte;
}

static int32_t byte_of_spelling(int32_t code_point) {
    if (code_point < 0 || code_point > 0x143) {
        return -1;
    }
    if (code_point < 0x100) {
        return spelling_of_byte((uint8_t)code_point) < 0x100 ? code_point : -1;
    }
    if (code_point <= 0x120) {
        return code_point - 0x100;
    }
    return code_point == 0x143 ? 0xAD : code_point - 0x121 + 0x7F;
}

size_t spelling_decode(spelling kind, string spelled, char *bytes) {
    size_t length = 0;
    for (size_t offset = 0; offset < spelled.length; length++) {
        string rest = string_slice(spelled, offset, spelled.length);
        int32_t byte = (uint8_t)rest.data[0];
        size_t used = 1;
        if (kind == SPELLING_BYTES) {
            byte = byte_of_spelling(utf8_decode(rest, &used));
        } else if (kind == SPELLING_SPACE_MARKER && string_starts_with(rest, SPACE_MARKER)) {
            byte = ' ';
            used = strlen(SPACE_MARKER);
        }
        if (byte < 0) {
            return MISSPELLED;
        }
        if (bytes != NULL) {
            bytes[length] = (char)byte;
        }
        offset += used;
    }
    return length;
}

static int digit_value(char digit) {
    if (digit >= '0' && digit <= '9') {
        return digit - '0';
    }
    return digit >= 'A' && digit <= 'F' ? digit - 'A' + 10 : -1;
}

int spelling_parse_byte(string spelled) {
    if (spelled.length != 6 || !string_starts_with(spelled, "<0x") || spelled.data[5] != '>') {
        return -1;
    }
    int high = digit_value(spelled.data[3]);
    int low = digit_value(spelled.data[4]);
    return high < 0 || low < 0 ? -1 : high * 16 + low;
}
