/* The guest's users, from its /etc/passwd and /etc/group as they are at the time. */
#pragma once

#include "base/error.h"

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#define USER_GROUPS_MAX 256

struct user {
    uid_t uid;
    gid_t gid;
    gid_t groups[USER_GROUPS_MAX];
    size_t group_count;
    char home[PATH_MAX];
};

/* `spec` is USER[:GROUP], by name or number. NULL is the sandbox's default, or else root. */
int user_find(const char *spec, struct user *user, struct error *err);

/* The names of one user and one group: those that were last asked for. It starts zeroed. */
struct user_names {
    bool known;
    uid_t uid;
    gid_t gid;
    char user[NAME_MAX + 1], group[NAME_MAX + 1]; /* empty if there is none */
};

void user_name(struct user_names *names, uid_t uid, gid_t gid);

/* Gives the agent the user's permissions and no more, until user_leave(). */
int user_enter(const struct user *user, struct error *err);
void user_leave(void);
