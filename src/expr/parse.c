/*     text        = {name "=" expression ";"} expression
 *     expression  = conjunction {"or" conjunction}
 *     conjunction = inversion {"and" inversion}
 *     inversion   = "not" inversion | comparison
 *     comparison  = sum [("<" | "<=" | ">" | ">=" | "==" | "!=") sum]
 *     sum         = product {("+" | "-") product}
 *     product     = factor {("*" | "/" | "//" | "%") factor}
 *     factor      = ("+" | "-") factor | number | name | name "(" expression {"," expression} ")"
 *                 | "(" expression ")" */
#include "core/types.h"
#include "expr/build.h"
#include "expr/expr.h"
#include "expr/rounds.h"
#include "shared/numbers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TEXT = 4096, MAX_DIGITS = 100, MAX_PARTS = 64, EXCERPT = 60, MAX_REASON = 2047 };

/* Functions that are spelt in terms of other operations. */
enum { RELU = TW_OP_COUNT, CLAMP };

typedef struct function {
    char name[10];
    uint8_t op, arity;
} function;

static const function functions[] = {
    {"where", TW_OP_WHERE, 3},     {"min", TW_OP_MIN, 2},
    {"max", TW_OP_MAX, 2},         {"clamp", CLAMP, 3},
    {"abs", TW_OP_ABS, 1},         {"round", TW_OP_ROUND, 1},
    {"exp", TW_OP_EXP, 1},         {"log", TW_OP_LOG, 1},
    {"sqrt", TW_OP_SQRT, 1},       {"rsqrt", TW_OP_RSQRT, 1},
    {"tanh", TW_OP_TANH, 1},       {"erf", TW_OP_ERF, 1},
    {"sigmoid", TW_OP_SIGMOID, 1}, {"relu", RELU, 1},
    {"gelu", TW_OP_GELU, 1},       {"gelu_tanh", TW_OP_GELU_TANH, 1},
    {"silu", TW_OP_SILU, 1},       {"sin", TW_OP_SIN, 1},
    {"cos", TW_OP_COS, 1},         {"pow", TW_OP_POW, 2},
    {"sum", TW_OP_SUM, 1},         {"mean", TW_OP_MEAN, 1},
    {"amax", TW_OP_AMAX, 1},       {"amin", TW_OP_AMIN, 1},
    {"argmax", TW_OP_ARGMAX, 1},   {"argmin", TW_OP_ARGMIN, 1},
};

/* A value that a text has named. */
typedef struct part {
    const char *name, *text; /* the name is within the text */
    const tw_scope *scope;
    int length, node;
    bool is_used;
} part;

typedef struct parser {
    const char *text, *at; /* `at` is never on a space */
    const tw_scope *scope;
    const tw_problem *problem;
    tw_type self_source, self_type; /* what `self` is read from, and as */
    bool has_empty_rows;
    int nesting, part_count;
    part parts[MAX_PARTS];
    tw_builder builder;
} parser;

/* ---- Characters, whatever the locale ---- */

static bool is_digit(char c) { return c >= '0' && c <= '9'; }
static bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
static bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

static int word_length(const char *word) {
    int length = 0;
    while (is_letter(word[length]) || is_digit(word[length])) length++;
    return length;
}

static const function *find_function(const char *word, int length) {
    for (size_t i = 0; i < TW_COUNT(functions); i++)
        if (tw_is_word(word, length, functions[i].name)) return &functions[i];
    return NULL;
}

static void advance(parser *p, int length) {
    p->at += length;
    while (is_space(*p->at)) p->at++;
}

static bool accept(parser *p, char symbol) {
    if (*p->at != symbol) return false;
    advance(p, 1);
    return true;
}

static bool accept_word(parser *p, const char *word) {
    const int length = word_length(p->at);
    if (!tw_is_word(p->at, length, word)) return false;
    advance(p, length);
    return true;
}

/* ---- Names ---- */

/* These two give -1 if there is none. */
static int find_input(const parser *p, const char *word, int length) {
    for (int i = 0; i < p->scope->input_count; i++)
        if (tw_is_word(word, length, p->scope->input_names[i])) return i;
    return -1;
}

