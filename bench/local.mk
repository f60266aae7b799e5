check_PROGRAMS += bench-ping
bench_ping_SOURCES = bench/ping.c
bench_ping_LDADD = libbase.a

bench: all bench-ping
	$(PYTHON) -B $(srcdir)/bench/compare.py . '$(HUTCH_STATE_DIR)' $(BENCH_ARGS)

.PHONY: bench

EXTRA_DIST += bench/compare.py bench/peers.py bench/rpc.py
