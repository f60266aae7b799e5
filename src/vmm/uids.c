#include "vmm/uids.h"

#include "base/fs.h"
#include "base/text.h"

#include <assert.h>

#define LEASES "/run/hutch/uids"

struct search {
    const char *state_dir;
    uid_t found;
};

static int match_lease(void *arg, const char *name, struct error *err)
{
    struct search *search = arg;
    char holder[PATH_MAX] = "";

    if (readlink(fs_path(LEASES "/%s", name), holder, sizeof holder - 1) > 0 &&
        text_equal(holder, search->state_dir))
        search->found = (uid_t)strtoul(name, NULL, 10);
    return 0;
}

int uids_init(struct uids *uids, uid_t base, const char *state_dir, struct error *err)
{
    struct search search = {state_dir};

    if (fs_make_dirs(LEASES, 0700, err) < 0 || fs_each(LEASES, match_lease, &search, err) < 0)
        return -1;
    uids->first = search.found;

    /* Blocks are aligned, so that daemons with different bases cannot overlap. */
    for (uid_t block = 0; !uids->first && block < UIDS_BLOCKS; block++) {
        uid_t first = roundup(base, UIDS_PER_BLOCK) + block * UIDS_PER_BLOCK;

        if (symlink(state_dir, fs_path(LEASES "/%u", first)) == 0)
            uids->first = first;
        else if (errno != EEXIST)
            return error_sys(err, "cannot lease user ids in " LEASES);
    }
    if (!uids->first)
        return error_set(err, HUTCH_ERR_BUSY, "every block of user ids in " LEASES " is leased");
    return 0;
}

void uids_fini(struct uids *uids)
{
    if (uids->first && uids->in_use == 0)
        unlink(fs_path(LEASES "/%u", uids->first));
}

static void mark(struct uids *uids, uid_t uid, bool taken)
{
    uids->taken[uids_place(uid)] = taken;
    uids->in_use += taken ? 1 : -1U;
}

uid_t uids_take(struct uids *uids)
{
    assert(uids->in_use < UIDS_PLACES);
    do
        uids->next = (uids->next + 1) % UIDS_PLACES;
    while (uids->taken[uids->next]);
    mark(uids, uids->first + uids->next, true);
    return uids->first + uids->next;
}

void uids_retake(struct uids *uids, uid_t uid)
{
    mark(uids, uid, true);
}

void uids_release(struct uids *uids, uid_t uid)
{
    mark(uids, uid, false);
}
