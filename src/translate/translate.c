#include <stdio.h>

#include "translate/flatten.h"
#include "translate/parser.h"
#include "translate/preprocess.h"
#include "translate/printer.h"
#include "translate/wgsl_printer.h"

typedef struct request {
    const char *source, *entry;
    tw_shader *shader;
    tw_text *binary;
} request;

/* The source, after the macros that tell the dialect of the target. */
static const char *with_target(translation *t, const char *source) {
    enum { MACRO_BYTES = 256 };
    const tw_float_rules f16 = t->target->f16;
    const size_t size = MACRO_BYTES + strlen(source);
    char *text = tw_zeros(t, size);
    snprintf(
        text, size,
        "#define __PLANE_SIZE %d\n#define __HAS_F64 %d\n#define __HAS_EXACT_F16 %d\n#define _Pragma(text)\n#line 1\n%s",
        t->target->plane_size, t->target->f64.exists,
        f16.exists && f16.keeps_specials && f16.keeps_subnormals && f16.rounds_to_even, source);
    return text;
}

static void run_stages(translation *t, void *context) {
    const request *wanted = context;
    preprocessor macros = {t};
    program ir = tw_start_program(t);
    const token_list tokens = tw_preprocess(&macros, with_target(t, wanted->source));
    tw_flatten(&ir, tw_parse(&ir, &macros.source, tokens, wanted->entry));
    if (t->target->is_wgsl)
        tw_print_wgsl(&ir, wanted->binary);
    else
        tw_print_spirv(&ir, wanted->binary);
    ir.shader.table_bytes = ir.tables.count * (int)sizeof *ir.tables.items;
    if (ir.tables.count) tw_append(wanted->binary, ir.tables.items, (size_t)ir.shader.table_bytes);
    *wanted->shader = ir.shader;
}

tw_status tw_translate(const char *source, const char *entry, const tw_target *target, tw_shader *shader,
                       tw_text *binary, tw_text *log) {
    translation t = {target, log, {"source", 1}};
    const tw_status status = tw_run_translation(&t, run_stages, &(request){source, entry, shader, binary});
    return status == TW_OK ? tw_text_status(binary) : status;
}
