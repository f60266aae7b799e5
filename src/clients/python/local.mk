python_sources = \
	src/clients/python/backend/hutch_backend.py \
	src/clients/python/backend/hutch_package.py \
	src/clients/python/hutch/__init__.py \
	src/clients/python/hutch/_archive.py \
	src/clients/python/hutch/_async/__init__.py \
	src/clients/python/hutch/_async/call.py \
	src/clients/python/hutch/_async/client.py \
	src/clients/python/hutch/_async/commands.py \
	src/clients/python/hutch/_async/files.py \
	src/clients/python/hutch/_async/process.py \
	src/clients/python/hutch/_async/runtime.py \
	src/clients/python/hutch/_async/sandbox.py \
	src/clients/python/hutch/_async/scope.py \
	src/clients/python/hutch/_error.py \
	src/clients/python/hutch/_output.py \
	src/clients/python/hutch/_protocol.py \
	src/clients/python/hutch/_socket.py \
	src/clients/python/hutch/_streams.py \
	src/clients/python/hutch/_sync/__init__.py \
	src/clients/python/hutch/_sync/runtime.py \
	src/clients/python/hutch/_values.py \
	src/clients/python/hutch/py.typed \
	src/clients/python/pyproject.toml \
	proto-spec/generator/python.py

python_backend = $(PYTHON) -B $(srcdir)/src/clients/python/backend/hutch_backend.py

# The package with its generated parts, for the tests, the benchmark and the type checker.
python/hutch/py.typed: $(python_sources) $(schema_sources) configure.ac
	$(AM_V_GEN)rm -rf python && $(python_backend) tree python

noinst_SCRIPTS += python/hutch/py.typed

# Leaves dist/hutch-VERSION-py3-none-any.whl in the build folder.
wheel:
	$(AM_V_GEN)$(python_backend) wheel dist

clean-python:
	rm -rf python dist/hutch-*.whl

clean-local: clean-python

.PHONY: clean-python wheel

EXTRA_DIST += $(python_sources)
