/* A device that does just what core/problem.h says, one element at a time, and checks each problem's form.
 * It knows f32 alone, and takes every epilogue for the sum of `acc` and the tensor inputs.
 *
 * Its blueprints are words. All compute rightly but "wrong" and "lazy" (which skips an element); "fast" is
 * the fastest right one without scratch, "hungry" is faster and takes a MiB of it, and "refused" cannot be
 * prepared. */
#pragma once
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "core/device.h"
#include "system/system.h"

static inline void skip_without_a_simulator(void) {
    if (TW_HAS_SHELL) return;
    print_message("the simulator needs a C compiler\n");
    skip();
}

enum { HUNGRY_SCRATCH = 1 << 20 };

static struct {
    atomic_int prepared, live_steps, live_buffers, runs;
    const char *candidates;
    bool is_capturing;
    _Atomic double seconds; /* of the last run, as the device's clock tells it */
} plain;

typedef struct plain_step {
    tw_step step;
    char blueprint[16];
} plain_step;

static inline void assert_axes(int64_t total, int count, const int64_t *extents) {
    int64_t product = 1;
    for (int i = 0; i < count; i++) product *= extents[i];
    assert_int_equal(product, total);
}

static inline void assert_idle(int count, const int64_t *extents, const int64_t *strides) {
    for (int i = 0; i < count; i++) assert_true(extents[i] > 1 || strides[i] == 0);
}

static inline void assert_well_formed(const tw_problem *p) {
    assert_true(p->batches > 0 && p->m > 0 && p->n > 0 && p->k >= 0);
    assert_axes(p->batches, TW_BATCH_AXES, p->batch_axes);
    assert_axes(p->m, TW_AXES, p->m_axes);
    assert_axes(p->k, TW_AXES, p->k_axes);
    assert_true(p->windowed || (p->m == p->m_axes[0] && p->k == p->k_axes[0]));
    for (int i = 0; i < TW_WINDOW_AXES; i++)
        assert_true(p->window[i].m_step >= 0 && p->window[i].k_step >= 0);
    for (int slot = 0; slot < p->view_count; slot++) {
        assert_idle(TW_BATCH_AXES, p->batch_axes, p->views[slot].batch);
        assert_idle(TW_AXES, slot == TW_B ? p->k_axes : p->m_axes, p->views[slot].row);
    }
    assert_idle(TW_AXES, p->k_axes, p->views[TW_A].col);
}

static inline tw_status plain_prepare(tw_device *device, const tw_problem *problem, const char *blueprint,
                                      tw_step **step) {
    assert_well_formed(problem);
    if (strcmp(blueprint, "refused") == 0) return tw_fail(TW_ERR_BLUEPRINT, "refused");
    plain_step *made = malloc(sizeof *made);
    if (!made) return tw_fail(TW_ERR_NO_MEMORY, "out of memory for a step");
    made->step =
        (tw_step){device, strcmp(blueprint, "hungry") == 0 ? HUNGRY_SCRATCH : 0, .problem = *problem};
    snprintf(made->blueprint, sizeof made->blueprint, "%s", *blueprint ? blueprint : "default");
    plain.prepared++;
    plain.live_steps++;
    *step = &made->step;
    return TW_OK;
}

static inline float *plain_element(const tw_problem *p, const tw_binding *bindings, int slot, int64_t batch,
                                   int64_t row, int64_t col) {
    const tw_view *view = &p->views[slot];
    char *first = (char *)bindings[slot].address.buffer + bindings[slot].address.offset;
    assert_int_equal((uintptr_t)first % view->alignment, 0);
    return (float *)first + tw_offset(batch, TW_BATCH_AXES, p->batch_axes, view->batch) +
           tw_offset(row, TW_AXES, slot == TW_B ? p->k_axes : p->m_axes, view->row) +
           (slot == TW_A ? tw_offset(col, TW_AXES, p->k_axes, view->col) : col * view->col[0]);
}

static inline float plain_a(const tw_problem *p, const tw_binding *bindings, int64_t batch, int64_t m,
                            int64_t k) {
    const float *at = plain_element(p, bindings, TW_A, batch, m, k);
    for (int i = 0; p->windowed && i < TW_WINDOW_AXES; i++) {
        const tw_window *window = &p->window[i];
        m /= p->m_axes[i];
        k /= p->k_axes[i];
        const int64_t position =
            window->start + m % p->m_axes[i + 1] * window->m_step + k % p->k_axes[i + 1] * window->k_step;
        if (position < 0 || position >= window->size) return 0;
        at += position * window->stride;
    }
    return *at;
}