static int find_part(const parser *p, const char *word, int length) {
    for (int i = 0; i < p->part_count; i++)
        if (p->parts[i].length == length && strncmp(p->parts[i].name, word, length) == 0) return i;
    return -1;
}

static bool is_self(const parser *p, const char *word, int length) {
    return p->scope->self && tw_is_word(word, length, p->scope->self);
}

static bool is_coordinate(const parser *p, const char *word, int length) {
    return p->scope->has_coordinates && (tw_is_word(word, length, "row") || tw_is_word(word, length, "col"));
}

static bool is_defined(const parser *p, const char *word, int length) {
    return is_self(p, word, length) || is_coordinate(p, word, length) || find_input(p, word, length) >= 0 ||
           find_part(p, word, length) >= 0;
}

/* Only an evaluation, which has no `self`, has reductions. */
static bool is_offered(const parser *p, const function *f) {
    return !p->scope->self || !tw_op_reduces(f->op);
}

/* ---- Errors ---- */

/* The message so far is the reason. This puts the place before it, and the text with a caret after it. */
static void point_at(const parser *p, const char *place) {
    char excerpt[2 * EXCERPT + 1] = {0};
    const int before = (int)tw_min(place - p->text, EXCERPT);
    for (int i = 0; i < 2 * EXCERPT && place[i - before]; i++) {
        const char c = place[i - before];
        excerpt[i] = (char)(is_space(c) ? ' ' : c > ' ' && c <= '~' ? c : '?');
    }
    tw_set_error("%s, column %d: %.*s\n    %s\n    %*s^", p->scope->argument, (int)(place - p->text) + 1,
                 MAX_REASON, tw_last_error(), excerpt, before, "");
}

#define fail_at(p, place, ...) (tw_set_error(__VA_ARGS__), point_at(p, place), TW_ERR_EXPRESSION)

static tw_status fail_unknown_name(const parser *p, const char *word, int length) {
    if (find_function(word, length))
        return fail_at(p, word, "\"%.*s\" is a function; expected \"(\" after it", length, word);
    const char *self = p->scope->self;
    tw_set_error("unknown name \"%.*s\"; the names here are %s%s%s", length, word, self ? self : "",
                 self && p->scope->has_coordinates ? ", " : "", p->scope->has_coordinates ? "row, col" : "");
    for (int i = 0; i < p->scope->input_count; i++) tw_add_to_error(", %s", p->scope->input_names[i]);
    for (int i = 0; i < p->part_count; i++) tw_add_to_error(", %.*s", p->parts[i].length, p->parts[i].name);
    point_at(p, word);
    return TW_ERR_EXPRESSION;
}

static tw_status fail_unknown_function(const parser *p, const char *word, int length) {
    tw_set_error("unknown function \"%.*s\"; the functions are", length, word);
    for (size_t i = 0; i < TW_COUNT(functions); i++)
        if (is_offered(p, &functions[i])) tw_add_to_error("%s %s", i ? "," : "", functions[i].name);
    point_at(p, word);
    return TW_ERR_EXPRESSION;
}

static tw_status check_limits(const parser *p, const char *place) {
    const tw_builder *builder = &p->builder;
    if (builder->is_too_long && !p->scope->self)
        return fail_at(p, place, "too long; the limit is %d values and operations in all", TW_MAX_EXPR_NODES);
    if (builder->is_too_long)
        return fail_at(p, place, "too long; the limit is %d values and operations, and %d in all of a call",
                       TW_MAX_EXPR_NODES, TW_MAX_NODES);
    if (builder->depth > TW_MAX_EXPR_DEPTH || p->nesting > TW_MAX_EXPR_DEPTH)
        return fail_at(p, place, "nested too deeply; the limit is %d levels", TW_MAX_EXPR_DEPTH);
    if (builder->reduction_count > TW_MOST_REDUCTIONS)
        return fail_at(
            p, place,
            "too many reductions; the limit is %d, and one of integers that could pass 2^63 counts "
            "twice if it becomes a float",
            TW_MOST_REDUCTIONS);
    if (builder->round_count > TW_MOST_ROUNDS)
        return fail_at(p, place, "reductions are nested too deeply; the limit is %d levels", TW_MOST_ROUNDS);
    return TW_OK;
}

