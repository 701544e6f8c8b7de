#include "words.h"

#include <limits.h>
#include <string.h>
#include <strings.h>

#include "unicode.h"

static const word_rules RULES[] = {{"smollm", 1}, {"qwen2", 1, true}, {"llama-bpe", 3, true, true}};

const word_rules *find_word_rules(const char *name) {
    for (size_t i = 0; i < COUNT(RULES); i++)
        if (strcmp(name, RULES[i].name) == 0) return &RULES[i];
    FAIL("the pre-tokenizer \"%s\" is not implemented; smollm, qwen2 and llama-bpe are", name);
}

character first_character(const char *string) {
    const unsigned char *bytes = (const unsigned char *)string;
    if (*bytes < 0xC0) return (character){*bytes < 0x80 ? *bytes : 0xFFFD, 1};
    const size_t size = *bytes < 0xE0 ? 2 : *bytes < 0xF0 ? 3 : 4;
    uint32_t code = *bytes & 0x7F >> size;
    for (size_t i = 1; i < size; code = code << 6 | (bytes[i++] & 0x3F))
        if ((bytes[i] & 0xC0) != 0x80) return (character){0xFFFD, 1};
    return (character){code, size};
}

typedef enum kind { END, LETTER, NUMBER, NEWLINE, SPACE, SYMBOL } kind;

static bool is_among(uint32_t code, const uint32_t *bounds, size_t count) {
    size_t passed = 0;
    while (passed < count && bounds[passed] <= code) passed++;
    return passed % 2;
}

static kind kind_at(const char *at) {
    const uint32_t code = first_character(at).code;
    if (!*at) return END;
    if (code == '\r' || code == '\n') return NEWLINE;
    if (is_among(code, LETTERS, COUNT(LETTERS))) return LETTER;
    if (is_among(code, NUMBERS, COUNT(NUMBERS))) return NUMBER;
    return is_among(code, SPACES, COUNT(SPACES)) ? SPACE : SYMBOL;
}

static const char *skip(const char *at, kind wanted, int most) {
    while (most-- > 0 && kind_at(at) == wanted) at += first_character(at).size;
    return at;
}

/* Follows these patterns. smollm takes each digit out before it applies the first.
 *
 *     GPT-2  's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
 *     GPT-4  (?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,digits}| ?[^\s\p{L}\p{N}]+[\r\n]*
 *            |\s*[\r\n]+|\s+(?!\S)|\s+ */
const char *end_of_word(const word_rules *rules, const char *start) {
    static const char *const endings[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
    for (size_t i = 0; i < COUNT(endings); i++)
        if ((rules->is_gpt4 ? strncasecmp : strncmp)(start, endings[i], strlen(endings[i])) == 0)
            return start + strlen(endings[i]);
    const kind first = kind_at(start);
    if (first == NUMBER) return skip(start, NUMBER, rules->digits);

    const char *after_space = start + (*start == ' ');
    const char *letters = rules->is_gpt4 && first >= SPACE ? skip(start, first, 1) : after_space;
    if (kind_at(letters) == LETTER) return skip(letters, LETTER, INT_MAX);
    if (kind_at(after_space) == SYMBOL)
        return skip(skip(after_space, SYMBOL, INT_MAX), NEWLINE, rules->is_gpt4 ? INT_MAX : 0);

    const char *end = start, *last = start, *line = NULL;
    for (; kind_at(end) == SPACE || kind_at(end) == NEWLINE; last = end, end += first_character(end).size)
        if (kind_at(end) == NEWLINE) line = end + 1;
    if (rules->is_gpt4 && line) return line;
    const bool ends_text = kind_at(end) == END || (!rules->is_gpt4 && kind_at(end) == NUMBER);
    return ends_text || last == start ? end : last; /* the last space goes with the next word */
}
