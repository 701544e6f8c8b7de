/* The public functions of rows, and their table. */
#include "ops/rows/rows.h"

#include "core/indices.h"
#include <stdlib.h>

#include "core/stack.h"
#include "plan/plan.h"

enum { EXPRESSION = 1, AXIS = 2, K = 4, X = 8, TABLE = 16, OUT = 32, OUT2 = 64 };

static const struct function {
    const char *name;
    int fields;
    tw_status (*lay_out)(tw_rows_lowering *lowering);
} FUNCTIONS[] = {
    [TW_EVALUATE] = {"evaluate", EXPRESSION | AXIS | OUT | OUT2, tw_lay_out_evaluation},
    [TW_TAKE] = {"take", TABLE | OUT, tw_lay_out_taking},
    [TW_PUT] = {"put", X | TABLE, tw_lay_out_putting},
    [TW_TOP_K] = {"top_k", X | AXIS | K | OUT | OUT2, tw_lay_out_selection},
};

/* ---- Reading ---- */

static tw_status refuse_other_fields(const struct function *called, const tw_rows_args *args) {
    const struct {
        const char *name;
        int field;
        bool is_set;
    } given[] = {{"expression", EXPRESSION, args->expression},
                 {"expression2", EXPRESSION, args->expression2},
                 {"input_count", EXPRESSION, args->input_count},
                 {"axis", AXIS, args->axis},
                 {"k", K, args->k},
                 {"x", X, args->x},
                 {"table", TABLE, args->table},
                 {"indices", TABLE, args->indices},
                 {"out", OUT, args->out},
                 {"out2", OUT2, args->out2}};
    for (size_t i = 0; i < TW_COUNT(given); i++)
        if (given[i].is_set && !(called->fields & given[i].field))
            return tw_fail(TW_ERR_ARGUMENT, "%s is set, which %s does not take", given[i].name, called->name);
    return TW_OK;
}

static tw_status read_value(tw_call *call, int slot, const char *name, const tw_tensor *theirs,
                            bool is_required, tw_sizes sizes) {
    tw_value *value = &call->values[slot];
    value->name = NULL, value->is_written = false, value->binding.address = (tw_address){0};
    if (!theirs && !is_required) return TW_OK;
    TW_TRY(tw_read_tensor(name, theirs, sizes, call->host_memory ? NULL : call->device, value));
    value->is_written = slot >= TW_OUT;
    return TW_OK;
}

/* The call's `function` is set. An output may be missing, for tw_rows_result(). */
static tw_status read_rows(const void *theirs, tw_sizes sizes, tw_call *call) {
    tw_rows_call *rows = (tw_rows_call *)call;
    tw_rows_args *args = &rows->args;
    if ((size_t)rows->function >= TW_COUNT(FUNCTIONS))
        return tw_fail(TW_ERR_ARGUMENT, "function is %d; it must be a tw_rows_function", (int)rows->function);
    const int fields = FUNCTIONS[rows->function].fields;
    TW_TRY(tw_adopt("args", theirs, sizes, TW_SIZE_ROWS_ARGS, args, sizeof *args));
    TW_TRY(refuse_other_fields(&FUNCTIONS[rows->function], args));
    rows->numbers[0] = args->axis ? *args->axis : -1, rows->numbers[1] = args->k;
    call->device = args->device ? args->device : tw_cpu();
    call->stream = args->stream, call->blueprint = args->blueprint, call->host_memory = args->host_memory;
    call->scratch =
        (tw_scratch_offer){args->scratch, args->scratch_size, args->get_scratch, args->scratch_context};
    call->precision = TW_PRECISION_EXACT, call->batch_invariant = false;

    const bool takes = rows->function == TW_TAKE, puts = rows->function == TW_PUT;
    TW_TRY(read_value(call, TW_A, takes ? "table" : "x", takes ? args->table : args->x, fields & (X | TABLE),
                      sizes));
    TW_TRY(read_value(call, TW_B, "indices", args->indices, fields & TABLE, sizes));
    TW_TRY(read_value(call, TW_OUT, puts ? "table" : "out", puts ? args->table : args->out, puts, sizes));
    TW_TRY(read_value(call, TW_OUT2, "out2", args->out2, false, sizes));
    if (args->input_count < 0 || args->input_count > TW_MAX_INPUTS)
        return tw_fail(TW_ERR_ARGUMENT, "input_count is %d; a call takes 0 to %d inputs", args->input_count,
                       TW_MAX_INPUTS);
    call->count = call->first_input = TW_FIRST_INPUT;
    for (int i = 0; i < args->input_count; i++)
        TW_TRY(tw_read_input("inputs", args->inputs, i, sizes, call->host_memory ? NULL : call->device,
                             &call->values[call->count++]));
    return TW_OK;
}

