/* From token ids to the next token: a layer is nine calls, or thirteen with experts. */
#include "model.h"

/* One scratch buffer serves every call, and grows to the most that any has needed. */
static void *get_scratch(void *context, size_t size) {
    model *self = context;
    if (size > self->scratch_bytes) {
        tw_release(self->options.device, NULL, self->scratch.data);
        self->scratch = model_allocate(self, (int64_t)size, TW_U8), self->scratch_bytes = size;
    }
    return self->scratch.data;
}

#define CALL(function, type, ...)                                                                            \
    check(function(&(type){__VA_ARGS__, .device = self->options.device, .get_scratch = get_scratch,          \
                           .scratch_context = self}))
#define EVALUATE(...) CALL(tw_evaluate, tw_rows_args, __VA_ARGS__)
#define MULTIPLY(...)                                                                                        \
    CALL(tw_matmul, tw_args, __VA_ARGS__,                                                                    \
         .precision = self->options.is_exact ? TW_PRECISION_EXACT : TW_PRECISION_FAST)
#define INPUTS(...) .inputs = (tw_input[]){__VA_ARGS__}, .input_count = COUNT(((tw_input[]){__VA_ARGS__}))

/* Tensors in a buffer, from its element `first` on. They last until the end of the block. */
#define STRIDED(in, first, shape, ...)                                                                       \
    (&(tw_tensor){(in).data, (in).type, shape, (int64_t[]){__VA_ARGS__},                                     \
                  (first) * (int64_t)tw_type_size((in).type)})
#define VIEW(in, first, ...)                                                                                 \
    (&(tw_tensor){(in).data, (in).type, SHAPE(__VA_ARGS__), NULL, (first) * (int64_t)tw_type_size((in).type)})
#define ROWS(in, some, size) VIEW(in, (some).first *(size), (some).count, size)

/* Some of a batch's tokens. */
typedef struct rows {
    int64_t first, count;
} rows;

static void normalize(model *self, rows some, const tw_tensor *weights) {
    EVALUATE("x * rsqrt(mean(x * x) + epsilon) * w", .out = ROWS(self->normed, some, self->width),
             INPUTS({"x", ROWS(self->x, some, self->width)}, {"w", weights},
                    {"epsilon", .scalar = self->epsilon}));
}

/* Turns each pair of a head by its position's angle: x is an element, and y the other of its pair. Llama
 * pairs neighbours. Qwen3 pairs the head's two halves, and norms it first. The results always lie in halves,
 * which changes no product of a query and a key. Any `values` are copied on the way. */
static void rotate(model *self, rows some, int64_t column, const tw_tensor *norm, const tw_tensor *to,
                   const tw_tensor *values) {
    const int64_t size = self->head_size, pairs = size / 2, row = (self->heads + 2 * self->kv_heads) * size;
    const int64_t first = some.first * row + column, heads = to->shape[1];
    const int64_t across = norm ? pairs : 1, along = norm ? 1 : 2;
#define PAIRS(first, across, along)                                                                          \
    STRIDED(self->projected, first, SHAPE(some.count, heads, 2, pairs), row, size, across, along)
    const buffer w = {norm ? norm->data : NULL, norm ? norm->type : TW_NONE};
    const tw_input inputs[] = {{"v", PAIRS(first + (values ? heads * size : 0), pairs, 1)},
                               {"x", PAIRS(first, across, along)},
                               {"y", PAIRS(first + across, -across, along)},
                               {"c", VIEW(self->cosines, some.first * size, some.count, 1, 2, pairs)},
                               {"s", VIEW(self->sines, some.first * size, some.count, 1, 2, pairs)},
                               {"wx", VIEW(w, 0, 2, pairs)},
                               {"wy", STRIDED(w, pairs, SHAPE(2, pairs), -pairs, 1)},
                               {"epsilon", .scalar = self->epsilon}};
    EVALUATE(norm ? "(x * wx * c + y * wy * s) * rsqrt(mean(x * x + y * y) / 2 + epsilon)" : "x * c + y * s",
             values ? "v" : NULL, inputs + !values, (norm ? 8 : 5) - !values, .out = to, .out2 = values);
}

/* Keys and values go straight to their place in the cache. That is no part of a plan, and nor is the cache's
 * length, which lies on the device. So every token takes the same plans. */
static void attend(model *self, const layer *own, rows all, rows wanted) {
    const int64_t size = self->head_size, q_size = self->heads * size, kv_size = self->kv_heads * size;
    const int64_t filled = self->position * kv_size;
    normalize(self, all, own->attention_norm);
    for (int64_t i = 0, column = 0; own->projections[i]; column += own->projections[i++]->shape[1]) {
        const tw_tensor *weights = own->projections[i];
        MULTIPLY(.a = ROWS(self->normed, all, self->width), .b = weights,
                 .out = STRIDED(self->projected, column, SHAPE(all.count, weights->shape[1]),
                                q_size + 2 * kv_size, 1));
    }
    rotate(self, all, q_size, own->k_norm, VIEW(own->keys, filled, all.count, self->kv_heads, 2, size / 2),
           VIEW(own->values, filled, all.count, self->kv_heads, 2, size / 2));
    rotate(self, wanted, 0, own->q_norm, VIEW(self->queries, 0, wanted.count, self->heads, 2, size / 2),
           NULL);

#define HEADS(in, heads, count) STRIDED(in, 0, SHAPE(1, heads, count, size), 0, size, heads *size, 1)
    CALL(tw_attention, tw_attention_args, .q = HEADS(self->queries, self->heads, wanted.count),
         .k = HEADS(own->keys, self->kv_heads, self->options.capacity),
         .v = HEADS(own->values, self->kv_heads, self->options.capacity),
         .out = HEADS(self->attended, self->heads, wanted.count), .k_lengths = VIEW(self->length, 0, 1),
         .causal = true);
    const tw_tensor *x = ROWS(self->x, wanted, self->width);
    MULTIPLY(.a = VIEW(self->attended, 0, wanted.count, q_size), .b = own->output, .c = x, .out = x);
}

