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
	src/gate/inspect.h

gate_libs = libgate.a $(policy_libs) $(vmm_libs) $(rpc_libs) $(EV_LIBS) $(NGHTTP2_LIBS) \
	$(SSL_LIBS) $(CRYPTO_LIBS) -lresolv
