/* Runs the unit tests. Usage: unit-tests [SUBJECT] */
#include "unit.h"

#include "base/fs.h"
#include "base/mem.h"

#include <sys/resource.h>

/* Tests wait on conditions. This ends one whose condition never comes. */
#define SUBJECT_TIMEOUT_S 120

struct error failure;

void fail_with(const char *text, const char *file, int line)
{
    _assert_true(false, text, file, line);
    abort();
}

int enter_folder(void **state)
{
    char *path = mem_printf("%s/hutch-unit-XXXXXX", getenv("TMPDIR") ?: "/tmp");

    *state = path;
    return mkdtemp(path) ? chdir(path) : -1;
}

int leave_folder(void **state)
{
    auto_free char *path = *state;

    return chdir("/") < 0 ? -1 : fs_remove(path, &failure);
}

size_t roll(uint64_t *seed, size_t bound)
{
    *seed = *seed * 6364136223846793005ULL + 1442695040888963407ULL;
    return (size_t)(*seed >> 33) % bound;
}

int main(int argc, char **argv)
{
#define SUBJECT_ROW(name) {#name, name##_tests},
    static const struct {
        const char *name;
        int (*run)(void);
    } subjects[] = {SUBJECTS(SUBJECT_ROW)};
    int ran = 0, failed = 0;

#if defined(HTTP_TESTS) && !defined(__SANITIZE_ADDRESS__)
    /* These test limits, and so run with memory capped. ASan's shadow would be over any cap. */
    if (setrlimit(RLIMIT_DATA, &(struct rlimit){96 * MiB, 96 * MiB}) < 0)
        return EXIT_FAILURE;
#endif
    for (size_t i = 0; i < ARRAY_SIZE(subjects); i++) {
        if (argc > 1 && strcmp(argv[1], subjects[i].name) != 0)
            continue;
        alarm(SUBJECT_TIMEOUT_S);
        failed += subjects[i].run() != 0;
        ran++;
    }
    if (ran == 0)
        fprintf(stderr, "unit-tests: there is no subject '%s'\n", argv[1]);
    return ran == 0 || failed > 0;
}
