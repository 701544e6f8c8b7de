/* Numbers, characters and strings. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "translate/parser.h"

static const char DIGITS[] = "0123456789", HEX_DIGITS[] = "0123456789abcdefABCDEF";

static _Noreturn void reject_literal(parser *p, const char *text) {
    tw_reject(p->t, "%s is not a valid constant", text);
}

/* The point is taken out and the exponent lowered, since strtod() wants the locale's point. */
static node *float_literal(parser *p, const char *text, bool is_hex) {
    enum { FARTHEST = 1 << 30, EXPONENT_BYTES = 32 };
    const char *digits = is_hex ? HEX_DIGITS : DIGITS, mark = is_hex ? 'p' : 'e';
    const size_t whole = is_hex ? 2 + strspn(text + 2, digits) : strspn(text, digits);
    const char *fraction = text + whole + (text[whole] == '.');
    const size_t places = strspn(fraction, digits);
    char *end = (char *)fraction + places, *plain = tw_zeros(p->t, whole + places + EXPONENT_BYTES);
    int64_t exponent = 0;
    if ((*end | 32) == mark && strspn(end + 1 + (end[1] == '+' || end[1] == '-'), DIGITS))
        exponent = tw_max(-FARTHEST, tw_min(strtoll(end + 1, &end, 10), FARTHEST));
    else if (is_hex)
        reject_literal(p, text);
    const bool has_suffix = *end == 'f' || *end == 'F';
    if (end[has_suffix]) reject_literal(p, text);
    memcpy(plain, text, whole), memcpy(plain + whole, fraction, places);
    snprintf(plain + whole + places, EXPONENT_BYTES, "%c%" PRId64, mark,
             exponent - (int64_t)places * (is_hex ? 4 : 1));
    /* As in OpenCL, every literal is an f32 on a device without f64. */
    if (has_suffix || !p->t->target->f64.exists)
        return tw_number(&p->build, tw_f32_type(), tw_real(IR_F32, strtof(plain, NULL)));
    return tw_number(&p->build, tw_f64_type(p->t), tw_real(IR_F64, strtod(plain, NULL)));
}

static node *integer_literal(parser *p, const char *text) {
    const bool is_binary = text[0] == '0' && (text[1] | 32) == 'b';
    char *suffix;
    errno = 0;
    const uint64_t value = strtoull(text + 2 * is_binary, &suffix, 2 * is_binary);
    if (errno || suffix[strspn(suffix, "uUlL")] || strlen(suffix) > 3) reject_literal(p, text);
    const bool is_unsigned = strpbrk(suffix, "uU"), may_be_unsigned = is_unsigned || text[0] == '0';
    const bool is_wide =
        p->has_wide_integers || strpbrk(suffix, "lL") || value > (may_be_unsigned ? UINT32_MAX : INT32_MAX);
    const c_type *type =
        tw_integer_type(is_wide ? 8 : 4, !is_unsigned && value <= (is_wide ? INT64_MAX : INT32_MAX));
    return tw_whole_number(&p->build, type, (int64_t)value);
}

static node *character_literal(parser *p, const char *text) {
    static const char LETTERS[] = "abfnrtv", CONTROLS[] = "\a\b\f\n\r\t\v";
    const bool is_escaped = text[1] == '\\';
    char *end = (char *)text + 2 + is_escaped;
    int64_t value = (unsigned char)end[-1];
    if (is_escaped && strchr(LETTERS, text[2]))
        value = (unsigned char)CONTROLS[strchr(LETTERS, text[2]) - LETTERS];
    if (is_escaped && text[2] == 'x') value = strtol(text + 3, &end, 16);
    if (is_escaped && strchr(DIGITS, text[2])) value = strtol(text + 2, &end, 8);
    if (strcmp(end, "'") != 0) reject_literal(p, text);
    return tw_whole_number(&p->build, tw_int_type(), (int8_t)value);
}

node *tw_parse_literal(parser *p) {
    const symbol *read = tw_take_token(p).symbol;
    const char *text = read->spelling;
    if (read->kind == CHARACTER) return character_literal(p, text);
    const bool is_hex = text[0] == '0' && (text[1] | 32) == 'x';
    return strpbrk(text, is_hex ? ".pP" : ".eE") ? float_literal(p, text, is_hex) : integer_literal(p, text);
}

/* Its type is long enough, though an escape counts for more than it is. */
node *tw_parse_string(parser *p) {
    int64_t size = 1;
    while (p->next->symbol->kind == STRING) {
        size += (int64_t)strlen(tw_take_token(p).symbol->spelling) - 2;
        tw_allow_if_checking(p, "a string");
    }
    return tw_node(&p->build,
                   (node){VARIABLE_NODE, .type = tw_array_of(p->t, tw_integer_type(1, true), size)});
}
