dist_doc_DATA = \
	docs/backends.md \
	docs/events.md docs/secrets.md docs/network.md \
	docs/api.md docs/architecture.md docs/cli.md docs/configuration.md docs/development.md \
	docs/building.md docs/images.md \
	docs/archives.md \
	docs/benchmarking.md \
	docs/embedding.md docs/files.md \
	docs/storage.md docs/tenants.md \
	docs/inspection.md \
	docs/operations.md docs/ports.md \
	docs/processes.md \
	docs/python.md \
	docs/guest.md docs/install.md docs/libhutch.md docs/performance.md docs/sandboxes.md \
	docs/sleep.md docs/snapshots.md \
	docs/security.md docs/typescript.md

# The reference is committed so that it can be read without a build, and checked so that it is true.
reference: generated/api.md
	cp generated/api.md $(srcdir)/docs/api.md

check-local: generated/api.md
	@cmp generated/api.md $(srcdir)/docs/api.md || { echo "run 'make reference'" >&2; exit 1; }

.PHONY: reference
