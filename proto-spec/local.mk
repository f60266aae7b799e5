schema_sources = \
	proto-spec/agent.toml proto-spec/daemon.toml proto-spec/gate.toml proto-spec/guest.toml \
	proto-spec/archive.toml \
	proto-spec/file.toml \
	proto-spec/operations.toml \
	proto-spec/port.toml proto-spec/stats.toml \
	proto-spec/space.toml proto-spec/tenant.toml \
	proto-spec/network.toml proto-spec/secret.toml \
	proto-spec/sandbox.toml proto-spec/state.toml proto-spec/stored.toml proto-spec/wire.toml \
	proto-spec/image.toml proto-spec/unpacker.toml \
	proto-spec/generate.py proto-spec/generator/__init__.py proto-spec/generator/model.py \
	proto-spec/generator/c_client.py proto-spec/generator/c_routes.py \
	proto-spec/generator/c_tables.py proto-spec/generator/c_types.py \
	proto-spec/generator/reference.py

generated = \
	generated/hutch/codes.h generated/hutch/types.h generated/hutch/calls.h \
	generated/clients/c/calls.c generated/rpc/schema.h generated/rpc/schema.c \
	generated/clients/c/libhutch.map \
	generated/daemon/routes.h generated/daemon/routes.c \
	generated/agent/routes.h generated/agent/routes.c \
	generated/egress/routes.h generated/egress/routes.c \
	generated/gate/routes.h generated/gate/routes.c \
	generated/nursery/routes.h generated/nursery/routes.c \
	generated/resolver/routes.h generated/resolver/routes.c generated/api.md

$(generated) &: $(schema_sources)
	$(AM_V_GEN)$(PYTHON) -B $(srcdir)/proto-spec/generate.py generated

BUILT_SOURCES += $(generated)
CLEANFILES += $(generated)
EXTRA_DIST += $(schema_sources)
