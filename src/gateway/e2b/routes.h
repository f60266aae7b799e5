/* E2B's routes: those of its API, and those of envd, which is its agent in the guest. */
#pragma once

#include "gateway/errand.h"

/* Returns NULL, or else may cut `path` short, to point `*operand` into it. */
const struct route *routes_find(const char *method, char *path, char **operand);

/* For any request to a guest's own port. */
extern const struct route route_to_port;

route_fn api_create, api_fork;
route_fn api_get, api_kill, api_connect, api_pause, api_set_timeout, api_set_network;
route_fn api_list, api_list_snapshots;
route_fn api_take_snapshot, api_delete_snapshot;

route_fn envd_health;
route_fn envd_start, envd_connect;
route_fn envd_list, envd_signal, envd_resize, envd_send_input, envd_stream_input, envd_close_stdin;
route_fn envd_stat, envd_make_dir, envd_move, envd_remove, envd_list_dir;
route_fn envd_watch, envd_poll_watcher, envd_remove_watcher;
route_fn envd_download, envd_upload;

route_fn proxy_start;

/* Ends the watches that are waiting to be polled. */
void watchers_close(struct account *account);
