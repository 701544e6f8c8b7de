/* The translator, for targets that no device here is. tests/test_translator.py runs what it makes. */
#include <fenv.h>
#include <stdio.h>

#include "gpu/driver.h"
#include "gpu/source.h"
#include "tensors.h"
#include "translate/spirv.h"
#include "translate/wgsl.h"

static long countdown; /* the allocation that takes it from 1 to 0 fails */
static bool fails(void) { return countdown > 0 && countdown-- == 1; }

void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *old, size_t size);
void *__wrap_calloc(size_t count, size_t size) { return fails() ? NULL : __real_calloc(count, size); }
void *__wrap_realloc(void *old, size_t size) { return fails() ? NULL : __real_realloc(old, size); }

static const tw_target BARE = {.f32 = {true}};
static const tw_target FULL = {
    {true, true, true, true}, {true, true, true, true}, {true, true, true, true}, 32, true, true};

typedef struct outcome {
    tw_status status;
    tw_shader shader;
    tw_text binary, log;
} outcome;

static void forget(outcome *made) { free(made->binary.data), free(made->log.data); }

/* The body is on line 2 of the file "mine". Allocation number `failing` fails, unless that is 0. */
static outcome translated_but_for(const tw_target *target, const char *body, long failing) {
    static const tw_driver driver = {.dialect = "vulkan"};
    tw_text text =
        tw_format("#define SHARED_BYTES 1000\n#define _RANK_LIMIT 4\n#include \"user.h\"\n#line 1 \"mine\"\n"
                  "KERNEL(64, 1) k(GLOBAL f32 *y, u8 n) { SHARED_ARENA(shared);\n%s\n}",
                  body);
    tw_text source = {0};
    outcome made = {0};
    assert_ok(tw_expand_source(&(tw_gpu){.driver = &driver}, text.data, &source));
    countdown = failing;
    made.status = tw_translate(source.data, "k", target, &made.shader, &made.binary, &made.log);
    free(text.data), free(source.data);
    return made;
}

static outcome translated(const tw_target *target, const char *body) {
    return translated_but_for(target, body, 0);
}

/* How many instructions of an opcode have `value` as word number `index`. */
static int count_of(const outcome *made, uint32_t op, uint32_t index, uint32_t value) {
    const uint32_t *word = (const uint32_t *)made->binary.data,
                   *end = word + made->binary.size / sizeof *word;
    int count = 0;
    assert_int_equal(made->status, TW_OK);
    for (word += 5; word < end; word += *word >> 16)
        count += (*word & 0xffff) == op && index < *word >> 16 && word[index] == value;
    return count;
}

static bool needs(const outcome *made, uint32_t capability) {
    return count_of(made, SpvOpCapability, 1, capability);
}

static void a_module_needs_only_what_its_target_has(void **state) {
    (void)state;
    static const char BODY[] = "shared[n] = 1; sync_block();\n"
                               "*y = y[1] * 0.1 + expf(y[2]) / decode_f32(F16, ((SHARED u16 *)shared)[n]);\n"
                               "#if HAS_SHUFFLE\n*y = shuffle(*y, n);\n#endif";
    static const uint32_t OPTIONAL[] = {SpvCapabilityFloat16,
                                        SpvCapabilityFloat64,
                                        SpvCapabilityGroupNonUniform,
                                        SpvCapabilityGroupNonUniformShuffle,
                                        SpvCapabilityWorkgroupMemoryExplicitLayoutKHR,
                                        SpvCapabilityVulkanMemoryModel,
                                        SpvCapabilityDenormPreserve,
                                        SpvCapabilityRoundingModeRTE,
                                        SpvCapabilitySignedZeroInfNanPreserve};
    outcome bare = translated(&BARE, BODY), full = translated(&FULL, BODY);
    for (size_t i = 0; i < TW_COUNT(OPTIONAL); i++)
        if (needs(&bare, OPTIONAL[i]) || !needs(&full, OPTIONAL[i])) fail_msg("capability %u", OPTIONAL[i]);
    assert_true(full.shader.uses_planes && !bare.shader.uses_planes);
    assert_true(bare.shader.threads == 64 && bare.shader.shared_bytes == 1008 &&
                bare.shader.argument_bytes == 16);
    forget(&bare), forget(&full);
}

