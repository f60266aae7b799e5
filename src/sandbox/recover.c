#include "sandbox/recover.h"

#include "base/fs.h"
#include "base/log.h"
#include "sandbox/sandbox.h"

struct recovery {
    struct host *host;
    struct map adopted; /* by the machine's id */
};

static void load_sandbox(void *arg, void *row)
{
    struct recovery *recovery = arg;
    struct sandbox *sandbox = sandbox_load(recovery->host, row);
    const char *machine = sandbox->row->machine;

    if (!machine)
        return;
    sandbox->machine = machine_adopt(recovery->host, machine, sandbox->info->backend);
    map_put(&recovery->adopted, map_text(machine), sandbox);
}

/* One that resists is no reason to refuse everyone else. The next start tries again. */
static int sweep_machine(void *arg, const char *id, struct error *err)
{
    struct recovery *recovery = arg;

    if (map_get(&recovery->adopted, map_text(id)))
        return 0;
    if (vmm_sweep(&recovery->host->vmm, id, err) < 0)
        log_warn("cannot remove a leftover machine", "machine", id, "error", err->message);
    else
        log_info("leftover machine removed", "machine", id);
    return 0;
}

int recover_sandboxes(struct host *host, struct error *err)
{
    struct recovery recovery = {host};
    int result = store_load(host->store, STORE_SANDBOXES, load_sandbox, &recovery, err)
                     ?: fs_each(host->vmm.folder, sweep_machine, &recovery, err);

    map_fini(&recovery.adopted);
    return result;
}

int recover_network(struct host *host)
{
    list_each (sandbox, &host->sandboxes.all, struct sandbox, node) {
        int network = sandbox->machine ? machine_open_network(sandbox->machine) : -1;

        if (network >= 0)
            return network;
    }
    return -1;
}

int recover_slots(struct host *host, struct error *err)
{
    list_each (sandbox, &host->sandboxes.all, struct sandbox, node) {
        if (sandbox->machine)
            machine_adopt_slot(sandbox->machine);
    }
    return net_sweep(host->net, err);
}

void recover_resume(struct host *host)
{
    list_each (sandbox, &host->sandboxes.all, struct sandbox, node)
        sandbox_resume(sandbox);
}