static inline bool plain_is(const tw_step *step, const char *blueprint) {
    return strcmp(((const plain_step *)step)->blueprint, blueprint) == 0;
}

static inline tw_status plain_run(const tw_step *step, const tw_binding *bindings, void *scratch,
                                  void *stream, bool is_later) {
    (void)is_later;
    const tw_problem *p = &step->problem;
    (void)stream;
    plain.runs++;
    if (step->scratch_size) memset(scratch, 1, step->scratch_size);
    const int64_t count = p->batches * p->m * p->n;
    for (int64_t i = 0; i < count - plain_is(step, "lazy"); i++) {
        const int64_t batch = i / p->n / p->m, m = i / p->n % p->m, n = i % p->n;
        float sum = 0;
        for (int64_t k = i == count / 2 && plain_is(step, "wrong") ? p->k / 2 : 0; k < p->k; k++)
            sum += plain_a(p, bindings, batch, m, k) * *plain_element(p, bindings, TW_B, batch, k, n);
        float total = sum;
        for (int slot = TW_FIRST_INPUT; slot < p->view_count; slot++)
            if (!p->views[slot].is_scalar) total += *plain_element(p, bindings, slot, batch, m, n);
        *plain_element(p, bindings, TW_OUT, batch, m, n) = total;
        if (p->views[TW_OUT2].type) *plain_element(p, bindings, TW_OUT2, batch, m, n) = sum;
    }
    plain.seconds = plain_is(step, "default") ? 4
                    : plain_is(step, "slow")  ? 8
                    : plain_is(step, "fast")  ? 2
                                              : 1;
    return TW_OK;
}

static inline tw_status plain_describe(const tw_step *step, tw_topic topic, tw_text *text) {
    tw_print(text, "%s",
             topic == TW_TOPIC_CANDIDATES ? plain.candidates : ((const plain_step *)step)->blueprint);
    return TW_OK;
}

static inline void plain_discard(tw_step *step) {
    plain.live_steps--;
    free(step);
}

static inline tw_status plain_allocate(tw_device *device, void *stream, size_t size, void **buffer) {
    (void)device, (void)stream;
    *buffer = tw_allocate_aligned(256, (size + 255) / 256 * 256);
    plain.live_buffers += *buffer != NULL;
    return *buffer ? TW_OK : tw_fail(TW_ERR_NO_MEMORY, "out of memory for a buffer");
}

static inline void plain_release(tw_device *device, void *stream, void *buffer) {
    (void)device, (void)stream;
    plain.live_buffers--;
    tw_free_aligned(buffer);
}

static inline tw_status plain_upload(tw_device *device, void *stream, tw_address to, const void *from,
                                     size_t size) {
    (void)device, (void)stream;
    memcpy((char *)to.buffer + to.offset, from, size);
    return TW_OK;
}

static inline tw_status plain_download(tw_device *device, void *stream, void *to, tw_address from,
                                       size_t size) {
    (void)device, (void)stream;
    memcpy(to, (char *)from.buffer + from.offset, size);
    return TW_OK;
}

static inline tw_status plain_synchronize(tw_device *device, void *stream) {
    (void)device, (void)stream;
    return TW_OK;
}

static inline bool plain_is_capturing(tw_device *device, void *stream) {
    (void)device, (void)stream;
    return plain.is_capturing;
}

static inline tw_status plain_time(tw_device *device, tw_status (*work)(void *, void *), void *context,
                                   double *seconds) {
    (void)device;
    TW_TRY(work(context, NULL));
    *seconds = plain.seconds;
    return TW_OK;
}

static const tw_device_ops plain_ops = {.prepare = plain_prepare,
                                        .run = plain_run,
                                        .describe = plain_describe,
                                        .discard = plain_discard,
                                        .allocate = plain_allocate,
                                        .release = plain_release,
                                        .upload = plain_upload,
                                        .download = plain_download,
                                        .synchronize = plain_synchronize,
                                        .is_capturing = plain_is_capturing,
                                        .time = plain_time};
__attribute__((unused)) static tw_device plain_device = {&plain_ops, "plain", "a device for tests"};
