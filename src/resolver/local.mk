noinst_LIBRARIES += libresolver.a
libresolver_a_SOURCES = src/resolver/answer.c src/resolver/answer.h

resolver_libs = libresolver.a $(policy_libs) -lresolv

pkglibexec_PROGRAMS += hutch-resolver
hutch_resolver_SOURCES = src/resolver/main.c
nodist_hutch_resolver_SOURCES = generated/resolver/routes.c
hutch_resolver_LDADD = $(resolver_libs) $(rpc_libs) $(CARES_LIBS) $(SECCOMP_LIBS) $(EV_LIBS)
