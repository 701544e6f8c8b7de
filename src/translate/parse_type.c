/* Specifiers and declarators. Beside C's there are the words on which the dialect is built:
 *
 *     __global, __shared                   the space of a pointer
 *     __kernel(threads)                    a function that can be launched
 *     __vector { ... }                     a struct of 8 or 16 bytes, which are aligned and move together
 *     __matrix(use, element, rows, cols)   a cooperative matrix */
#include "translate/parser.h"

static bool is_among(token given, const char *const *words, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (tw_spells(given, words[i])) return true;
    return false;
}
#define IS_AMONG(given, ...)                                                                                 \
    is_among(given, (const char *[]){__VA_ARGS__}, TW_COUNT(((const char *[]){__VA_ARGS__})))

bool tw_starts_type(token first) {
    if (!first.symbol->is_keyword) return first.symbol->meaning && first.symbol->meaning->type;
    return !IS_AMONG(first, "if", "else", "switch", "case", "default", "while", "do", "for", "break",
                     "continue", "return", "goto", "sizeof", "asm", "__asm__", "__unrolled", "__rolled",
                     "UNROLLED", "ROLLED");
}

static int parse_in_range(parser *p, const char *before, const char *what, int least, int most) {
    tw_expect(p, before);
    const int64_t value = tw_parse_constant(p);
    if (value < least || value > most)
        tw_reject(p->t, "%s is %" PRId64 "; it must be %d to %d", what, value, least, most);
    return (int)value;
}

/* The translator can ignore only those that change no meaning. */
static bool accept_attribute(parser *p) {
    if (!tw_accept(p, "__attribute__")) return false;
    tw_expect(p, "("), tw_expect(p, "(");
    do {
        p->next->written = p->next->symbol->spelling;
        const token name = tw_take_token(p);
        if (!tw_only_checks(p) && !IS_AMONG(name, "unused", "always_inline", "noinline", "const", "pure"))
            tw_reject(p->t, "the attribute '%s' cannot be translated for this device", name.written);
        if (tw_is_next(p, "(")) tw_parse_arguments(p);
    } while (tw_accept(p, ","));
    tw_expect(p, ")"), tw_expect(p, ")");
    return true;
}

static bool accept_qualifier(parser *p, specifiers *made) {
    if (tw_accept(p, "const")) return made->is_const = true;
    if (tw_accept(p, "volatile")) return p->build.ir->is_volatile = true;
    if (tw_accept(p, "__global") || tw_accept(p, "GLOBAL")) return made->space = GLOBAL_SPACE, true;
    if (tw_accept(p, "__shared") || tw_accept(p, "SHARED")) return made->space = SHARED_SPACE, true;
    return tw_accept(p, "__restrict__") || accept_attribute(p);
}

/* ---- Records, enumerations and matrices ---- */

static void parse_members(parser *p, c_type *record) {
    while (!tw_accept(p, "}")) {
        const specifiers given = tw_parse_specifiers(p);
        do {
            const declarator each = tw_parse_declarator(p, given);
            if (tw_is_next(p, ":")) tw_reject(p->t, "a bit-field is not in the dialect");
            if (!each.name && each.type->kind != RECORD_TYPE) tw_reject_next(p, "a member's name");
            tw_add_member(p->t, record, each.name, each.type);
            if (each.name) each.name->is_member |= tw_reads_language(p);
        } while (tw_accept(p, ","));
        tw_expect(p, ";");
    }
    if (!record->size) tw_reject(p->t, "a struct or a union needs a member");
    if (record->is_vector && record->size != 8 && record->size != 16)
        tw_reject(p->t, "a vector has 8 or 16 bytes");
    tw_complete_record(record);
}

static const c_type *parse_record(parser *p, token keyword) {
    while (accept_attribute(p)) {
    }
    symbol *tag = tw_accept_name(p);
    const meaning *known = tag ? tag->tag : NULL;
    if (known && !tw_is_next(p, "{")) return tw_note_use(p, known), known->type;
    /* A record that was only named is completed in place, so that pointers to it see its members. */
    const bool was_named = known && known->depth == p->depth && !known->type->is_defined;
    c_type *record = was_named ? (c_type *)known->type
                               : tw_new_record(p->t, tag ? tag->spelling : keyword.symbol->spelling);
    if (tag) tw_declare(p, tag, &tag->tag, (meaning){record});
    if (tag && !tw_is_next(p, "{")) return record;
    record->is_defined = true;
    record->is_union = tw_spells(keyword, "union"), record->is_vector = tw_spells(keyword, "__vector");
    tw_expect(p, "{");
    parse_members(p, record);
    return record;
}

static const c_type *parse_enumeration(parser *p) {
    if (tw_accept_name(p) && !tw_is_next(p, "{")) return tw_int_type();
    tw_expect(p, "{");
    for (int64_t value = 0; !tw_accept(p, "}"); value++) {
        symbol *name = tw_accept_name(p);
        if (!name) tw_reject_next(p, "a name");
        if (tw_accept(p, "=")) value = tw_parse_constant(p);
        if (value < INT32_MIN || value > UINT32_MAX)
            tw_reject(p->t, "'%s' does not fit 32 bits", name->spelling);
        const node *number = tw_whole_number(&p->build, tw_integer_type(4, value <= INT32_MAX), value);
        tw_declare(p, name, &name->meaning, (meaning){.value = number});
        if (!tw_is_next(p, "}")) tw_expect(p, ",");
    }
    return tw_int_type();
}

