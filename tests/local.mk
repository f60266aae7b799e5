include tests/unit/local.mk
include tests/fuzz/local.mk
include tests/system/local.mk

# The system tests need root, and a state folder that `hutch setup` has filled.
HUTCH_STATE_DIR ?= $(abs_builddir)/state
# A worker spends part of its time waiting, hence one more than there are cores.
PYTEST_WORKERS = -n $$(($$(nproc) + 1)) --maxprocesses=8

check-system: all $(check_PROGRAMS)
	HUTCH_BUILD_DIR='$(abs_builddir)' HUTCH_STATE_DIR='$(HUTCH_STATE_DIR)' \
		$(PYTHON) -B -m pytest $(srcdir)/tests/system $(PYTEST_WORKERS) $(PYTEST_ARGS)

.PHONY: check-system

dist-hook:
	cd $(srcdir) && find tests/system tests/lab -type f ! -path '*/__pycache__/*' | \
		tar -cf - -T - | tar -xf - -C '$(abs_builddir)/$(distdir)' --skip-old-files
