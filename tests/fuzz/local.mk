fuzz_sources = \
	tests/fuzz/fuzz.c tests/fuzz/fuzz.h tests/fuzz/sound.c tests/fuzz/sweep.c \
	tests/fuzz/fuzz_archives.c tests/fuzz/archives.h tests/fuzz/archive_folder.c \
	tests/fuzz/archive_layers.c tests/fuzz/archive_snapshot.c \
	tests/fuzz/fuzz_dns.c tests/fuzz/fuzz_hello.c tests/fuzz/fuzz_link.c \
	tests/fuzz/fuzz_http.c tests/fuzz/http_mask.c tests/fuzz/http_watch.c tests/fuzz/http_watch.h \
	tests/fuzz/fuzz_manifests.c tests/fuzz/fuzz_rpc.c tests/fuzz/fuzz_rules.c \
	tests/fuzz/fuzz_text.c \
	tests/fuzz/fuzz_gateway.c tests/fuzz/fuzz_mcp.c tests/fuzz/puppet.c tests/fuzz/puppet.h \
	tests/unit/http_peer.c tests/unit/http_rig.c \
	src/unpacker/erofs.c src/unpacker/layer.c src/unpacker/recipe.c \
	src/unpacker/spool.c src/unpacker/tree.c
fuzz_libs = $(gateway_libs) $(mcp_libs) \
	$(portable_libs) $(builder_libs) $(tree_libs) $(resolver_libs) $(gate_libs) \
	$(store_libs) $(rpc_libs) $(EV_LIBS) $(ZLIB_LIBS)
# See sweep.c.
fuzz_wraps = -Wl,--wrap=malloc,--wrap=free \
	-Wl,--wrap=mem_zalloc,--wrap=mem_resize,--wrap=mem_strdup,--wrap=mem_printf

check_PROGRAMS += fuzz-replay
TESTS += fuzz-replay
fuzz_replay_SOURCES = $(fuzz_sources) tests/fuzz/replay.c
fuzz_replay_LDFLAGS = $(AM_LDFLAGS) $(fuzz_wraps)
fuzz_replay_LDADD = $(fuzz_libs)

EXTRA_PROGRAMS = fuzzer
fuzzer_SOURCES = $(fuzz_sources) tests/fuzz/fuzzer.c
fuzzer_LDFLAGS = $(AM_LDFLAGS) $(fuzz_wraps) -fsanitize=fuzzer
fuzzer_LDADD = $(fuzz_libs)

fuzz_seeds = \
	tests/fuzz/seed.py tests/fuzz/seeds/__init__.py tests/fuzz/seeds/notation.py \
	$(FUZZ_ALL:%=tests/fuzz/seeds/%.py)
EXTRA_DIST += $(fuzz_seeds)

# The seeds and the dictionaries are written beside it.
generated/fuzz/methods.h: $(fuzz_seeds) $(schema_sources) proto-spec/vectors.json
	$(AM_V_GEN)PYTHONPATH=$(srcdir)/proto-spec $(PYTHON) -B $(srcdir)/tests/fuzz/seed.py $(@D) \
		$(FUZZ_ALL)

tests/fuzz/fuzz_rpc.$(OBJEXT) tidy/tests/fuzz/fuzz_rpc.c: generated/fuzz/methods.h

FUZZ_ALL = rpc link dns hello http rules manifests archives text gateway mcp
FUZZ_TARGETS = $(FUZZ_ALL)
FUZZ_SECONDS = 60

# libFuzzer needs all the code compiled by clang, hence a second build inside this one.
fuzz-build:
	@$(MKDIR_P) fuzz
	@cd fuzz && { test -f Makefile || $(abs_srcdir)/configure --quiet --enable-sanitizers \
		PYTHON='$(PYTHON)' CC='$(CLANG)' CFLAGS='-O1 -g1 -fsanitize=fuzzer-no-link -Wno-unknown-warning-option'; }
	@$(MAKE) -C fuzz generated/rpc/schema.h && $(MAKE) -C fuzz fuzzer

fuzz: $(FUZZ_TARGETS:%=fuzz-run/%)

fuzz-run/%: fuzz-build
	@$(MKDIR_P) fuzz/corpus/$* fuzz/findings
	cd fuzz && ./fuzzer --target=$* -max_total_time=$(FUZZ_SECONDS) -max_len=8192 -timeout=60 \
		-entropic_scale_per_exec_time=1 -dict=generated/fuzz/$*.dict \
		-artifact_prefix=findings/$*- corpus/$* generated/fuzz/$*

clean-fuzz:
	rm -rf generated/fuzz

clean-local: clean-fuzz

.PHONY: fuzz fuzz-build clean-fuzz