/* ---- Leaves ---- */

/* A literal, as digits times a power of ten. Without a decimal point, strtod reads it in any locale. */
typedef struct decimal {
    char digits[MAX_DIGITS + 16];
    int count, exponent;
    bool is_integer;
} decimal;

/* Returns where the number ends. */
static const char *scan_decimal(const char *at, decimal *number) {
    bool has_point = false;
    for (; (is_digit(*at) && number->count < MAX_DIGITS) || (*at == '.' && !has_point); at++) {
        if (*at != '.') number->digits[number->count++] = *at;
        number->exponent -= has_point;
        has_point |= *at == '.';
    }
    number->is_integer = !has_point;
    if (*at != 'e' && *at != 'E') return at;
    const char *digit = at + 1 + (at[1] == '+' || at[1] == '-');
    if (!is_digit(*digit)) return at;
    int64_t power = 0;
    for (; is_digit(*digit); digit++) power = tw_min(power * 10 + (*digit - '0'), 9999);
    number->exponent += (int)(at[1] == '-' ? -power : power);
    number->is_integer = false;
    return digit;
}

static bool fits_i64(const decimal *number, int64_t *value) {
    *value = 0;
    for (int i = 0; i < number->count; i++)
        if (__builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, number->digits[i] - '0', value))
            return false;
    return number->is_integer;
}

static tw_status parse_number(parser *p, int *node) {
    decimal number = {0};
    const char *end = scan_decimal(p->at, &number);
    if (word_length(end) > 0 || *end == '.')
        return fail_at(p, end, "expected a number such as 2, 0.5 or 1e-3, of at most %d digits", MAX_DIGITS);
    advance(p, (int)(end - p->at));
    int64_t integer;
    if (fits_i64(&number, &integer)) {
        *node = tw_build_leaf(&p->builder, TW_OP_CONSTANT, TW_I64, (u64)integer);
        return TW_OK;
    }
    snprintf(number.digits + number.count, sizeof number.digits - (size_t)number.count, "e%d",
             number.exponent);
    const tw_type real = p->builder.real;
    const u64 code =
        real == TW_F32 ? f32_bits(strtof(number.digits, NULL)) : f64_bits(strtod(number.digits, NULL));
    *node = tw_build_leaf(&p->builder, TW_OP_CONSTANT, real, code);
    return TW_OK;
}

static tw_status read_input(parser *p, const char *word, int input, int *node) {
    int slot;
    const tw_status status = p->scope->use_input(p->scope->context, input, &slot);
    if (status != TW_OK) {
        point_at(p, word);
        return status;
    }
    const bool is_real = tw_is_float(p->problem->views[slot].type);
    *node = tw_build_leaf(&p->builder, TW_OP_INPUT, is_real ? p->builder.real : TW_I64, (u64)slot);
    return TW_OK;
}

static tw_status parse_name(parser *p, const char *word, int length, int *node) {
    tw_builder *builder = &p->builder;
    const int input = find_input(p, word, length), named = find_part(p, word, length);
    if (is_self(p, word, length))
        *node = tw_build_leaf(builder, TW_OP_SELF, p->self_type, p->self_source);
    else if (input >= 0)
        return read_input(p, word, input, node);
    else if (named >= 0)
        *node = p->parts[named].node, p->parts[named].is_used = true;
    else if (is_coordinate(p, word, length))
        *node = tw_build_leaf(builder, *word == 'r' ? TW_OP_ROW : TW_OP_COL, TW_I64, 0);
    else if (tw_is_word(word, length, "inf") || tw_is_word(word, length, "nan"))
        *node = tw_build_leaf(builder, TW_OP_CONSTANT, builder->real,
                              encode_f32(builder->real, *word == 'i' ? INFINITY : NAN));
    else
        return fail_unknown_name(p, word, length);
    return TW_OK;
}

/* ---- The grammar ---- */

static tw_status parse_expression(parser *p, int *node);

static int build_pair(parser *p, tw_op op, int left, int right) {
    return tw_build(&p->builder, op, (const int[3]){left, right});
}