static void only_the_words_that_are_read_are_passed(void **state) {
    (void)state;
    outcome some = translated(&BARE, "*y = 1;"), all = translated(&BARE, "*y = n;");
    assert_true(some.shader.read_count == 2 && some.shader.read_words[0] == 3);
    assert_true(all.shader.read_count == 3 && all.shader.read_words[0] == 7);
    forget(&some), forget(&all);
}

static void what_a_target_lacks_is_refused_by_name(void **state) {
    (void)state;
    static const char *const CASES[][2] = {
        {"double x;", "this device has no f64"},
        {"f64 x;", "'f64' is not declared"},
        {"*y = exp(*y);", "'exp' is not declared"},
        {"*y = __bits_f64(n);", "this device has no f64"},
        {"*y = shuffle(*y, 0);", "'shuffle' is not declared"},
        {"*y = __shuffle(*y, 0);", "this device has no subgroups of a fixed size"},
        {"SUM_MATRIX(F32, 16, 16) sums;", "this device has no cooperative matrices"},
    };
    for (size_t i = 0; i < TW_COUNT(CASES); i++) {
        outcome bare = translated(&BARE, CASES[i][0]), full = translated(&FULL, CASES[i][0]);
        tw_text wanted = tw_format("mine:2: error: %s\n", CASES[i][1]);
        assert_int_equal(bare.status, TW_ERR_COMPILE);
        assert_string_equal(bare.log.data, wanted.data);
        assert_ok(full.status);
        forget(&bare), forget(&full), free(wanted.data);
    }
}

static void the_types_of_matrix_are_limited(void **state) {
    (void)state;
    tw_text body = {0};
    for (int i = 1; i <= 17; i++) {
        outcome made = translated(&FULL, tw_print(&body, "SUM_MATRIX(F32, %d, 8) m%d;", 8 * i, i)->data);
        assert_true(i <= 16 ? made.status == TW_OK
                            : strstr(made.log.data, "at most 16 types of matrix") != NULL);
        forget(&made);
    }
    free(body.data);
}

/* No CPU would show the race, so this looks at the module. */
static void a_users_barrier_orders_a_read_before_a_write(void **state) {
    (void)state;
    outcome made = translated(&FULL, "const f32 x = y[63 - thread_id()]; sync_block(); y[thread_id()] = x;");
    const uint32_t ordered = SpvMemoryAccessAlignedMask | SpvMemoryAccessNonPrivatePointerMask;
    assert_int_equal(count_of(&made, SpvOpLoad, 4, ordered), 1);
    assert_int_equal(count_of(&made, SpvOpStore, 3, ordered), 1);
    forget(&made);
}

/* Lavapipe takes a count modulo 32 whatever it is given, so this looks at the module too. */
static void no_shift_in_wgsl_can_pass_its_word(void **state) {
    (void)state;
    outcome made =
        translated(&tw_wgsl_target, "GLOBAL u8 *bytes = (GLOBAL u8 *)y;"
                                    "bytes[n] = (bytes[1] << n >> n) + ((u32)n >> n) + ((i64)n << n >> n);");
    assert_ok(made.status);
    tw_wgsl_uses uses;
    memcpy(&uses, made.binary.data, sizeof uses);
    tw_link_wgsl(&made.shader, &uses, (uint8_t[TW_MEMORIES]){[TW_FIRST_POINTER] = TW_FIRST_POINTER},
                 &made.binary);
    int shifts = 0;
    for (const char *at = made.binary.data + sizeof uses; *at; at++) {
        if (!tw_starts_with(at, " << ") && !tw_starts_with(at, " >> ")) continue;
        char *end;
        const bool is_constant = strtol(at + 4, &end, 10) < 32 && *end == 'u';
        const bool is_masked = *end == '(' && tw_starts_with(end + strcspn(end, "&;"), "& 31u)");
        if (!is_constant && !is_masked) fail_msg("%.40s", at);
        shifts++;
    }
    assert_true(shifts > 20);
    forget(&made);
}

