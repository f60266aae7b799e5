noinst_LIBRARIES += librpc.a
librpc_a_SOURCES = \
	src/rpc/bridge.c src/rpc/bridge.h \
	src/rpc/channel.c src/rpc/channel.h \
	src/rpc/decode.c src/rpc/decode.h \
	src/rpc/dispatch.c \
	src/rpc/encode.c src/rpc/encode.h \
	src/rpc/frame.c src/rpc/frame.h \
	src/rpc/link.c src/rpc/link.h \
	src/rpc/packet.c src/rpc/packet.h \
	src/rpc/peer.c src/rpc/peer.h src/rpc/peer_internal.h \
	src/rpc/stream.c src/rpc/stream.h \
	src/rpc/type.h \
	src/rpc/value.c src/rpc/value.h
nodist_librpc_a_SOURCES = generated/rpc/schema.c

rpc_libs = librpc.a libbase.a $(MSGPACK_LIBS) $(CRYPTO_LIBS)