static tw_status parse_call(parser *p, const char *word, int length, int *node) {
    const function *called = find_function(word, length);
    if (!called) return fail_unknown_function(p, word, length);
    if (!is_offered(p, called))
        return fail_at(p, word,
                       "%s is a reduction, which only evaluate takes; this expression sees one element",
                       called->name);
    if (p->has_empty_rows && called->op >= TW_OP_AMAX && called->op <= TW_OP_ARGMIN)
        return fail_at(p, word, "%s of an empty row has no value", called->name);
    int arguments[3] = {0};
    for (int i = 0; i < called->arity; i++) {
        TW_TRY(parse_expression(p, &arguments[i]));
        const char wanted = i + 1 < called->arity ? ',' : ')';
        if (!accept(p, wanted))
            return fail_at(p, p->at, "expected \"%c\": %s takes %d argument%s", wanted, called->name,
                           called->arity, called->arity > 1 ? "s" : "");
    }
    if (called->op == RELU)
        *node = tw_build_relu(&p->builder, arguments[0]);
    else if (called->op == CLAMP)
        *node = build_pair(p, TW_OP_MIN, tw_build(&p->builder, TW_OP_MAX, arguments), arguments[2]);
    else
        *node = tw_build(&p->builder, called->op, arguments);
    return check_limits(p, word);
}

static tw_status parse_primary(parser *p, int *node) {
    const char *word = p->at;
    if (accept(p, '(')) {
        TW_TRY(parse_expression(p, node));
        return accept(p, ')') ? TW_OK : fail_at(p, p->at, "expected an operator or \")\"");
    }
    if (is_digit(word[0]) || (word[0] == '.' && is_digit(word[1]))) return parse_number(p, node);
    if (!is_letter(*word)) return fail_at(p, word, "expected a number, a name or \"(\"");
    const int length = word_length(word);
    advance(p, length);
    return accept(p, '(') ? parse_call(p, word, length, node) : parse_name(p, word, length, node);
}

static tw_status parse_factor(parser *p, int *node) {
    TW_TRY(check_limits(p, p->at));
    p->nesting++;
    const char sign = *p->at;
    TW_TRY(accept(p, '-') || accept(p, '+') ? parse_factor(p, node) : parse_primary(p, node));
    if (sign == '-') *node = build_pair(p, TW_OP_NEGATE, *node, 0);
    p->nesting--;
    return TW_OK;
}

static tw_status parse_product(parser *p, int *node) {
    TW_TRY(parse_factor(p, node));
    while (*p->at == '*' || *p->at == '/' || *p->at == '%') {
        const tw_op op = *p->at == '*'     ? TW_OP_MULTIPLY
                         : *p->at == '%'   ? TW_OP_REMAINDER
                         : p->at[1] == '/' ? TW_OP_FLOOR_DIVIDE
                                           : TW_OP_DIVIDE;
        advance(p, op == TW_OP_FLOOR_DIVIDE ? 2 : 1);
        int right = 0;
        TW_TRY(parse_factor(p, &right));
        *node = build_pair(p, op, *node, right);
    }
    return TW_OK;
}

static tw_status parse_sum(parser *p, int *node) {
    TW_TRY(parse_product(p, node));
    for (char symbol = *p->at; accept(p, '+') || accept(p, '-'); symbol = *p->at) {
        int right = 0;
        TW_TRY(parse_product(p, &right));
        *node = build_pair(p, symbol == '+' ? TW_OP_ADD : TW_OP_SUBTRACT, *node, right);
    }
    return TW_OK;
}

static int comparison_length(const char *at) {
    if (*at == '<' || *at == '>') return at[1] == '=' ? 2 : 1;
    return (*at == '=' || *at == '!') && at[1] == '=' ? 2 : 0;
}

static tw_status parse_comparison(parser *p, int *node) {
    TW_TRY(parse_sum(p, node));
    const char symbol = *p->at;
    const int length = comparison_length(p->at);
    if (length == 0) return TW_OK;
    advance(p, length);
    int right = 0;
    TW_TRY(parse_sum(p, &right));
    if (comparison_length(p->at))
        return fail_at(p, p->at, "comparisons do not chain; join them, as in a < x and x < b");
    const tw_op order = length == 2 ? TW_OP_LESS_EQUAL : TW_OP_LESS;
    const tw_op op = symbol == '=' ? TW_OP_EQUAL : symbol == '!' ? TW_OP_NOT_EQUAL : order;
    *node = symbol == '>' ? build_pair(p, op, right, *node) : build_pair(p, op, *node, right);
    return TW_OK;
}

