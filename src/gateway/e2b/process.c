#include "gateway/e2b/process.h"

static void on_found(void *arg, const struct hutch_error *error,
                     const struct hutch_process_list_result *result)
{
    struct errand *errand = arg;
    const struct selection *selection = errand->state;

    if (errand_has_failed(errand, error))
        return;
    for (size_t i = 0; i < result->processes.count; i++) {
        const struct hutch_process *process = result->processes.items[i];

        if (process->running && process->pid == selection->pid) {
            selection->then(errand, process);
            return;
        }
    }
    errand_refuse(errand, FAULT_NOT_FOUND, "no command is running as process %u", selection->pid);
}

void process_select(struct errand *errand, json_t *selector,
                    void (*then)(struct errand *errand, const struct hutch_process *process))
{
    struct selection *selection = errand->state;
    struct hutch_process_list_params params = {errand->sandbox};

    if (!fields_read(errand, selector, {"pid", FIELD_COUNT, &params.pid, true}))
        return;
    *selection = (struct selection){params.pid, then};
    errand_await(errand, hutch_process_list_async(errand->hutch, &params, on_found, errand));
}

bool process_read_terminal(struct errand *errand, json_t *pty, struct hutch_terminal *terminal)
{
    json_t *size;

    return fields_read(errand, pty, {"size", FIELD_OBJECT, &size, true}) &&
           fields_read(errand, size, {"rows", FIELD_COUNT, &terminal->rows, true},
                       {"cols", FIELD_COUNT, &terminal->columns, true});
}