static tw_option *list_options(const tw_call *call, tw_option *at) {
    const tw_rows_call *rows = (const tw_rows_call *)call;
    *at++ = (tw_option){.label = FUNCTIONS[rows->function].name};
    *at++ = (tw_option){"axis", .count = 1, &rows->numbers[0], .usual = -1};
    *at++ = (tw_option){"k", .count = 1, &rows->numbers[1], .usual = 0};
    if (rows->args.expression)
        *at++ = (tw_option){"expression", TW_AFTER_VALUES, .string = rows->args.expression};
    if (rows->args.expression2)
        *at++ = (tw_option){"expression2", TW_AFTER_VALUES, .string = rows->args.expression2};
    return at;
}

/* ---- Lowering ---- */

tw_status tw_find_axis(const tw_rows_lowering *lowering, int rank, int *axis) {
    const int64_t given = ((const tw_rows_call *)lowering->call)->numbers[0];
    if (given < -rank || given >= rank)
        return tw_fail(TW_ERR_SHAPE, "axis is %d, and the tensors have %d ax%cs", (int)given, rank,
                       rank == 1 ? 'i' : 'e');
    *axis = (int)(given < 0 ? given + rank : given);
    return TW_OK;
}

static tw_status lay_out(const tw_call *call, tw_rows_lowering *lowering) {
    const tw_rows_call *rows = (const tw_rows_call *)call;
    lowering->call = call, lowering->args = &rows->args;
    lowering->problem.view_count = TW_FIRST_INPUT;
    for (int i = 0; i < call->count; i++) {
        const tw_value *value = &call->values[i];
        tw_array *array = &lowering->arrays[i];
        if (i < TW_FIRST_INPUT) lowering->placement.sources[i] = i;
        if (!value->name) continue;
        TW_TRY(i == TW_A && rows->function == TW_TAKE ? tw_check_operand(value->name, &value->tensor, array)
                                                      : tw_check_tensor(value->name, &value->tensor, array));
        TW_TRY(tw_check_aligned(value->name, array, value->place.position));
        if (value->is_written) TW_TRY(tw_check_distinct(value->name, array));
    }
    return FUNCTIONS[rows->function].lay_out(lowering);
}

static tw_status lower(const tw_call *call, tw_footprint *footprint, tw_problem_sink *sink, void *context) {
    const tw_rows_call *rows = (const tw_rows_call *)call;
    if (rows->function != TW_PUT) TW_TRY(tw_require("out", rows->args.out));
    if (rows->args.expression2 || rows->function == TW_TOP_K) TW_TRY(tw_require("out2", rows->args.out2));
    tw_rows_lowering *lowering = calloc(1, sizeof *lowering);
    TW_TRY(tw_check_allocation(lowering, "a plan"));
    tw_status status = lay_out(call, lowering);
    for (int i = 0; i < call->count; i++) footprint->spans[i] = lowering->arrays[i].span;
    footprint->kept_apart = lowering->kept_apart;
    if (status == TW_OK && (lowering->arrays[TW_OUT].count || lowering->arrays[TW_OUT2].count))
        status = tw_emit_rows(lowering, sink, context);
    free(lowering);
    return status;
}