/* `not` stands where a name could, so a name hides it. `and` and `or` stand where none can. */
static tw_status parse_inversion(parser *p, int *node) {
    int count = 0;
    while (!is_defined(p, "not", 3) && accept_word(p, "not")) count++;
    TW_TRY(parse_comparison(p, node));
    for (; count > 0; count--) *node = tw_build_not(&p->builder, *node);
    return TW_OK;
}

static tw_status parse_conjunction(parser *p, int *node) {
    TW_TRY(parse_inversion(p, node));
    for (int right = 0; accept_word(p, "and");) {
        TW_TRY(parse_inversion(p, &right));
        *node = tw_build(&p->builder, TW_OP_WHERE, (const int[3]){*node, right, *node});
    }
    return TW_OK;
}

static tw_status parse_expression(parser *p, int *node) {
    TW_TRY(parse_conjunction(p, node));
    for (int right = 0; accept_word(p, "or");) {
        TW_TRY(parse_conjunction(p, &right));
        *node = tw_build(&p->builder, TW_OP_WHERE, (const int[3]){*node, *node, right});
    }
    return TW_OK;
}

/* ---- Named parts ---- */

static bool starts_part(const char *at) {
    if (!is_letter(*at)) return false;
    for (at += word_length(at); is_space(*at);) at++;
    return at[0] == '=' && at[1] != '=';
}

static tw_status parse_part(parser *p) {
    part named = {p->at, p->text, p->scope, word_length(p->at)};
    if (is_defined(p, named.name, named.length))
        return fail_at(p, p->at, "\"%.*s\" already has a value; give this part another name", named.length,
                       named.name);
    if (p->part_count == MAX_PARTS)
        return fail_at(p, p->at, "too many named parts; the limit is %d", MAX_PARTS);
    advance(p, named.length);
    accept(p, '=');
    TW_TRY(parse_expression(p, &named.node));
    p->parts[p->part_count++] = named;
    return accept(p, ';') ? TW_OK : fail_at(p, p->at, "expected an operator, or \";\" and then the result");
}

static tw_status check_parts_used(parser *p) {
    for (const part *named = p->parts; named < p->parts + p->part_count; named++) {
        if (named->is_used) continue;
        p->text = named->text, p->scope = named->scope;
        return fail_at(p, named->name, "the part \"%.*s\" is unused; name it later, or leave it out",
                       named->length, named->name);
    }
    return TW_OK;
}

/* ---- The whole text ---- */

static tw_status parse_text(parser *p, int *root) {
    if (strnlen(p->text, MAX_TEXT + 1) > MAX_TEXT)
        return tw_fail(TW_ERR_EXPRESSION, "%s is too long; the limit is %d characters", p->scope->argument,
                       MAX_TEXT);
    p->at = p->text;
    advance(p, 0);
    while (starts_part(p->at)) TW_TRY(parse_part(p));
    TW_TRY(parse_expression(p, root));
    return *p->at ? fail_at(p, p->at, "expected an operator or the end") : TW_OK;
}

static void start_afresh(parser *p, tw_type real) {
    p->part_count = 0;
    memset(&p->builder, 0, sizeof p->builder);
    p->builder.real = real, p->builder.problem = p->problem, p->builder.self_bound = p->scope->self_bound;
}

