/*
 * Runs every seed once, without libFuzzer. Usage: fuzz-replay [TARGET]
 *
 * A seed's name says whether it is to be accepted, so seeds that have stopped reaching their parser
 * fail here.
 */
#include "fuzz.h"

#include "base/fs.h"

#define SEEDS "generated/fuzz"
#define TIMEOUT_S 120

struct tally {
    const char *target;
    unsigned accepted, wrong;
};

static int replay(void *arg, const char *name, struct error *err)
{
    struct tally *tally = arg;
    auto_buf struct buf seed = {0};
    bool accepted;

    if (fs_read(fs_path(SEEDS "/%s/%s", tally->target, name), MiB, &seed, err) < 0)
        return -1;
    fprintf(stderr, "%s/%s\n", tally->target, name);
    failure = (struct error){0};
    accepted = fuzz_find(tally->target)(input_of(&seed));
    tally->accepted += accepted;
    if (text_starts(name, accepted ? "bad-" : "good-")) {
        fprintf(stderr, "    WRONGLY %s %s\n", accepted ? "accepted" : "refused", failure.message);
        tally->wrong++;
    }
    return 0;
}

int main(int argc, char **argv)
{
#define TARGET_NAME(name) #name,
    static const char *const targets[] = {TARGETS(TARGET_NAME)};
    static char scratch[PATH_MAX];
    bool failed = false;

    if (argc > 1)
        fuzz_find(argv[1]);
    fs_format_path(scratch, "%s/hutch-fuzz-XXXXXX", getenv("TMPDIR") ?: "/tmp");
    require(mkdtemp(scratch));
    fuzz_scratch = scratch;
    for (size_t i = 0; i < ARRAY_SIZE(targets); i++) {
        struct tally tally = {targets[i]};

        if (argc > 1 && !text_equal(argv[1], targets[i]))
            continue;
        alarm(TIMEOUT_S);
        assert_ok(fs_each(fs_path(SEEDS "/%s", targets[i]), replay, &tally, &failure));
        failed |= tally.wrong > 0 || tally.accepted == 0;
    }
    assert_ok(fs_remove(scratch, &failure));
    return failed;
}
