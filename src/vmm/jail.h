/*
 * How the daemon starts hutch-jail, which confines a VMM:
 *
 *     hutch-jail FOLDER UID FILE_SIZE_MAX PROGRAM [ARGUMENT...]
 *
 * It is already PID 1 of a new namespace. Its other descriptors pass to the program.
 */
#pragma once

/*
 * In place of UID: the program is a VMM's own jailer. It gets the cgroups, the limits and the
 * namespaces, and sees to the root, the user and the filter by itself.
 */
#define JAIL_OWN_JAILER "-"

/* Holds the seccomp filter, as BPF instructions. */
#define JAIL_FILTER_FD 3

/* With JAIL_OWN_JAILER, in the filter's place: a network namespace to join, not an empty one. */
#define JAIL_NETWORK_FD 3

/*
 * The program is linked dynamically, so it starts with the host's /usr mounted, read-only, on this
 * folder of its root. Removing the folder from outside takes that mount away.
 */
#define JAIL_SYSTEM "usr"
