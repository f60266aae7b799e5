check_PROGRAMS += bench-ping bench-verdict
bench_ping_SOURCES = bench/ping.c
bench_ping_LDADD = libbase.a
bench_verdict_SOURCES = bench/verdict.c
bench_verdict_LDADD = $(net_libs)

bench: all bench-ping
	$(PYTHON) -B $(srcdir)/bench/ratios.py . '$(HUTCH_STATE_DIR)' $(BENCH_ARGS)

bench-egress: all bench-verdict
	$(PYTHON) -B $(srcdir)/bench/egress.py . '$(HUTCH_STATE_DIR)' $(BENCH_ARGS)

bench-streams: all
	$(PYTHON) -B $(srcdir)/bench/streams.py . '$(HUTCH_STATE_DIR)' $(BENCH_ARGS)

.PHONY: bench-streams
EXTRA_DIST += bench/streams.py

bench-snapshots: all
	$(PYTHON) -B $(srcdir)/bench/snapshots.py . '$(HUTCH_STATE_DIR)' $(BENCH_ARGS)

.PHONY: bench bench-egress bench-snapshots

EXTRA_DIST += bench/compare.py bench/egress.py bench/haproxy.py bench/peers.py bench/rpc.py \
	bench/ratio_calls.py bench/ratio_creates.py bench/ratio_scale.py bench/ratios.py bench/rig.py \
	bench/snapshots.py bench/testbed.py

check_PROGRAMS += bench-fork
bench_fork_SOURCES = bench/fork.c
bench_fork_CFLAGS = $(COMMON_CFLAGS)
bench_fork_LDFLAGS = -static -s

bench-exec: all bench-fork
	$(PYTHON) -B $(srcdir)/bench/commands.py . '$(HUTCH_STATE_DIR)' $(BENCH_ARGS)

.PHONY: bench-exec

EXTRA_DIST += bench/commands.py

check_PROGRAMS += bench-libhutch
bench_libhutch_SOURCES = bench/libhutch.c
bench_libhutch_LDADD = $(hutch_libs)

bench-sdk: all bench-libhutch
	PYTHONPATH=python $(PYTHON) -B $(srcdir)/bench/sdk.py . '$(HUTCH_STATE_DIR)' $(BENCH_ARGS)

.PHONY: bench-sdk

EXTRA_DIST += bench/sdk.py

bench-gateway: all bench-libhutch
	$(PYTHON) -B $(srcdir)/bench/gateway.py . '$(HUTCH_STATE_DIR)' $(BENCH_ARGS)

.PHONY: bench-gateway

EXTRA_DIST += bench/gateway.py
