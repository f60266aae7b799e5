#include "unit.h"

#include "base/digest.h"
#include "base/fs.h"
#include "rpc/value.h"
#include "store/snapshot.h"

#include <fcntl.h>
#include <sys/stat.h>

static void poke(const char *path, off_t offset, const char *text)
{
    auto_close int fd = -1;

    chmod(path, 0600);
    fd = open(path, O_WRONLY | O_CREAT, 0600);
    assert_ok(fs_write_at(fd, text, strlen(text), offset, &failure));
    /* The clock may not have ticked since the last write. */
    require(futimens(fd, (struct timespec[]){{0}, {.tv_sec = offset + text[0]}}) == 0);
}

static struct stat status_of(const char *path)
{
    struct stat status;

    require(stat(path, &status) == 0);
    return status;
}

static void make_snapshot(void)
{
    char digest[DIGEST_SIZE];
    struct stored_snapshot_manifest manifest = {
        .backend = "qemu",
        .backend_version = "7.2",
        .cpu = "",
        .host_kernel = "",
        .kernel = "",
        .image_digest = digest,
        .memory_mib = 8,
        .disk_mib = 8,
    };

    assert_ok(fs_remove("one", &failure));
    require(mkdir("draft", 0700) == 0);
    poke("draft/memory", 8 * MiB - 6, "memory");
    poke("draft/disk", MiB, "disk");
    poke("draft/state", 0, "state");
    poke("draft/image", 0, "image");
    require(truncate("draft/disk", 8 * MiB) == 0);
    digest_bytes("image", 5, digest);
    assert_ok(snapshot_seal("draft", manifest, &failure));
    assert_ok(snapshot_publish("draft", "one", &failure));
    assert_ok(snapshot_verify("one", true, &failure));
}

static void any_damage_to_any_file_is_found(void **state)
{
    static const char *const files[] = {"one/memory", "one/disk", "one/state", "one/image",
                                        "one/manifest"};

    for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
        make_snapshot();
        poke(files[i], 2, "?");
        assert_refused(snapshot_verify("one", true, &failure), HUTCH_ERR_CORRUPT, files[i]);
        make_snapshot();
        require(chmod(files[i], 0600) == 0 &&
                truncate(files[i], status_of(files[i]).st_size - 1) == 0);
        assert_refused(snapshot_verify("one", true, &failure), HUTCH_ERR_CORRUPT, files[i]);
        require(unlink(files[i]) == 0);
        assert_refused(snapshot_verify("one", true, &failure), HUTCH_ERR_CORRUPT, files[i]);
    }
}

static void every_byte_of_the_manifest_is_covered(void **state)
{
    auto_buf struct buf good = {0};
    auto_close int fd = -1;

    make_snapshot();
    assert_ok(fs_read("one/manifest", MiB, &good, &failure));
    require(chmod("one/manifest", 0600) == 0 && (fd = open("one/manifest", O_WRONLY)) >= 0);
    for (size_t i = 0; i < good.size; i++) {
        assert_ok(fs_write_at(fd, &(uint8_t){good.data[i] ^ 1}, 1, (off_t)i, &failure));
        assert_refused(snapshot_verify("one", true, &failure), HUTCH_ERR_CORRUPT, "manifest");
        assert_ok(fs_write_at(fd, &good.data[i], 1, (off_t)i, &failure));
    }
}

static void a_file_that_was_only_touched_changes_the_stamp_and_passes(void **state)
{
    uint64_t before, after;

    make_snapshot();
    assert_ok(snapshot_stamp("one", &before, &failure));
    assert_ok(snapshot_share("one", "two", true, &failure));
    assert_ok(snapshot_stamp("one", &after, &failure));
    assert_int_equal(after, before);

    poke("one/image", 1, "m");
    assert_ok(snapshot_stamp("one", &after, &failure));
    assert_int_not_equal(after, before);
    assert_ok(snapshot_verify("one", true, &failure));
}

static void a_share_outlives_its_source_and_may_leave_out_the_memory(void **state)
{
    uint64_t whole, part;

    make_snapshot();
    assert_ok(snapshot_share("one", "whole", true, &failure));
    assert_ok(snapshot_share("one", "part", false, &failure));
    assert_int_equal(status_of("one/memory").st_nlink, 2);
    assert_int_equal(status_of("one/disk").st_nlink, 3);
    assert_ok(fs_remove("one", &failure));
    assert_ok(snapshot_verify("whole", true, &failure));
    assert_ok(snapshot_verify("part", true, &failure));
    assert_int_equal(access("part/state", F_OK), -1);

    assert_ok(snapshot_measure("whole", &whole, &failure));
    assert_ok(snapshot_measure("part", &part, &failure));
    assert_int_equal(
        part, (status_of("part/disk").st_blocks + status_of("part/manifest").st_blocks) * 512);
    assert_in_range(whole, part + 1, MiB);
}

int snapshot_tests(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(any_damage_to_any_file_is_found),
        folder_test(every_byte_of_the_manifest_is_covered),
        folder_test(a_file_that_was_only_touched_changes_the_stamp_and_passes),
        folder_test(a_share_outlives_its_source_and_may_leave_out_the_memory),
    };

    return cmocka_run_group_tests_name("snapshot", tests, NULL, NULL);
}
