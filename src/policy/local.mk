noinst_LIBRARIES += libpolicy.a
libpolicy_a_SOURCES = \
	src/policy/address.c src/policy/address.h \
	src/policy/ceiling.c src/policy/ceiling.h \
	src/policy/explain.c src/policy/explain.h \
	src/policy/locator.c src/policy/locator.h \
	src/policy/name.c src/policy/name.h \
	src/policy/path.c src/policy/path.h \
	src/policy/policy.c src/policy/policy.h \
	src/policy/rule.c src/policy/rule.h \
	src/policy/warnings.c src/policy/warnings.h

policy_libs = libpolicy.a libbase.a $(IDN2_LIBS)
