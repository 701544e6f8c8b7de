#include "translate/lexer.h"

/* Joins lines that end in a backslash. Their newlines are put after the joined line, to keep the count. */
static const char *spliced(translation *t, const char *text) {
    char *joined = tw_zeros(t, strlen(text) + 1), *to = joined;
    for (int owed = 0; *text; text++) {
        const int ending = *text != '\\' ? 0 : text[1] == '\n' ? 1 : tw_starts_with(text + 1, "\r\n") ? 2 : 0;
        if (ending) {
            text += ending, owed++;
            continue;
        }
        *to++ = *text;
        for (; *text == '\n' && owed > 0; owed--) *to++ = '\n';
    }
    return joined;
}

lexer tw_open_lexer(translation *t, const char *text) {
    return (lexer){t, tw_zeros(t, TW_SYMBOL_BUCKETS * sizeof(symbol *)), spliced(t, text), t->at,
                   .starts_line = true};
}

static bool is_digit(char c) { return c >= '0' && c <= '9'; }
static bool is_letter(char c) { return c == '_' || c & 0x80 || ((c | 32) >= 'a' && (c | 32) <= 'z'); }

static size_t numeral_length(const char *text) {
    size_t length = 1;
    while (is_letter(text[length]) || is_digit(text[length]) || text[length] == '.' ||
           ((text[length] == '+' || text[length] == '-') && strchr("eEpP", text[length - 1])))
        length++;
    return length;
}

/* 0 if the quote is not closed on its line. */
static size_t quoted_length(const char *text) {
    for (size_t i = 1; text[i] && text[i] != '\n'; i += text[i] == '\\' && !strchr("\n", text[i + 1]) ? 2 : 1)
        if (text[i] == text[0]) return i + 1;
    return 0;
}

static size_t punctuation_length(const char *text) {
    if (tw_starts_with(text, "<<=") || tw_starts_with(text, ">>=") || tw_starts_with(text, "...")) return 3;
    if (text[1] == '=' && strchr("+-*/%&|^<>=!", text[0])) return 2;
    return (text[1] == text[0] && strchr("+-&|<>#", text[0])) || tw_starts_with(text, "->") ? 2 : 1;
}

static token_kind measure(const char *text, size_t *length) {
    *length = 0;
    if (!*text) return END_OF_TEXT;
    if (is_digit(*text) || (*text == '.' && is_digit(text[1])))
        return *length = numeral_length(text), NUMERAL;
    while (is_letter(text[*length]) || is_digit(text[*length])) ++*length;
    if (*length) return WORD;
    if ((*text == '"' || *text == '\'') && (*length = quoted_length(text)))
        return *text == '"' ? STRING : CHARACTER;
    return *length = punctuation_length(text), PUNCTUATION;
}

static symbol *intern(const lexer *from, const char *text, size_t length, token_kind kind) {
    uint64_t hash = 0;
    for (size_t i = 0; i < length; i++) hash = tw_mix(hash, (unsigned char)text[i]);
    symbol **link = &from->symbols[hash % TW_SYMBOL_BUCKETS];
    for (; *link && !tw_is_word(text, length, (*link)->spelling); link = &(*link)->next) tw_spend(from->t, 1);
    if (*link) return *link;
    *link = tw_zeros(from->t, sizeof **link + length + 1);
    (*link)->kind = kind;
    memcpy((*link)->spelling, text, length);
    return *link;
}

symbol *tw_symbol(const lexer *from, const char *text) {
    size_t length;
    const token_kind kind = measure(text, &length);
    return text[length] ? NULL : intern(from, text, length, kind);
}

bool tw_is_at_line_end(lexer *from) {
    static const char BYTE_ORDER_MARK[] = "\xef\xbb\xbf";
    for (const char *at = from->next;; from->next = at, from->follows_space = true) {
        if (*at && strchr(" \t\r\f\v", *at)) {
            at++;
        } else if (tw_starts_with(at, BYTE_ORDER_MARK)) {
            at += strlen(BYTE_ORDER_MARK);
        } else if (tw_starts_with(at, "//")) {
            at += strcspn(at, "\n");
        } else if (tw_starts_with(at, "/*")) {
            const char *end = strstr(at + 2, "*/");
            from->t->at = from->at;
            if (!end) tw_reject(from->t, "this comment never ends");
            for (; at < end + 2; at++) from->at.line += *at == '\n';
        } else {
            return !*at || *at == '\n';
        }
    }
}

token tw_lex(lexer *from) {
    while (tw_is_at_line_end(from) && *from->next)
        from->next++, from->at.line++, from->starts_line = from->follows_space = true;
    size_t length;
    const token_kind kind = measure(from->next, &length);
    const token read = {intern(from, from->next, length, kind), from->at, from->follows_space,
                        from->starts_line};
    from->next += length, from->follows_space = from->starts_line = false;
    return read;
}
