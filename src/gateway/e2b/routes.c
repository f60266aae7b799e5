#include "gateway/e2b/routes.h"

#include "base/text.h"

#define PROCESS "/process.Process/"
#define FILESYSTEM "/filesystem.Filesystem/"

static const struct route routes[] = {
    {"POST", "/sandboxes", DIALECT_API, api_create},
    {"POST", "/v2/sandboxes", DIALECT_API, api_create},
    {"GET", "/v2/sandboxes", DIALECT_API, api_list, .takes_query = true},
    {"GET", "/sandboxes/*", DIALECT_API, api_get},
    {"DELETE", "/sandboxes/*", DIALECT_API, api_kill},
    {"POST", "/sandboxes/*/connect", DIALECT_API, api_connect},
    {"POST", "/v2/sandboxes/*/connect", DIALECT_API, api_connect},
    {"POST", "/sandboxes/*/timeout", DIALECT_API, api_set_timeout},
    {"POST", "/sandboxes/*/pause", DIALECT_API, api_pause},
    {"POST", "/sandboxes/*/fork", DIALECT_API, api_fork},
    {"PUT", "/sandboxes/*/network", DIALECT_API, api_set_network},
    {"POST", "/sandboxes/*/snapshots", DIALECT_API, api_take_snapshot},
    {"GET", "/snapshots", DIALECT_API, api_list_snapshots, .takes_query = true},
    {"DELETE", "/templates/*", DIALECT_API, api_delete_snapshot},

    {"GET", "/health", DIALECT_BYTES, envd_health},
    {"GET", "/files", DIALECT_BYTES, envd_download, .takes_query = true},
    {"POST", "/files", DIALECT_BYTES, envd_upload, .takes_query = true},

    {"POST", PROCESS "Start", DIALECT_STREAM, envd_start},
    {"POST", PROCESS "Connect", DIALECT_STREAM, envd_connect},
    {"POST", PROCESS "List", DIALECT_UNARY, envd_list},
    {"POST", PROCESS "SendSignal", DIALECT_UNARY, envd_signal},
    {"POST", PROCESS "Update", DIALECT_UNARY, envd_resize},
    {"POST", PROCESS "SendInput", DIALECT_UNARY, envd_send_input},
    {"POST", PROCESS "StreamInput", DIALECT_FEED, envd_stream_input},
    {"POST", PROCESS "CloseStdin", DIALECT_UNARY, envd_close_stdin},

    {"POST", FILESYSTEM "Stat", DIALECT_UNARY, envd_stat},
    {"POST", FILESYSTEM "MakeDir", DIALECT_UNARY, envd_make_dir},
    {"POST", FILESYSTEM "Move", DIALECT_UNARY, envd_move},
    {"POST", FILESYSTEM "Remove", DIALECT_UNARY, envd_remove},
    {"POST", FILESYSTEM "ListDir", DIALECT_UNARY, envd_list_dir},
    {"POST", FILESYSTEM "WatchDir", DIALECT_STREAM, envd_watch},
    {"POST", FILESYSTEM "CreateWatcher", DIALECT_UNARY, envd_watch},
    {"POST", FILESYSTEM "GetWatcherEvents", DIALECT_UNARY, envd_poll_watcher},
    {"POST", FILESYSTEM "RemoveWatcher", DIALECT_UNARY, envd_remove_watcher},
};

const struct route route_to_port = {"", "a guest's port", DIALECT_BYTES, proxy_start};

static bool matches(const char *pattern, char *path, char **operand)
{
    size_t before = strcspn(pattern, "*");
    char *end;

    if (!pattern[before])
        return text_equal(pattern, path);
    if (strncmp(pattern, path, before) != 0)
        return false;
    end = strchrnul(path + before, '/');
    if (end == path + before || !text_equal(pattern + before + 1, end))
        return false;
    *end = '\0';
    *operand = path + before;
    return true;
}

const struct route *routes_find(const char *method, char *path, char **operand)
{
    for (size_t i = 0; i < ARRAY_SIZE(routes); i++) {
        if (text_equal(routes[i].method, method) && matches(routes[i].path, path, operand))
            return &routes[i];
    }
    return NULL;
}