/* A GPU's indices cannot be looked at without waiting for it. */
static tw_status check_elements(const tw_call *call) {
    if (!call->values[TW_B].name || call->device != tw_cpu()) return TW_OK;
    const tw_value *table = &call->values[((const tw_rows_call *)call)->function == TW_PUT ? TW_OUT : TW_A];
    return tw_check_indices(&call->values[TW_B], table->tensor.shape[0], "the table's", "rows");
}

static const tw_operation OPERATION = {read_rows, list_options, lower, check_elements};

/* ---- The public functions ---- */

static tw_status read_call(tw_rows_function function, const tw_rows_args *args, tw_sizes sizes,
                           tw_rows_call *rows) {
    rows->function = function;
    return tw_read_call(&OPERATION, args, sizes, &rows->call);
}

static tw_status run(tw_rows_function function, const tw_rows_args *args, tw_sizes sizes) {
    tw_rows_call rows;
    TW_TRY(read_call(function, args, sizes, &rows));
    return tw_run_call(&rows.call);
}

tw_status(tw_evaluate)(const tw_rows_args *args, tw_sizes sizes) { return run(TW_EVALUATE, args, sizes); }
tw_status(tw_take)(const tw_rows_args *args, tw_sizes sizes) { return run(TW_TAKE, args, sizes); }
tw_status(tw_put)(const tw_rows_args *args, tw_sizes sizes) { return run(TW_PUT, args, sizes); }
tw_status(tw_top_k)(const tw_rows_args *args, tw_sizes sizes) { return run(TW_TOP_K, args, sizes); }

typedef struct inquiry {
    const tw_call *call;
    int output;
    tw_array result;
} inquiry;

static tw_status find_result(void *context) {
    inquiry *asked = context;
    tw_rows_lowering *lowering = calloc(1, sizeof *lowering);
    TW_TRY(tw_check_allocation(lowering, "a call's checks"));
    const tw_status status = lay_out(asked->call, lowering);
    if (asked->output == 0 || asked->output == 1) asked->result = lowering->results[asked->output];
    free(lowering);
    TW_TRY(status);
    return asked->result.type
               ? TW_OK
               : tw_fail(TW_ERR_ARGUMENT, "output is %d, and this call has no such result", asked->output);
}

tw_status(tw_rows_result)(tw_rows_function function, const tw_rows_args *args, int output, tw_type *type,
                          int *rank, int64_t shape[TW_MAX_RANK], tw_sizes sizes) {
    TW_TRY(tw_require("type", type));
    TW_TRY(tw_require("rank", rank));
    TW_TRY(tw_require("shape", shape));
    tw_rows_call rows;
    TW_TRY(read_call(function, args, sizes, &rows));
    inquiry asked = {&rows.call, output};
    TW_TRY(tw_on_own_stack(find_result, &asked));
    *type = asked.result.type, *rank = asked.result.rank;
    memcpy(shape, asked.result.shape, (size_t)*rank * sizeof *shape);
    return TW_OK;
}

tw_status(tw_rows_plan_create)(tw_rows_function function, const tw_rows_args *args, tw_plan **plan,
                               tw_sizes sizes) {
    TW_TRY(tw_require("plan", plan));
    *plan = NULL;
    tw_rows_call rows;
    TW_TRY(read_call(function, args, sizes, &rows));
    return tw_plan_borrow(&rows.call, plan);
}

tw_status(tw_rows_plan_run)(tw_rows_function function, const tw_plan *plan, const tw_rows_args *args,
                            tw_sizes sizes) {
    TW_TRY(tw_require("plan", plan));
    tw_rows_call rows;
    TW_TRY(read_call(function, args, sizes, &rows));
    return tw_run_call_as_planned(&rows.call, plan);
}

tw_status(tw_rows_tune)(tw_rows_function function, const tw_rows_args *args, const tw_tuning *tuning,
                        tw_sizes sizes) {
    tw_rows_call rows;
    TW_TRY(read_call(function, args, sizes, &rows));
    return tw_tune_call(&rows.call, tuning, sizes);
}
