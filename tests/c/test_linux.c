/* The count of cores on Linux, by affinity and by cgroups. */
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#include "cpu/threads/cores.h"
#include "system/linux/cores.h"

static void the_default_follows_affinity(void **state) {
    (void)state;
    int threads;
    unsetenv("TILEWRIGHT_NUM_THREADS");
    cpu_set_t all, one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_getaffinity(0, sizeof all, &all);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_int_equal(tw_default_threads(&threads), TW_OK);
    sched_setaffinity(0, sizeof all, &all);
    assert_int_equal(threads, 1);
}

static void write_file(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void the_default_is_the_least_of_the_cpus_and_every_quota(void **state) {
    static const char *const folders[] = {"pod", "pod/box", "cpu,cpuacct"};
    static const char *const files[] = {"cgroup", "pod/cpu.max", "pod/box/cpu.max",
                                        "cpu,cpuacct/cpu.cfs_quota_us", "cpu,cpuacct/cpu.cfs_period_us"};
    static const struct {
        const char *texts[TW_COUNT(files)];
        int cores;
    } cases[] = {
        {{"0::/pod/box\n", "max 100000\n", "200000 100000\n", "", ""}, 2},
        {{"0::/pod/box\n", "350000 100000\n", "800000 100000\n", "", ""}, 3},
        {{"0::/pod/box\n", "max 100000\n", "9900000 100000\n", "", ""}, 64},
        {{"0::/pod/box\n", "max 100000\n", "5000 100000\n", "", ""}, 1},
        {{"0::/pod\n", "max 100000\n", "200000 100000\n", "", ""}, 64},
        {{"5:memory:/x\n4:cpu,cpuacct:/unseen/here\n", "", "", "400000\n", "100000\n"}, 4},
        {{"4:cpu,cpuacct:/\n", "", "", "-1\n", "100000\n"}, 64},
        {{"nonsense", "1 1", "1 1", "1", "1"}, 64},
    };
    (void)state;
    char root[] = "/tmp/tilewright-XXXXXX";
    assert_true(mkdtemp(root) && chdir(root) == 0);
    for (size_t i = 0; i < TW_COUNT(folders); i++) mkdir(folders[i], 0700);
    for (size_t i = 0; i < TW_COUNT(cases); i++) {
        for (size_t j = 0; j < TW_COUNT(files); j++) write_file(files[j], cases[i].texts[j]);
        if (tw_usable_cores(64, "cgroup", root) != cases[i].cores)
            fail_msg("case %zu gives %d", i, tw_usable_cores(64, "cgroup", root));
    }
    for (size_t i = 0; i < TW_COUNT(files); i++) unlink(files[i]);
    for (size_t i = TW_COUNT(folders); i > 0; i--) rmdir(folders[i - 1]);
    assert_true(chdir("/") == 0 && rmdir(root) == 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_follows_affinity),
        cmocka_unit_test(the_default_is_the_least_of_the_cpus_and_every_quota),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
