# One Makefile for the whole tree. Each part adds to these from the local.mk in its folder.
bin_PROGRAMS =
sbin_PROGRAMS =
pkglibexec_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
noinst_LIBRARIES =
noinst_SCRIPTS =
TESTS =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = LICENSE README.md bootstrap pyproject.toml

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/src -Igenerated $(FORTIFY) \
	-DSBINDIR='"$(sbindir)"' -DPKGLIBEXECDIR='"$(pkglibexecdir)"' \
	$(MSGPACK_CFLAGS) $(XXHASH_CFLAGS) $(SQLITE_CFLAGS) $(CRYPTO_CFLAGS) $(JANSSON_CFLAGS) \
	$(INIH_CFLAGS) $(SECCOMP_CFLAGS) $(ARCHIVE_CFLAGS) $(CURL_CFLAGS) $(CMOCKA_CFLAGS) \
	$(SSL_CFLAGS) $(BPF_CFLAGS) $(MNL_CFLAGS) $(NFTNL_CFLAGS) $(CARES_CFLAGS) $(NGHTTP2_CFLAGS) \
	$(IDN2_CFLAGS)

# libev's watcher macros pun types, hence -fno-strict-aliasing.
COMMON_CFLAGS = -std=gnu11 -pthread -fno-strict-aliasing -fstack-protector-strong \
	-Wall -Wextra -Wshadow -Wvla -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes \
	-Wno-unused-parameter -Wno-missing-field-initializers -Wno-format-truncation $(WERROR)
AM_CFLAGS = $(COMMON_CFLAGS) -fPIC $(SANITIZE)
AM_LDFLAGS = -Wl,--as-needed -Wl,-z,relro -Wl,-z,now
ARFLAGS = cr

include proto-spec/local.mk
include src/base/local.mk
include src/rpc/local.mk
include src/tree/local.mk
include src/image/local.mk
include src/unpacker/local.mk
include src/puller/local.mk
include src/builder/local.mk
include src/store/local.mk
include src/policy/local.mk
include src/secret/local.mk
include src/tenant/local.mk
include bpf/local.mk
include src/net/local.mk
include src/vmm/local.mk
include src/gate/local.mk
include src/resolver/local.mk
include src/egress/local.mk
include src/archive/local.mk
include src/sandbox/local.mk
include src/daemon/local.mk
include src/agent/local.mk
include src/clients/c/local.mk
include src/clients/python/local.mk
include src/clients/typescript/local.mk
include src/bench/local.mk
include src/mcp/local.mk
include src/cli/local.mk
include src/gateway/local.mk
include src/manual/local.mk
include src/service/local.mk
include examples/local.mk
include tests/local.mk
include bench/local.mk
include docs/local.mk

# `make tidy` runs clang-tidy on every C file that a person wrote. The analyzer gives up on a
# function after TIDY_NODES steps, and this is its own default.
TIDY_NODES = 225000
tidy_sources = $(shell cd $(srcdir) && find bench bpf examples src tests -name '*.c')

tidy: $(addprefix tidy/,$(tidy_sources))

tidy/%: $(BUILT_SOURCES)
	@clang-tidy --quiet $(srcdir)/$* -- -std=gnu11 $(DEFS) -I$(srcdir) $(unit_tests_CPPFLAGS) \
		-Xclang -analyzer-config -Xclang max-nodes=$(TIDY_NODES) -U_FORTIFY_SOURCE

.PHONY: tidy
