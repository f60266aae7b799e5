#include "agent/sandbox.h"

#include "agent/connections.h"
#include "agent/freezer.h"
#include "agent/hostname.h"
#include "agent/process.h"
#include "agent/routes.h"
#include "base/mem.h"
#include "base/text.h"
#include "rpc/value.h"

#include <fcntl.h>
#include <linux/random.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <time.h>

#define ENTROPY_MAX 256
#define NS_PER_S 1000000000

const struct agent_guest_setup_params *sandbox;

/* Opened at boot, since set-up is on the path of every create. */
static int random_fd;

static int set_clock(uint64_t time_ns, struct error *err)
{
    struct timespec now = {(time_t)(time_ns / NS_PER_S), (long)(time_ns % NS_PER_S)};

    return clock_settime(CLOCK_REALTIME, &now) < 0 ? error_sys(err, "cannot set the clock") : 0;
}

/* Adding entropy is not enough: every clone would go on from the same key until the next reseed. */
static int reseed(struct hutch_bytes entropy, struct error *err)
{
    struct {
        int bits, size;
        uint8_t data[ENTROPY_MAX];
    } pool = {.size = (int)MIN(entropy.size, ENTROPY_MAX)};

    pool.bits = pool.size * CHAR_BIT;
    memcpy(pool.data, entropy.data, (size_t)pool.size);
    if (ioctl(random_fd, RNDADDENTROPY, &pool) < 0 || ioctl(random_fd, RNDRESEEDCRNG) < 0)
        return error_sys(err, "cannot reseed the kernel's random generator");
    return 0;
}

int sandbox_init(struct error *err)
{
    random_fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
    if (random_fd < 0)
        return error_sys(err, "cannot open /dev/urandom");
    return hostname_init(err);
}

int sandbox_require(struct error *err)
{
    return sandbox ? 0 : error_set(err, HUTCH_ERR_INVALID_STATE, "the guest is not set up yet");
}

void sandbox_forget(void)
{
    rpc_value_free(take_ptr(sandbox));
}

int sandbox_resolve(const char *path, char resolved[PATH_MAX], struct error *err)
{
    const char *cwd = sandbox->cwd ?: "";
    int size;

    cwd += strspn(cwd, "/");
    if (path && path[0] == '/')
        size = snprintf(resolved, PATH_MAX, "%s", path);
    else
        size = snprintf(resolved, PATH_MAX, "/%s%s%s", cwd, path && cwd[0] ? "/" : "", path ?: "");
    if (size >= PATH_MAX)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "this path is too long: %s", resolved);
    return 0;
}

int sandbox_resolve_from(const char *home, const char *path, char resolved[PATH_MAX],
                         struct error *err)
{
    auto_free char *whole = NULL;

    if (path ? path[0] == '/' : sandbox->cwd != NULL)
        return sandbox_resolve(path, resolved, err);
    if (!path || text_equal(path, "~"))
        return sandbox_resolve(home, resolved, err);
    whole = mem_printf("%s/%s", home, text_starts(path, "~/") ? path + 2 : path);
    return sandbox_resolve(whole, resolved, err);
}

void agent_guest_setup(struct rpc_call *call, const struct agent_guest_setup_params *params)
{
    struct error err;

    if (sandbox)
        hostname_cede_files();
    if (sandbox && !text_equal(sandbox->hostname, params->hostname))
        journals_forget_places();
    sandbox_forget();
    if (set_clock(params->time_ns, &err) < 0 || reseed(params->entropy, &err) < 0 ||
        hostname_set(params->hostname, &err) < 0) {
        rpc_fail(call, &err);
        return;
    }
    sandbox = rpc_value_copy(&rpc_type_guest_setup_params, params);
    processes_note_activity();
    if (freezer_is_on())
        connections_reset();
    freezer_thaw();
    rpc_reply(call, NULL);
}

void agent_guest_thaw(struct rpc_call *call, const struct agent_guest_thaw_params *params)
{
    struct error err;
    int status = set_clock(params->time_ns, &err);

    /* Nobody waits for the answer, and a wrong clock is better than a guest that never runs. */
    freezer_thaw();
    if (status < 0)
        rpc_fail(call, &err);
    else
        rpc_reply(call, NULL);
}

void agent_guest_activity(struct rpc_call *call, const struct hutch_empty *params)
{
    rpc_reply(call, &(struct agent_guest_activity_result){processes_idle_ms(), cgroups_cpu_us()});
}

void agent_guest_quiesce(struct rpc_call *call, const struct hutch_empty *params)
{
    sync();
    rpc_reply(call, NULL);
}
