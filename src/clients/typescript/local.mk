# These targets need Node and npm's registry, so nothing else depends on them.
typescript_dir = src/clients/typescript
typescript_manifests = $(addprefix $(srcdir)/$(typescript_dir)/,.npmrc package.json package-lock.json)
typescript_sources = $(wildcard $(addprefix $(srcdir)/$(typescript_dir)/,*.js tsconfig.json src/*.ts))
typescript_tests = $(wildcard $(addprefix $(srcdir)/$(typescript_dir)/test/,*.ts tsconfig.json))

# Copies the files $(1) to the same places under ./typescript.
typescript_copy = for file in $(1:$(srcdir)/$(typescript_dir)/%=%); do \
	install -D -m 644 $(srcdir)/$(typescript_dir)/$$file typescript/$$file || exit; done

typescript/installed.stamp: $(typescript_manifests)
	$(AM_V_GEN)$(call typescript_copy,$(typescript_manifests))
	$(AM_V_at)cd typescript && npm ci --ignore-scripts --include=dev --prefer-offline \
		--loglevel=error >&2
	$(AM_V_at)touch $@

typescript/built.stamp: typescript/installed.stamp $(typescript_sources) $(schema_sources) \
		proto-spec/generator/typescript.py
	$(AM_V_GEN)rm -rf typescript/src && $(call typescript_copy,$(typescript_sources))
	$(AM_V_at)cd typescript && HUTCH_SOURCE='$(abs_srcdir)' PYTHON='$(PYTHON)' node build.js
	$(AM_V_at)touch $@

typescript/tests.stamp: typescript/built.stamp $(typescript_tests)
	$(AM_V_GEN)rm -rf typescript/test && $(call typescript_copy,$(typescript_tests))
	$(AM_V_at)cd typescript && node_modules/.bin/tsc --project test
	$(AM_V_at)touch $@

# Tests and linters ask for these side by side, hence the lock.
typescript:
	@flock typescript.lock $(MAKE) $(AM_MAKEFLAGS) typescript/built.stamp

typescript-tests:
	@flock typescript.lock $(MAKE) $(AM_MAKEFLAGS) typescript/tests.stamp

# Leaves dist/hutch-VERSION.tgz in the build folder.
npm-tarball: typescript
	$(AM_V_GEN)$(MKDIR_P) dist && cd typescript && \
		npm pack --ignore-scripts --loglevel=error --pack-destination ../dist >/dev/null

clean-typescript:
	rm -rf typescript typescript.lock dist/hutch-*.tgz

clean-local: clean-typescript

.PHONY: clean-typescript npm-tarball typescript typescript-tests

EXTRA_DIST += $(typescript_manifests) $(typescript_sources) $(typescript_tests) \
	proto-spec/generator/typescript.py
