/* Starting a background thread. */
#pragma once

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

/* The thread has a name, for `top`, and takes no signals: those are the loop's. */
static inline bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                                void *arg)
{
    sigset_t all, before;
    bool started;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    started = pthread_create(thread, NULL, run, arg) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started)
        pthread_setname_np(*thread, name);
    return started;
}
