sbin_PROGRAMS += hutchd
hutchd_SOURCES = \
	src/daemon/audit.c src/daemon/audit.h \
	src/daemon/calls_event.c src/daemon/calls_host.c src/daemon/calls_sandbox.c \
	src/daemon/calls_network.c src/daemon/calls_secret.c \
	src/daemon/calls_export.c src/daemon/calls_import.c src/daemon/transfer.c src/daemon/transfer.h \
	src/daemon/calls_image.c \
	src/daemon/calls_snapshot.c src/daemon/calls_state.c \
	src/daemon/calls_space.c src/daemon/calls_tenant.c \
	src/daemon/access.c src/daemon/access.h src/daemon/share.c src/daemon/share.h \
	src/daemon/listing.c src/daemon/listing.h \
	src/daemon/splice.c src/daemon/splice.h \
	src/daemon/client.c src/daemon/client.h \
	src/daemon/config.c src/daemon/config.h \
	src/daemon/flags.c src/daemon/flags.h \
	src/daemon/config_check.c src/daemon/config_file.c src/daemon/option.c src/daemon/option.h \
	src/daemon/drain.c src/daemon/drain.h src/daemon/health.c src/daemon/health.h \
	src/daemon/exporter.c src/daemon/exporter.h src/daemon/exposition.c src/daemon/exposition.h \
	src/daemon/metrics.c src/daemon/metrics.h src/daemon/scrape.c src/daemon/scrape.h \
	src/daemon/notify.c src/daemon/notify.h src/daemon/operations.c src/daemon/operations.h \
	src/daemon/reload.c src/daemon/reload.h src/daemon/turns.c src/daemon/turns.h \
	src/daemon/main.c \
	src/daemon/calls_stats.c src/daemon/port.c src/daemon/port.h \
	src/daemon/relay.c src/daemon/relay.h \
	src/daemon/server.c src/daemon/server.h
nodist_hutchd_SOURCES = generated/daemon/routes.c
hutchd_LDADD = $(portable_libs) $(sandbox_libs) $(INIH_LIBS)