/* hidden = silu(normed x gate) * (normed x up), in one product unless the two weights differ in type. */
static void expand(model *self, const layer *own, const tw_tensor *normed, const tw_tensor *choices,
                   const tw_tensor *hidden) {
    const tw_tensor *gate = own->gate, *up = own->up;
    const bool is_fused = are_alike(gate, up);
    if (!is_fused) MULTIPLY(.a = normed, .b = gate, .choices = choices, .out = hidden);
    MULTIPLY(.a = normed, .b = up, .choices = choices, .out = hidden, .epilogue = "silu(gate) * acc",
             .gate = is_fused ? gate : NULL, .inputs = &(tw_input){"gate", hidden}, .input_count = !is_fused);
}

static void feed_forward(model *self, const layer *own, rows some) {
    const tw_tensor *x = ROWS(self->x, some, self->width),
                    *hidden = ROWS(self->hidden, some, self->hidden_size);
    expand(self, own, ROWS(self->normed, some, self->width), NULL, hidden);
    MULTIPLY(.a = hidden, .b = own->down, .c = x, .out = x);
}

static void mix_experts(model *self, const layer *own, rows some) {
    const int64_t width = self->width, top = self->top;
    const tw_tensor *scores = ROWS(self->router_scores, some, self->experts);
    const tw_tensor *shares = VIEW(self->shares, 0, some.count, top),
                    *choices = VIEW(self->choices, 0, some.count, top);
    CALL(tw_matmul, tw_args, .a = ROWS(self->normed, some, width), .b = own->router, .out = scores);
    CALL(tw_top_k, tw_rows_args, .x = scores, .k = (int)top, .out = shares, .out2 = choices);
    EVALUATE("e = exp(s - amax(s)); e / sum(e)", INPUTS({"s", shares}), .out = shares);

    const tw_tensor *hidden = VIEW(self->hidden, 0, some.count, top, self->hidden_size);
    const tw_tensor *x = ROWS(self->x, some, width), *mixed = ROWS(self->mixed, some, width);
    expand(self, own, VIEW(self->normed, some.first * width, some.count, 1, width), choices, hidden);
    MULTIPLY(.a = hidden, .b = own->down, .choices = choices, .combine = true, .epilogue = "acc * share",
             INPUTS({"share", shares}), .out = mixed);
    EVALUATE("x + mixed", INPUTS({"x", x}, {"mixed", mixed}), .out = x);
}

/* Takes the first `count` of `ids` through the layers. Of the last layer, only the cache and the last token's
 * result are ever used. */
static rows read_batch(model *self, int64_t count) {
    const rows all = {0, count}, last = {count - 1, 1};
    const int64_t size = self->head_size;
    CALL(tw_take, tw_rows_args, .table = self->embeddings, .indices = VIEW(self->ids, 0, count),
         .out = ROWS(self->x, all, self->width));
    EVALUATE("angle = (first + row) * f; cos(angle)", "sin(angle)", .out = ROWS(self->cosines, all, size),
             .out2 = ROWS(self->sines, all, size),
             INPUTS({"first", .scalar = tw_i64(self->position)}, {"f", VIEW(self->frequencies, 0, size)}));
    EVALUATE("n", INPUTS({"n", .scalar = tw_i64(self->position + count)}), .out = VIEW(self->length, 0, 1));
    for (int64_t i = 0; i < self->layer_count; i++) {
        const layer *own = &self->layers[i];
        const rows wanted = i + 1 < self->layer_count ? all : last;
        attend(self, own, all, wanted);
        normalize(self, wanted, own->feed_norm);
        (own->router ? mix_experts : feed_forward)(self, own, wanted);
    }
    self->position += count;
    return last;
}

/* The choice becomes the first of `ids`, where the next step finds it. The host only gets a copy. */
static int32_t choose(model *self, rows last) {
    const tw_tensor *logits = VIEW(self->logits, 0, 1, self->options.vocabulary);
    normalize(self, last, self->final_norm);
    MULTIPLY(.a = ROWS(self->normed, last, self->width), .b = self->output, .out = logits);
    EVALUATE("where(amax(abs(x)) < 1e38, argmax(x), -1)", INPUTS({"x", logits}),
             .out = VIEW(self->ids, 0, 1));
    int32_t id;
    check(tw_download(self->options.device, NULL, &id, self->ids.data, 0, sizeof id));
    if (id < 0)
        FAIL("the logits after %d tokens are not finite: the file is damaged, or the model needs --exact",
             (int)self->position);
    return id;
}

int32_t model_start(model *self, const int32_t *prompt, int64_t count) {
    rows last = {0};
    for (self->position = 0; self->position < count;) {
        const int64_t batch = MIN(self->options.batch, count - self->position);
        check(tw_upload(self->options.device, NULL, self->ids.data, 0, prompt + self->position,
                        batch * sizeof *prompt));
        last = read_batch(self, batch);
    }
    return choose(self, last);
}

int32_t model_continue(model *self) { return choose(self, read_batch(self, 1)); }
