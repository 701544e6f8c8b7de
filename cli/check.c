/* The command check. It runs each case as a program would and then on each routine, and compares every
 * element. */
#include "check.h"

#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

enum { KEYS_SIZE = 128, MOST_ROUTINES = 32 };

/* The blueprints' first keys, which name a routine of a GPU or a microkernel of the CPU. */
typedef struct routines {
    char keys[MOST_ROUTINES][KEYS_SIZE];
    int count;
} routines;

static const routines GPU_ROUTINES = {{"routine=tiled tile=fma", "routine=tiled tile=mma",
                                       "routine=direct tile=fma", "routine=direct tile=mma",
                                       "routine=few_rows", "routine=specialized", "routine=skinny",
                                       "routine=rows", "routine=attention", "routine=hopper_attention"},
                                      10};

typedef struct tally {
    int right, failed, skipped;
} tally;

/* The CPU's are those that its planner weighs for this product. */
static bool find_routines(const tw_plan *plan, const tw_device *device, routines *found) {
    *found = GPU_ROUTINES;
    if (strcmp(tw_device_name(device), "cpu") != 0) return true;
    char *candidates;
    if (!SUCCEEDS(tw_plan_describe(plan, TW_TOPIC_CANDIDATES, &candidates))) return false;
    found->count = 0;
    for (const char *at = candidates; (at = strstr(at, "kernel=")) && found->count < MOST_ROUTINES; at++) {
        snprintf(found->keys[found->count], KEYS_SIZE, "%.*s", (int)strcspn(at, " \n"), at);
        int first = 0;
        while (strcmp(found->keys[first], found->keys[found->count]) != 0) first++;
        found->count += first == found->count;
    }
    free(candidates);
    return true;
}

/* ---- One run ---- */

static void print_tensor(const char *name, const tw_tensor *x) {
    printf("    %-9s %s", name, x->format ? x->format : tw_type_name(x->type));
    for (int axis = 0; axis < x->rank; axis++) printf("%s%lld", axis ? "x" : " ", (long long)x->shape[axis]);
    for (int axis = 0; x->strides && axis < x->rank; axis++)
        printf("%s%lld", axis ? ", " : ", strides ", (long long)x->strides[axis]);
    printf("\n");
}

static void report(const check_case *c, const exact_call *p, const char *blueprint, const char *fault) {
    printf("  FAILED %s: %s\n", c->name, fault);
    print_tensor("a", p->args.a);
    print_tensor("b", p->args.b);
    print_tensor("out", p->args.out);
    printf("    blueprint %s\n", *blueprint ? blueprint : "(none was chosen)");
}

/* Zeros of either sign are right. Leaves `fault` as it is if every element is. */
static void compare(const exact_call *p, const char *result, char *fault, size_t room) {
    const array *out = &p->arrays[RESULT];
    const size_t size = tw_type_size(out->tensor.type);
    const int64_t count = element_count(out);
    int64_t wrong = 0;
    for (int64_t i = count - 1; i >= 0; i--) {
        unsigned long long got = 0, want = 0;
        memcpy(&got, result + offset_of_element(out, i), size);
        memcpy(&want, (const char *)out->host + offset_of_element(out, i), size);
        const bool is_float = out->tensor.type < TW_I8;
        if (got == want || (is_float && want == 0 && got == 1ull << (8 * size - 1))) continue;
        snprintf(fault, room,
                 "%lld of %lld elements are wrong; number %lld has the bits %#llx, and not %#llx (%g)",
                 (long long)++wrong, (long long)count, (long long)i, got, want, p->values[RESULT][i]);
    }
}

/* The output starts as bytes that no right result has, so that an element left unwritten shows. */
static void run(const exact_call *p, const tw_plan *plan, char *fault, size_t room) {
    const array *out = &p->arrays[RESULT];
    char *result = malloc(out->size);
    if (result) memset(result, 0x7f, out->size);
    if (!result)
        snprintf(fault, room, "there is no memory for its result");
    else if (tw_upload(p->args.device, NULL, out->tensor.data, 0, result, out->size) ||
             run_exact_call(p, plan) ||
             tw_download(p->args.device, NULL, result, out->tensor.data, 0, out->size))
        snprintf(fault, room, "%s", tw_last_error());
    else
        compare(p, result, fault, room);
    free(result);
}

