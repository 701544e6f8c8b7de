#include "translate/check.h"

#include "translate/parser.h"
#include "translate/preprocess.h"

/* Each group of the language's names is `extern "header" { ... }`, and a semicolon follows the last. */
static void parse_language(parser *p) {
    while (tw_accept(p, "extern")) {
        p->header = tw_take_token(p).symbol->spelling;
        for (tw_expect(p, "{"); !tw_accept(p, "}");) tw_parse_declaration(p, NULL);
    }
    tw_expect(p, ";");
    p->header = NULL;
}

/* The parser knows these, but they are for kernels/vulkan/dialect.h alone. */
static void refuse_private_words(parser *p) {
    static const char *const WORDS[] = {"__kernel", "__global",   "__shared", "__vector",
                                        "__matrix", "__unrolled", "__rolled"};
    for (const token *at = p->next; at->symbol->kind != END_OF_TEXT; at++)
        for (size_t i = 0; at->symbol->is_keyword && i < TW_COUNT(WORDS); i++)
            if (tw_spells(*at, WORDS[i]))
                p->t->at = at->at, tw_reject(p->t, "'%s' is not declared", WORDS[i]);
}

/* `use` is where the kernel first names a tile. */
static tw_type read_tile_type(parser *p, preprocessor *macros, location use) {
    token name = {tw_symbol(&macros->source, "TILE_TYPE"), use};
    token_list value = tw_expand_macros(macros, (token_list){&name, 1});
    TW_PUSH(p->t, value, *p->next);
    p->next = value.items, p->t->at = use;
    const int64_t type = name.symbol->macro || name.symbol->meaning ? tw_parse_constant(p) : TW_NONE;
    if (type != TW_F16 && type != TW_BF16 && type != TW_F32)
        tw_reject(p->t, "tiles need TILE_TYPE to be defined as F16, BF16 or F32");
    return (tw_type)type;
}

/* ---- Printing ---- */

static void print_word(const token *word, tw_text *code) {
    const symbol *own = word->symbol;
    if (word->unrolling && (tw_spells(*word, "for") || tw_spells(*word, "while") || tw_spells(*word, "do")))
        tw_print(code, "_Pragma(\"unroll %s\") ", word->unrolling);
    const bool is_users = own->kind == WORD && !word->written && !own->is_keyword && !own->is_member;
    tw_print(code, "%s%s ", is_users ? TW_USERS_PREFIX : "", word->written ? word->written : own->spelling);
}

/* Returns how many of the tokens after the parenthesis it stands for. */
static int print_room(const token *opening, tw_text *code) {
    const int unused = tw_spells(opening[1], "void") && tw_spells(opening[2], ")");
    tw_print(code, "%stw_room%s", opening->room == DECLARES_ROOM ? "SHARED u8 *" : "",
             tw_spells(opening[1 + unused], ")") ? "" : ", ");
    return unused;
}

/* Parentheses and brackets may hold a macro's arguments, where no directive is allowed. */
static void print_tokens(const token *next, bool with_room, tw_text *code) {
    location at = {0};
    for (int depth = 0; next->symbol->kind != END_OF_TEXT; next++) {
        const bool is_same_file = next->at.file == at.file;
        if (is_same_file && next->at.line == at.line + 1)
            tw_print(code, "\n"), at.line++;
        else if (depth == 0 && (!is_same_file || next->at.line != at.line))
            tw_print(code, "\n#line %d \"%s\"\n", next->at.line, next->at.file), at = next->at;
        depth +=
            tw_spells(*next, "(") + tw_spells(*next, "[") - tw_spells(*next, ")") - tw_spells(*next, "]");
        print_word(next, code);
        if (with_room && next->room) next += print_room(next, code);
    }
}

typedef struct request {
    const char *source;
    tw_checked *checked;
} request;

static void run_stages(translation *t, void *context) {
    const request *wanted = context;
    tw_checked *checked = wanted->checked;
    preprocessor macros = {t};
    program ir = tw_start_program(t);
    parser p = tw_open_parser(&ir, &macros.source, tw_preprocess(&macros, wanted->source));
    parse_language(&p);
    t->usage->headers.count = 0;
    const token *first = p.next;
    refuse_private_words(&p);
    tw_open_scope(&p);
    tw_parse_declarations(&p);
    if (p.latest->function) tw_check_calls(&p, p.latest->function);
    for (int i = 0; i < t->usage->headers.count; i++) {
        const token use = t->usage->headers.items[i];
        if (strcmp(use.written, "\"user/tiles.h\"") == 0)
            checked->tile_type = read_tile_type(&p, &macros, use.at);
        tw_print(&checked->includes, "#include %s\n", use.written);
    }
    checked->takes_room = t->usage->takes_room;
    print_tokens(first, checked->takes_room, &checked->code);
}

tw_status tw_check_kernel(const char *source, bool has_f64, int variable_bytes, tw_checked *checked,
                          tw_text *log) {
    translation t = {&(tw_target){.f64 = {has_f64}},
                     log,
                     {"source", 1},
                     .usage = &(usage){.most_variable_bytes = variable_bytes}};
    TW_TRY(tw_run_translation(&t, run_stages, &(request){source, checked}));
    tw_append(&checked->includes, "", 0);
    tw_append(&checked->code, "", 0);
    TW_TRY(tw_text_status(&checked->includes));
    return tw_text_status(&checked->code);
}
