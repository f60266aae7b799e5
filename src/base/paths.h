/* Where things are unless the operator says otherwise. */
#pragma once

#define DEFAULT_CONFIG "/etc/hutch/hutchd.conf"
#define DEFAULT_STATE_DIR "/var/lib/hutch"
#define DEFAULT_SOCKET "/run/hutch/hutch.sock"
#define DEFAULT_TENANT "default"

/* A daemon that is given another state folder, and no socket, listens inside that folder. */
#define STATE_DIR_SOCKET "hutch.sock"
