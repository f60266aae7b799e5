#include "image/firecracker.h"

#include "base/arch.h"
#include "base/digest.h"
#include "base/fs.h"
#include "base/text.h"
#include "image/description.h"
#include "image/publish.h"
#include "image/unpack.h"

#include <fnmatch.h>

#define DESCRIPTION "release.json"

static const char *const programs[] = {"firecracker", "jailer"};

static const char *missing_program(const char *folder)
{
    for (size_t i = 0; i < ARRAY_SIZE(programs); i++) {
        if (access(fs_path("%s/%s", folder, programs[i]), F_OK) < 0)
            return programs[i];
    }
    return NULL;
}

bool firecracker_is_installed(const char *state_dir, const char *digest)
{
    const char *folder = fs_path("%s/" FIRECRACKER_FOLDER, state_dir);
    json_auto_t *description = NULL;

    if (missing_program(folder))
        return false;
    if (!digest)
        return true;
    description = description_read(fs_path("%s/" DESCRIPTION, folder), &(struct error){0});
    return text_equal(json_string_value(json_object_get(description, "archive_digest")), digest);
}

/* A release calls it PROGRAM-vVERSION-MACHINE, and has debugging symbols under longer names. */
static bool is_program(const char *member, const char *program)
{
    const char *name = basename(member);

    return text_equal(name, program) ||
           fnmatch(fs_path("%s-v[0-9]*-%s", program, arch.firecracker_machine), name, 0) == 0;
}

/* A member's path only ever selects it. Where it goes, and its mode, are ours to say. */
static int take_member(void *draft, const char *member, struct buf *contents, struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(programs); i++) {
        const char *path = fs_path("%s/%s", (const char *)draft, programs[i]);

        if (contents->size == 0 || !is_program(member, programs[i]))
            continue;
        if (access(path, F_OK) == 0)
            return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "it holds more than one %s",
                             programs[i]);
        return fs_replace(path, contents->data, contents->size, 0555, err);
    }
    return 0;
}

int firecracker_install(const char *state_dir, const struct buf *archive, const char *digest,
                        const char *scratch, struct error *err)
{
    json_auto_t *description = json_pack("{s:s}", "archive_digest", digest);
    char found[DIGEST_SIZE], draft[PATH_MAX];
    const char *missing;

    digest_bytes(archive->data, archive->size, found);
    if (!text_equal(found, digest))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "its SHA-256 is %s, but should be %s",
                         found, digest);

    fs_format_path(draft, "%s/" FIRECRACKER_FOLDER, scratch);
    if (fs_make_dirs(draft, 0755, err) < 0 || unpack_tar(archive, take_member, draft, err) < 0)
        return -1;
    missing = missing_program(draft);
    if (missing)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "it holds no %s for %s", missing,
                         arch.firecracker_machine);
    if (description_write(fs_path("%s/" DESCRIPTION, draft), description, err) < 0)
        return -1;
    return publish(draft, fs_path("%s/" FIRECRACKER_FOLDER, state_dir), err);
}