/* Runs a case on one routine, which may decline it. "" is the default, which may not unless it lacks f64, and
 * whose plan tells which `others` there are. True if the case ran and was right. */
static bool try_routine(const check_case *c, exact_call *p, const char *routine, routines *others,
                        tally *total) {
    char keys[2 * KEYS_SIZE], fault[1024] = "", *blueprint = NULL;
    snprintf(keys, sizeof keys, "%s %s", routine, c->keys ? c->keys : "");
    tw_plan *plan = NULL;
    const tw_status status = plan_exact_call(p, *routine || c->keys ? keys : NULL, &plan);
    if (status == TW_ERR_BLUEPRINT && *routine) return false;
    if (status == TW_ERR_UNSUPPORTED && c->types[FIRST] == TW_F64) {
        printf("  skipped %s: %s\n", c->name, tw_last_error());
        total->skipped++;
        return false;
    }
    if (status || tw_plan_describe(plan, TW_TOPIC_BLUEPRINT, &blueprint) ||
        (others && !find_routines(plan, p->args.device, others)))
        snprintf(fault, sizeof fault, "%s", tw_last_error());
    else
        run(p, plan, fault, sizeof fault);
    if (*fault) report(c, p, blueprint ? blueprint : routine, fault);
    ++*(*fault ? &total->failed : &total->right);
    free(blueprint);
    if (plan) tw_plan_destroy(plan);
    return !*fault;
}

/* ---- Devices ---- */

static void check_case_on(tw_device *device, const check_case *c, tally *total) {
    exact_call p;
    routines found = {0};
    const int failed = total->failed;
    int ran[MOST_ROUTINES], count = 0;
    const bool is_made = make_exact_call(c, device, &p),
               has_run = is_made && try_routine(c, &p, "", &found, total);
    total->failed += !is_made;
    for (int i = 0; i < found.count; i++)
        if (try_routine(c, &p, found.keys[i], NULL, total)) ran[count++] = i;
    if (has_run && total->failed == failed) {
        printf("  right  %-22s", c->name);
        for (int i = 0; i < count; i++) printf("%s%s", i ? ", " : " ", found.keys[ran[i]]);
        printf(count ? "\n" : " as planned\n");
    }
    fflush(stdout); /* so that a driver's crash leaves the cases before it */
    free_exact_call(&p);
}

static bool check_device(tw_device *device, tally *total) {
    char *driver;
    if (!SUCCEEDS(tw_device_driver(device, &driver))) return false;
    printf("%s: %s\n  driver: %s\n", tw_device_name(device), tw_device_description(device), driver);
    free(driver);
    for (size_t i = 0; i < CHECK_CASE_COUNT; i++) check_case_on(device, &CHECK_CASES[i], total);
    return true;
}

/* `*device` stays NULL if none is named. */
static bool read_device(char **words, tw_device **device) {
    static const char joined[] = "--device=";
    if (!words[0]) return true;
    const bool is_joined = strncmp(words[0], joined, strlen(joined)) == 0;
    const char *name = is_joined                           ? words[0] + strlen(joined)
                       : strcmp(words[0], "--device") == 0 ? words[1]
                                                           : NULL;
    if (!name || words[is_joined ? 1 : 2]) return FAIL("check takes --device NAME, and nothing else");
    void *memory; /* an offline device has none */
    if (!SUCCEEDS(tw_device_find(name, device)) || !SUCCEEDS(tw_allocate(*device, NULL, 1, &memory)))
        return false;
    tw_release(*device, NULL, memory);
    return true;
}

bool check_devices(char **words) {
    tw_device *named = NULL;
    if (!read_device(words, &named)) return false;
    struct utsname host = {0};
    uname(&host);
    printf("tilewright %s on %s %s, %s\n", tw_version(), host.sysname, host.release, host.machine);
    tally total = {0};
    if (named && !check_device(named, &total)) return false;
    for (int i = 0; !named && tw_device_at(i); i++)
        if (!check_device(tw_device_at(i), &total)) return false;
    printf("%d right, %d failed, %d skipped\n", total.right, total.failed, total.skipped);
    fflush(stdout);
    return !total.failed ||
           FAIL("%d calls failed; please put all of this output in a bug report", total.failed);
}
