dist_doc_DATA = \
	docs/api.md docs/architecture.md docs/archives.md docs/backends.md docs/benchmarking.md \
	docs/building.md docs/cli.md docs/configuration.md docs/development.md docs/embedding.md \
	docs/events.md docs/files.md docs/gateway.md docs/guest.md docs/images.md docs/inspection.md \
	docs/install.md docs/libhutch.md docs/limits.md docs/mcp.md docs/network.md docs/operations.md \
	docs/performance.md docs/ports.md docs/processes.md docs/python.md docs/sandboxes.md \
	docs/secrets.md docs/security.md docs/sleep.md docs/snapshots.md docs/storage.md \
	docs/tenants.md docs/typescript.md

# The reference is committed so that it can be read without a build, and checked so that it is true.
reference: generated/api.md
	cp generated/api.md $(srcdir)/docs/api.md

check-local: generated/api.md
	@cmp generated/api.md $(srcdir)/docs/api.md || { echo "run 'make reference'" >&2; exit 1; }

.PHONY: reference
