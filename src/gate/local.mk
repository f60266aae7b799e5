noinst_LIBRARIES += libgate.a
libgate_a_SOURCES = \
	src/gate/conn.c src/gate/conn.h src/gate/conn_setup.h \
	src/gate/gate.c src/gate/gate.h \
	src/gate/meter.c src/gate/meter.h \
	src/gate/nursery.h \
	src/gate/upstream.h

# HTTP
libgate_a_SOURCES += \
	src/gate/inspect.h

gate_libs = libgate.a $(policy_libs) $(vmm_libs) $(rpc_libs) $(EV_LIBS) $(NGHTTP2_LIBS) \
	$(SSL_LIBS) $(CRYPTO_LIBS) -lresolv
