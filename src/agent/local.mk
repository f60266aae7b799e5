pkglibexec_PROGRAMS += hutch-agent
hutch_agent_SOURCES = \
	src/agent/backlog.c src/agent/backlog.h \
	src/agent/boot.c src/agent/boot.h \
	src/agent/cgroup.c src/agent/cgroup.h \
	src/agent/connections.c src/agent/connections.h \
	src/agent/errand.c src/agent/errand.h \
	src/agent/file.c src/agent/file.h \
	src/agent/file_archive.c \
	src/agent/file_change.c \
	src/agent/file_list.c \
	src/agent/file_read.c \
	src/agent/file_watch.c \
	src/agent/file_write.c \
	src/agent/freezer.c src/agent/freezer.h \
	src/agent/hostname.c src/agent/hostname.h \
	src/agent/input.c src/agent/input.h \
	src/agent/journal.c src/agent/journal.h \
	src/agent/launch.c src/agent/launch.h \
	src/agent/listener.c src/agent/listener.h \
	src/agent/main.c \
	src/agent/memory.c src/agent/memory.h \
	src/agent/network.c src/agent/network.h \
	src/agent/pipe.c src/agent/pipe.h \
	src/agent/port.c src/rpc/bridge.c \
	src/agent/process.c src/agent/process.h \
	src/agent/process_calls.c \
	src/agent/process_control.c \
	src/agent/pty.c src/agent/pty.h \
	src/agent/regular.c src/agent/regular.h \
	src/agent/rootfs.c src/agent/rootfs.h \
	src/agent/sandbox.c src/agent/sandbox.h \
	src/agent/transport.c src/agent/transport.h \
	src/agent/trust.c src/agent/trust.h \
	src/agent/user.c src/agent/user.h \
	src/agent/warm.c \
	$(agent_ground_sources) $(tree_sources)
nodist_hutch_agent_SOURCES = generated/agent/routes.c generated/rpc/schema.c

# The libraries may be built with ASan, which cannot be linked statically, so these compile again.
agent_ground_sources = \
	src/base/buf.c src/base/error.c src/base/fs.c src/base/log.c src/base/map.c src/base/mem.c \
	src/base/random.c src/base/text.c \
	src/rpc/decode.c src/rpc/dispatch.c src/rpc/encode.c src/rpc/frame.c src/rpc/link.c \
	src/rpc/packet.c src/rpc/peer.c src/rpc/stream.c src/rpc/value.c

hutch_agent_CFLAGS = $(COMMON_CFLAGS) $(SANITIZE_STATIC)
# Dropping unused sections leaves libarchive's tar code alone, which needs no other library.
hutch_agent_LDFLAGS = -static -Wl,--gc-sections
hutch_agent_LDADD = $(ARCHIVE_LIBS) $(MSGPACK_LIBS) $(EV_LIBS)
