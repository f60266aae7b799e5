/*
 * Producing the metrics. Scrapes take turns: the loop collects its figures, and a thread of their
 * own adds the kernel's and prints them all. So however many ask, a turn of the loop serves one,
 * and workers that are stuck do not hide that they are.
 */
#pragma once

#include "base/workers.h"
#include "daemon/exposition.h"

/* Called exactly once, from the loop, unless it is withdrawn first. It may take the text. */
struct scrape {
    void (*done)(struct scrape *scrape, struct buf *text);
    struct list node;
};

struct scraper {
    struct operations *operations;
    struct workers *worker;
    struct list waiting;
    struct scrape *current; /* NULL if it was withdrawn */

    /* While `busy`, the worker has the rest. */
    bool busy;
    struct job job;
    struct exposition exposition;
    struct buf text;
};

int scraper_init(struct scraper *scraper, struct operations *operations, struct error *err);

/* Answers all who are waiting. A zeroed one is fine. */
void scraper_fini(struct scraper *scraper);

/* The figures are from after this call. */
void scraper_submit(struct scraper *scraper, struct scrape *scrape);

/* Harmless at any time. */
void scraper_withdraw(struct scraper *scraper, struct scrape *scrape);