/* Over integer sums, an expression that turns out to have a float is parsed again, with `self` as one. */
static tw_status parse_over_integers(parser *p, int *root) {
    const tw_problem *problem = p->problem;
    const tw_type stored = p->scope->stored_type;
    if (stored != TW_NONE && problem->has_exact_sums) {
        p->self_source = TW_F64, p->self_type = p->builder.real;
        TW_TRY(parse_text(p, root));
        /* A plain store needs no f64, which a device may lack. */
        if (p->builder.nodes[*root].op == TW_OP_SELF && stored != TW_F64)
            *root = tw_build_leaf(&p->builder, TW_OP_SELF, TW_F32, TW_F64);
        return TW_OK;
    }
    /* A sum of unsigned operands may have passed 2^63, and still be right as a u64. */
    const bool is_unsigned = stored != TW_NONE && p->scope->self_bound >= 0x1p63 &&
                             tw_is_unsigned(problem->views[TW_A].type) &&
                             tw_is_unsigned(problem->views[TW_B].type);
    if (is_unsigned) p->self_source = TW_U64;
    TW_TRY(parse_text(p, root));
    if (!p->builder.has_floats && !(is_unsigned && stored != TW_I64 && stored != TW_U64)) return TW_OK;
    p->self_type = p->builder.real;
    start_afresh(p, p->self_type);
    return parse_text(p, root);
}

/* Sums of bytes take f32, however long they are, unless the output has use for more. */
static tw_type real_type(const tw_problem *problem, tw_type stored) {
    if (tw_is_float(problem->sum_type)) return problem->sum_type;
    const bool has_bytes = tw_sum_type(problem->views[TW_A].type, problem->views[TW_B].type) == TW_I32;
    return has_bytes && stored != TW_F64 ? TW_F32 : TW_F64;
}

static tw_status parse_texts(parser *p, int count, const char *const *texts, const tw_scope *scopes,
                             tw_problem *problem, tw_expr *exprs) {
    const tw_type sum_type = problem->sum_type;
    p->text = p->at = *texts, p->scope = scopes;
    p->problem = problem, p->self_source = p->self_type = sum_type;
    start_afresh(p, real_type(problem, scopes->stored_type));
    int roots[2] = {0};
    for (int i = 0; i < count; i++) {
        p->text = texts[i], p->scope = &scopes[i];
        TW_TRY(tw_is_integer(sum_type) ? parse_over_integers(p, &roots[i]) : parse_text(p, &roots[i]));
        roots[i] = tw_build_for(&p->builder, roots[i], scopes[i].use);
        roots[i] = tw_build_stored(&p->builder, roots[i], scopes[i].stored_type);
        TW_TRY(check_limits(p, p->at));
    }
    TW_TRY(check_parts_used(p));
    const tw_node *result = &p->builder.nodes[roots[0]];
    if (result->op == TW_OP_SELF && result->type == sum_type)
        *exprs = (tw_expr){0};
    else
        tw_keep_nodes(&p->builder, roots, count, problem, exprs);
    return check_limits(p, p->at);
}

/* A parser is too large for a small stack. */
static tw_status parse(int count, const char *const *texts, const tw_scope *scopes, bool has_empty_rows,
                       tw_problem *problem, tw_expr *exprs) {
    parser *p = calloc(1, sizeof *p);
    TW_TRY(tw_check_allocation(p, "an expression"));
    p->has_empty_rows = has_empty_rows;
    const tw_status status = parse_texts(p, count, texts, scopes, problem, exprs);
    free(p);
    return status;
}

tw_status tw_expr_parse(const char *text, const tw_scope *scope, tw_problem *problem, tw_expr *expr) {
    return parse(1, &text, scope, false, problem, expr);
}

tw_status tw_expr_parse_rows(int count, const char *const *texts, const tw_scope *scopes, bool is_empty,
                             tw_problem *problem) {
    return parse(count, texts, scopes, is_empty, problem, &problem->exprs[TW_OUT]);
}

static bool is_reserved(const char *name) {
    const int length = word_length(name);
    return !is_letter(*name) || name[length] != 0 || tw_is_word(name, length, "acc") ||
           tw_is_word(name, length, "row") || tw_is_word(name, length, "col");
}

tw_status tw_check_input_names(const char *const *names, int count) {
    for (int i = 0; i < count; i++) {
        if (is_reserved(names[i]))
            return tw_fail(TW_ERR_EXPRESSION,
                           "an input is named '%s'; a name must be an identifier, and not acc, row or col",
                           names[i]);
        for (int j = 0; j < i; j++)
            if (strcmp(names[i], names[j]) == 0)
                return tw_fail(TW_ERR_EXPRESSION, "two inputs are named '%s'", names[i]);
    }
    return TW_OK;
}