static const c_type *parse_matrix(parser *p) {
    if (!p->t->target->has_matrices) tw_reject(p->t, "this device has no cooperative matrices");
    matrix_type shape;
    shape.use = parse_in_range(p, "(", "a matrix's use", LEFT_MATRIX, SUM_MATRIX);
    shape.element = (tw_type)parse_in_range(p, ",", "a matrix's type", TW_F16, TW_U32);
    shape.rows = parse_in_range(p, ",", "a matrix's height", 4, 256);
    shape.cols = parse_in_range(p, ",", "a matrix's width", 4, 256);
    tw_expect(p, ")");
    return tw_matrix_of(p->build.ir, shape);
}

/* ---- Specifiers ---- */

/* A type that one specifier gives whole, or NULL. */
static const c_type *accept_whole_type(parser *p, specifiers *made) {
    const token first = *p->next;
    const meaning *known = first.symbol->meaning;
    if (known && known->type) {
        tw_take_token(p), tw_note_use(p, known);
        made->is_const |= known->is_const;
        if (known->space) made->space = known->space;
        return known->type;
    }
    if (tw_accept(p, "void")) return tw_void_type();
    if (tw_accept(p, "bool") || tw_accept(p, "_Bool")) return tw_bool_type();
    if (tw_accept(p, "float")) return tw_f32_type();
    if (tw_accept(p, "double")) return tw_f64_type(p->t);
    if (IS_AMONG(first, "struct", "union", "__vector")) return parse_record(p, tw_take_token(p));
    if (tw_accept(p, "enum")) return parse_enumeration(p);
    return tw_accept(p, "__matrix") ? parse_matrix(p) : NULL;
}

static bool accept_modifier(parser *p, specifiers *made) {
    if (tw_accept(p, "typedef")) return made->is_typedef = true;
    if (tw_accept(p, "static") || tw_accept(p, "extern") || tw_accept(p, "FN")) return made->is_static = true;
    if (tw_accept(p, "__kernel")) {
        made->threads = parse_in_range(p, "(", "the number of threads", 1, UINT16_MAX);
        return tw_expect(p, ")"), true;
    }
    return tw_accept(p, "inline") || tw_accept(p, "register") || accept_qualifier(p, made);
}

specifiers tw_parse_specifiers(parser *p) {
    specifiers made = {0};
    int size = 4;
    bool is_integer = false, is_signed = true;
    tw_descend(p->t);
    for (;;) {
        if (accept_modifier(p, &made)) continue;
        if (made.type) break;
        if (IS_AMONG(*p->next, "char", "short", "int", "long", "signed", "unsigned")) {
            const token word = tw_take_token(p);
            size = tw_spells(word, "char")    ? 1
                   : tw_spells(word, "short") ? 2
                   : tw_spells(word, "long")  ? 8
                                              : size;
            if (tw_is_next(p, "double")) tw_reject(p->t, "'long double' is not in the dialect");
            is_integer = true, is_signed &= !tw_spells(word, "unsigned");
        } else if (!(made.type =
                         is_integer ? tw_integer_type(size, is_signed) : accept_whole_type(p, &made))) {
            const symbol *name = tw_accept_name(p);
            if (name) tw_reject(p->t, "'%s' is not a type", name->spelling);
            tw_reject_next(p, "a type");
        }
    }
    tw_ascend(p->t);
    return made;
}

/* ---- Declarators ---- */

static const c_type *parse_extents(parser *p, const c_type *element) {
    if (!tw_accept(p, "[")) return element;
    token *opening = p->next - 1;
    const bool is_given = !tw_is_next(p, "]");
    const int64_t count = is_given ? tw_parse_constant(p) : 0;
    if (is_given && count < 1) tw_reject(p->t, "an array's size is %" PRId64 "; it must be positive", count);
    tw_expect(p, "]");
    if (is_given) opening->written = "[TW_EXTENT(", p->next[-1].written = ")]";
    tw_descend(p->t);
    element = parse_extents(p, element);
    tw_ascend(p->t);
    return tw_array_of(p->t, element, count);
}

/* In `f32 (*rows)[4]`, what follows the parentheses applies before what is inside them. */
static declarator parse_enclosed(parser *p, specifiers given) {
    token *inside = p->next;
    for (int depth = 1; depth > 0; tw_spend(p->t, 1)) {
        if (p->next->symbol->kind == END_OF_TEXT) tw_expect(p, ")");
        depth += tw_is_next(p, "(") - tw_is_next(p, ")");
        tw_take_token(p);
    }
    if (tw_is_next(p, "(")) tw_reject(p->t, "a pointer to a function is not in the dialect");
    given.type = parse_extents(p, given.type);
    token *after = p->next;
    p->next = inside;
    tw_descend(p->t);
    const declarator made = tw_parse_declarator(p, given);
    tw_ascend(p->t);
    tw_expect(p, ")");
    p->next = after;
    return made;
}

declarator tw_parse_declarator(parser *p, specifiers given) {
    while (tw_accept(p, "*")) {
        given.type = tw_pointer_to(p->t, given.type, given.space);
        given.is_const = false, given.space = NO_SPACE;
        while (accept_qualifier(p, &given)) {
        }
    }
    if (tw_accept(p, "(")) return parse_enclosed(p, given);
    symbol *name = tw_accept_name(p);
    const declarator made = {name, parse_extents(p, given.type), given.is_const, given.space};
    while (accept_attribute(p)) {
    }
    return made;
}

const c_type *tw_parse_type_name(parser *p) {
    const declarator read = tw_parse_declarator(p, tw_parse_specifiers(p));
    if (read.name) tw_reject(p->t, "expected ')' before '%s'", read.name->spelling);
    return read.type;
}
