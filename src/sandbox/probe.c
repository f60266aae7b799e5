#include "sandbox/probe.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/paths.h"
#include "base/text.h"
#include "rpc/encode.h"
#include "rpc/value.h"

#define PROBE_TIMEOUT_MS 10000
#define PROBE_FILE "probe"

static const struct vmm_size probe_size = {.cpus = 1, .memory_mib = 128, .disk_mib = 64};

struct trial {
    struct op op;
    struct machine *machine;
    const struct image *image;
};

static struct trial *trial_of(struct op *op)
{
    return container_of(op, struct trial, op);
}

static void boot(struct op *op)
{
    machine_boot(trial_of(op)->machine, trial_of(op)->image->path, NULL, op);
}

static void forget_machine(struct op *op)
{
    machine_forget(trial_of(op)->machine);
}

static void destroy_machine(struct op *op)
{
    machine_destroy(trial_of(op)->machine, &op->err, op);
}

static void on_machine_failure(void *trial, const struct error *err)
{
    op_cancel(&((struct trial *)trial)->op, err);
}

static void on_trial_done(struct op *op, const struct error *err)
{
    ev_break(op->engine->loop, EVBREAK_ONE);
}

static const struct step trial_steps[] = {
    {"boot", .run = boot, .cancel = forget_machine, .timeout_ms = PROBE_TIMEOUT_MS,
     .undo = destroy_machine},
    {"destroy", .run = destroy_machine},
};

static int try_boot(struct host *host, const struct image *image, struct error *err)
{
    struct trial trial = {.image = image};

    log_info("probing KVM with a real boot", "backend", host->vmm.name);
    trial.machine = machine_new(host, probe_size, on_machine_failure, &trial);
    op_init(&trial.op, &host->engine, "probe");
    ev_now_update(host->loop);
    op_start(&trial.op, PLAN(trial_steps), on_trial_done);
    while (op_busy(&trial.op))
        ev_run(host->loop, 0);
    machine_free(trial.machine, &trial.op.err);
    if (trial.op.failed)
        *err = trial.op.err;
    return trial.op.failed ? -1 : 0;
}

/* Everything that a verdict depends on, bar the images. */
static void describe_setting(struct host *host, char digest[DIGEST_SIZE])
{
    auto_buf struct buf facts = {0};
    struct error err;

    fs_read("/proc/sys/kernel/random/boot_id", KiB, &facts, &err);
    buf_printf(&facts, "%s\n", host->boot.release);
    for (size_t i = 0;; i++) {
        const char *backend = vmm_host_candidate(&host->vmm, HUTCH_ISOLATION_HARDWARE, i);

        if (!backend)
            break;
        if (vmm_host_select(&host->vmm, backend, HUTCH_ISOLATION_HARDWARE, &err) == 0)
            buf_printf(&facts, "%s %s\n", backend, host->vmm.version);
        else
            buf_printf(&facts, "%s: %s\n", backend, err.message);
    }
    digest_bytes(facts.data, facts.size, digest);
}

static struct stored_probe_verdict *read_verdict(const char *path)
{
    auto_buf struct buf bytes = {0};
    struct error err;

    if (fs_read(path, 64 * KiB, &bytes, &err) < 0)
        return NULL;
    return rpc_value_parse(&rpc_type_probe_verdict, bytes.data, bytes.size, &err);
}

static int write_verdict(const char *path, const struct stored_probe_verdict *verdict,
                         struct error *err)
{
    auto_buf struct buf bytes = {0};

    rpc_encode(&bytes, &rpc_type_probe_verdict, verdict);
    return fs_replace(path, bytes.data, bytes.size, 0600, err);
}

/* Leaves the first that works selected, and returns its name or NULL. `err` is the last failure. */
static const char *find_hardware(struct host *host, const struct image *image, struct error *err)
{
    const char *backend;

    for (size_t i = 0; (backend = vmm_host_candidate(&host->vmm, HUTCH_ISOLATION_HARDWARE, i));
         i++) {
        if (vmm_host_select(&host->vmm, backend, HUTCH_ISOLATION_HARDWARE, err) == 0 &&
            try_boot(host, image, err) == 0)
            break;
        text_repair(err->message);
        log_info("back end cannot use KVM", "backend", backend, "cause", err->message);
    }
    return backend;
}

static int emulate(struct host *host, const char *cause, struct error *err)
{
    const char *backend = vmm_host_candidate(&host->vmm, HUTCH_ISOLATION_EMULATED, 0);

    if (!backend)
        return error_set(err, HUTCH_ERR_INVALID_STATE, "the back end '%s' needs KVM: %s",
                         host->settings->vmm.backend, cause);
    log_warn("guests are emulated, which is no security boundary: the jail is the only wall",
             "cause", cause, "advice", "set isolation = hardware under [vmm] to require KVM");
    return vmm_host_select(&host->vmm, backend, HUTCH_ISOLATION_EMULATED, err);
}

static int probe(struct host *host, const char *path, const char *setting, bool had_hardware,
                 struct error *err)
{
    const struct settings *settings = host->settings;
    struct stored_probe_verdict verdict = {.setting = setting};
    struct error cause;
    struct image *image =
        image_find(settings->state_dir, NULL, "busybox", &cause)
            ?: image_find(settings->state_dir, DEFAULT_TENANT, settings->image, err);

    if (!image)
        return error_wrap(err, "cannot probe KVM");
    cause.message[0] = '\0';
    verdict.backend = find_hardware(host, image, &cause);
    verdict.cause = cause.message[0] ? cause.message : NULL;
    image_free(image);
    if (verdict.backend)
        return write_verdict(path, &verdict, err);

    if (settings->isolation == HUTCH_ISOLATION_HARDWARE)
        return error_set(err, HUTCH_ERR_INVALID_STATE,
                         "hardware isolation is required, but KVM does not work: %s",
                         cause.message);
    if (had_hardware)
        return error_set(err, HUTCH_ERR_INVALID_STATE,
                         "KVM used to work here; mend it, or accept weaker isolation with "
                         "isolation = emulated under [vmm]: %s",
                         cause.message);
    return emulate(host, cause.message, err) ?: write_verdict(path, &verdict, err);
}

int probe_backend(struct host *host, struct error *err)
{
    const char *path = fs_path("%s/" PROBE_FILE, host->settings->state_dir);
    auto_value struct stored_probe_verdict *old = read_verdict(path);
    char setting[DIGEST_SIZE];

    if (host->settings->isolation == HUTCH_ISOLATION_EMULATED)
        return emulate(host, "the configuration says so", err);

    describe_setting(host, setting);
    if (old && text_equal(old->setting, setting)) {
        if (old->backend && old->cause)
            log_info("a better back end was passed over", "cause", old->cause);
        if (old->backend)
            return vmm_host_select(&host->vmm, old->backend, HUTCH_ISOLATION_HARDWARE, err);
        if (host->settings->isolation != HUTCH_ISOLATION_HARDWARE)
            return emulate(host, old->cause, err);
    }
    return probe(host, path, setting, old && old->backend, err);
}