static void constants_ignore_the_callers_rounding(void **state) {
    (void)state;
    assert_int_equal(fesetround(FE_DOWNWARD), 0);
    outcome made = translated(&BARE, "y[0] = 0.1f, y[1] = 1.0f / 3;");
    const int after = fegetround();
    fesetround(FE_TONEAREST);
    assert_int_equal(after, FE_DOWNWARD);
    assert_true(count_of(&made, SpvOpConstant, 3, 0x3dcccccd) &&
                count_of(&made, SpvOpConstant, 3, 0x3eaaaaab));
    forget(&made);
}

static void fail_each_allocation(const tw_target *target) {
    long failing = 0;
    for (bool has_failed = true; has_failed;) {
        outcome made = translated_but_for(target, "UNROLLED(i, 99) y[i] = expf(y[i]);", ++failing);
        has_failed = countdown == 0, countdown = 0;
        assert_int_equal(made.status, has_failed ? TW_ERR_NO_MEMORY : TW_OK);
        forget(&made);
    }
    assert_true(failing > 5);
}

static void each_allocation_may_fail(void **state) {
    (void)state;
    fail_each_allocation(&FULL);
    fail_each_allocation(&tw_wgsl_target);
}

/* Appends a header with a space for each newline. A missing one adds nothing. */
static void append_file(tw_text *text, const char *path) {
    FILE *file = fopen(path, "r");
    for (int c; file && (c = fgetc(file)) != EOF;) tw_print(text, "%c", c == '\n' ? ' ' : c);
    if (file) fclose(file);
}

static void our_numbers_are_khronoss(void **state) {
    (void)state;
    const char *sdk = getenv("VULKAN_SDK");
    tw_text ours = {0}, theirs = {0};
    for (int i = 0; i < 2; i++) {
        tw_text path =
            tw_format("%s/include/spirv/unified1/%s.h", sdk ? sdk : "/usr", i ? "spirv" : "GLSL.std.450");
        append_file(&theirs, path.data);
        free(path.data);
    }
    if (!theirs.data || !strstr(theirs.data, "SpvCapabilityBFloat16TypeKHR")) {
        free(theirs.data);
        print_message(
            "This needs SPIR-V's headers from 2025 or later in VULKAN_SDK, as `.ci/run vulkan` has\n");
        skip();
        return;
    }
    append_file(&ours, OUR_HEADER);
    int count = 0;
    for (const char *sign = ours.data; sign && (sign = strstr(sign + 1, " = ")); count++) {
        const char *name = sign;
        while (name[-1] != ' ') name--;
        tw_text start = tw_format(" %.*s = ", (int)(sign - name), name);
        const char *found = strstr(theirs.data, start.data);
        if (!found || strtol(found + start.size, NULL, 0) != strtol(sign + 3, NULL, 0))
            fail_msg("%s", start.data);
        free(start.data);
    }
    assert_true(count > 100);
    free(ours.data), free(theirs.data);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_module_needs_only_what_its_target_has),
                                       cmocka_unit_test(only_the_words_that_are_read_are_passed),
                                       cmocka_unit_test(what_a_target_lacks_is_refused_by_name),
                                       cmocka_unit_test(the_types_of_matrix_are_limited),
                                       cmocka_unit_test(a_users_barrier_orders_a_read_before_a_write),
                                       cmocka_unit_test(no_shift_in_wgsl_can_pass_its_word),
                                       cmocka_unit_test(constants_ignore_the_callers_rounding),
                                       cmocka_unit_test(each_allocation_may_fail),
                                       cmocka_unit_test(our_numbers_are_khronoss)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
