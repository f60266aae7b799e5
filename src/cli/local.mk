bin_PROGRAMS += hutch
hutch_SOURCES = \
	src/cli/advice.c src/cli/advice.h \
	src/cli/bench.c \
	src/cli/build.c src/cli/build.h src/cli/build_actions.c src/cli/build_cache.c \
	src/cli/conduit.c src/cli/conduit.h src/cli/image_start.c \
	src/cli/checks.c src/cli/checks.h \
	src/cli/cli.c src/cli/cli.h \
	src/cli/cp.c src/cli/cp.h src/cli/cp_tree.c \
	src/cli/create.c src/cli/create.h \
	src/cli/doctor.c \
	src/cli/events.c \
	src/cli/exec.c \
	src/cli/family.c \
	src/cli/flags.c src/cli/flags.h \
	src/cli/follow.c src/cli/follow.h \
	src/cli/fork.c \
	src/cli/grant.c \
	src/cli/image.c src/cli/image.h src/cli/image_import.c \
	src/cli/inspect.c \
	src/cli/json.c src/cli/json.h \
	src/cli/ls.c \
	src/cli/main.c \
	src/cli/mcp.c \
	src/cli/operations.c \
	src/cli/policy.c \
	src/cli/pool.c \
	src/cli/port.c src/cli/tunnel.c src/cli/tunnel.h \
	src/cli/process.c \
	src/cli/relay.c src/cli/relay.h \
	src/cli/rm.c \
	src/cli/rules.c src/cli/rules.h \
	src/cli/schedule.c src/cli/schedule.h \
	src/cli/secret.c src/cli/secret_input.c src/cli/secret_input.h \
	src/cli/snapshot.c src/cli/snapshot.h src/cli/snapshot_archive.c \
	src/cli/state.c \
	src/cli/stats.c \
	src/cli/space.c \
	src/cli/table.c src/cli/table.h \
	src/cli/tenant.c \
	src/cli/terminal.c src/cli/terminal.h
hutch_LDADD = $(bench_libs) $(mcp_libs) \
	$(hutch_libs) $(policy_libs) $(tree_libs) $(builder_libs) $(rpc_libs) $(JANSSON_LIBS)

pkglibexec_PROGRAMS += hutch-setup
hutch_setup_SOURCES = src/cli/setup.c
hutch_setup_LDADD = $(image_libs) $(tree_libs) $(rpc_libs) $(CURL_LIBS)
