#include "agent/user.h"

#include "agent/regular.h"
#include "agent/sandbox.h"
#include "base/mem.h"
#include "base/text.h"

#include <grp.h>
#include <pwd.h>
#include <stdio.h>

#define TABLE_SIZE_MAX (1 * MiB)
#define NO_ID UINT32_MAX

/* /etc/passwd or /etc/group, copied into memory so that parsing it cannot block. */
struct table {
    struct buf text;
    FILE *lines; /* NULL if there are none */
};

static void table_close(struct table *table)
{
    if (table->lines)
        fclose(table->lines);
    buf_fini(&table->text);
}

/* One that cannot be read is empty, which leaves root able to repair it. */
static struct table table_open(const char *path)
{
    struct table table = {0};
    struct error ignored;
    struct stat status;
    auto_close int fd = regular_open(path, &status, &ignored);

    if (fd >= 0 && regular_read_all(fd, path, TABLE_SIZE_MAX, &table.text, &ignored) == 0)
        table.lines = fmemopen(table.text.data, table.text.size, "r");
    return table;
}

static uint32_t parse_id(const char *text)
{
    if (!text[0] || text[strspn(text, "0123456789")])
        return NO_ID;
    return (uint32_t)MIN(strtoull(text, NULL, 10), NO_ID);
}

/* Sets `*login` to the name in the user's entry, if there is one. */
static int find_account(const char *name, struct user *user, char **login, struct error *err)
{
    auto_with(table_close) struct table table = table_open("/etc/passwd");
    const struct passwd *entry;

    user->uid = parse_id(name);
    user->gid = 0;
    snprintf(user->home, sizeof user->home, "/");
    while (table.lines && (entry = fgetpwent(table.lines))) {
        if (user->uid == NO_ID ? !text_equal(entry->pw_name, name) : entry->pw_uid != user->uid)
            continue;
        user->uid = entry->pw_uid;
        user->gid = entry->pw_gid;
        if (entry->pw_dir && entry->pw_dir[0])
            snprintf(user->home, sizeof user->home, "%s", entry->pw_dir);
        *login = mem_strdup(entry->pw_name);
        break;
    }
    if (user->uid == NO_ID && text_equal(name, "root"))
        user->uid = 0;
    if (user->uid == NO_ID || user->gid == NO_ID)
        return error_set(err, HUTCH_ERR_NOT_FOUND, "the guest's /etc/passwd has no user '%s'",
                         name);
    return 0;
}

static int find_group(const char *name, struct user *user, struct error *err)
{
    auto_with(table_close) struct table table = table_open("/etc/group");
    const struct group *entry;

    user->gid = text_equal(name, "root") ? 0 : parse_id(name);
    while (user->gid == NO_ID && table.lines && (entry = fgetgrent(table.lines))) {
        if (text_equal(entry->gr_name, name))
            user->gid = entry->gr_gid;
    }
    if (user->gid == NO_ID)
        return error_set(err, HUTCH_ERR_NOT_FOUND, "the guest's /etc/group has no group '%s'",
                         name);
    return 0;
}

static void add_memberships(const char *login, struct user *user)
{
    auto_with(table_close) struct table table = table_open("/etc/group");
    const struct group *entry;

    while (table.lines && user->group_count < USER_GROUPS_MAX && (entry = fgetgrent(table.lines))) {
        char *const *member = entry->gr_mem;

        while (member && *member && !text_equal(*member, login))
            member++;
        if (member && *member && entry->gr_gid != user->gid)
            user->groups[user->group_count++] = entry->gr_gid;
    }
}

int user_find(const char *spec, struct user *user, struct error *err)
{
    auto_free char *name = mem_strdup(spec ?: sandbox->user ?: "");
    auto_free char *login = NULL;
    char *group = strchrnul(name, ':');

    if (*group)
        *group++ = '\0';
    if (find_account(*name ? name : "0", user, &login, err) < 0 ||
        (*group && find_group(group, user, err) < 0))
        return -1;
    user->groups[0] = user->gid;
    user->group_count = 1;
    if (login && !*group)
        add_memberships(login, user);
    return 0;
}

void user_name(struct user_names *names, uid_t uid, gid_t gid)
{
    auto_with(table_close) struct table users = {0}, groups = {0};
    const struct passwd *user;
    const struct group *group;

    if (names->known && names->uid == uid && names->gid == gid)
        return;
    *names = (struct user_names){true, uid, gid};
    users = table_open("/etc/passwd");
    while (!names->user[0] && users.lines && (user = fgetpwent(users.lines))) {
        if (user->pw_uid == uid)
            snprintf(names->user, sizeof names->user, "%s", user->pw_name);
    }
    groups = table_open("/etc/group");
    while (!names->group[0] && groups.lines && (group = fgetgrent(groups.lines))) {
        if (group->gr_gid == gid)
            snprintf(names->group, sizeof names->group, "%s", group->gr_name);
    }
}

/* Only the effective ids change: the user cannot signal the agent, and the way back stays open. */
int user_enter(const struct user *user, struct error *err)
{
    if (setgroups(user->group_count, user->groups) == 0 && setegid(user->gid) == 0 &&
        seteuid(user->uid) == 0)
        return 0;
    (void)error_sys(err, "cannot act as user %u", user->uid);
    user_leave();
    return -1;
}

void user_leave(void)
{
    if (seteuid(0) < 0 || setegid(0) < 0 || setgroups(0, NULL) < 0)
        abort();
}
