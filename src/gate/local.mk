noinst_LIBRARIES += libgate.a
libgate_a_SOURCES = \
	src/gate/confine.c src/gate/confine.h \
	src/gate/conn.c src/gate/conn.h src/gate/conn_internal.h src/gate/conn_setup.h \
	src/gate/conn_tls.c \
	src/gate/datagram.c src/gate/datagram.h \
	src/gate/dial.c src/gate/dial.h \
	src/gate/dns.c src/gate/dns.h \
	src/gate/dns_message.c src/gate/dns_message.h \
	src/gate/filter.c src/gate/filter.h \
	src/gate/flow.c src/gate/flow.h \
	src/gate/gate.c src/gate/gate.h \
	src/gate/hello.c src/gate/hello.h \
	src/gate/inject.c src/gate/inject.h \
	src/gate/keyring.c src/gate/keyring.h \
	src/gate/leaf.c src/gate/leaf.h \
	src/gate/mask.c src/gate/mask.h src/gate/mask_body.c src/gate/mask_body.h \
	src/gate/meter.c src/gate/meter.h \
	src/gate/nursery.h \
	src/gate/relay.c src/gate/relay.h \
	src/gate/route.c src/gate/route.h \
	src/gate/serve.c src/gate/serve.h \
	src/gate/tls.c src/gate/tls.h \
	src/gate/triage.c src/gate/triage.h \
	src/gate/udp.c src/gate/udp.h \
	src/gate/upstream.c src/gate/upstream.h
nodist_libgate_a_SOURCES = generated/gate/routes.c

# HTTP
libgate_a_SOURCES += \
	src/gate/http/carry.c src/gate/http/carry.h \
	src/gate/http/exchange.c src/gate/http/exchange.h \
	src/gate/http/field.c src/gate/http/field.h \
	src/gate/http/guest.h \
	src/gate/http/guest_h1.c \
	src/gate/http/guest_h2.c \
	src/gate/http/h1.h \
	src/gate/http/h1_read.c \
	src/gate/http/h1_write.c \
	src/gate/http/h2.c src/gate/http/h2.h \
	src/gate/http/h2_write.c \
	src/gate/http/head.c src/gate/http/head.h \
	src/gate/http/inspect.c \
	src/gate/http/secrets.c src/gate/http/secrets.h \
	src/gate/http/server_h1.c \
	src/gate/http/server_h2.c \
	src/gate/http/servers.c src/gate/http/servers.h \
	src/gate/http/session.c src/gate/http/session.h \
	src/gate/http/target.c src/gate/http/target.h \
	src/gate/http/vet.c src/gate/http/vet.h \
	src/gate/inspect.h

gate_libs = libgate.a $(secret_libs) $(vmm_libs) $(rpc_libs) $(EV_LIBS) $(NGHTTP2_LIBS) \
	$(SSL_LIBS) $(CRYPTO_LIBS) -lresolv

pkglibexec_PROGRAMS += hutch-gate
hutch_gate_SOURCES = src/gate/main.c
nodist_hutch_gate_SOURCES = generated/nursery/routes.c
hutch_gate_LDADD = $(gate_libs)
