noinst_LIBRARIES += libnet.a
libnet_a_SOURCES = \
	src/net/filter.c src/net/filter.h \
	src/net/link.c src/net/link.h \
	src/net/namespace.c src/net/namespace.h \
	src/net/net.c src/net/net.h src/net/net_internal.h \
	src/net/netlink.c src/net/netlink.h \
	src/net/slot.c src/net/slot.h \
	src/net/sockets.c src/net/sockets.h \
	src/net/wall.c src/net/wall.h

$(libnet_a_OBJECTS): | $(bpf_skeleton)

net_libs = libnet.a $(policy_libs) libbase.a $(BPF_LIBS) $(NFTNL_LIBS) $(MNL_LIBS) $(XXHASH_LIBS) \
	$(EV_LIBS)
