pkglibexec_PROGRAMS += hutch-puller
hutch_puller_SOURCES = \
	src/puller/login.c src/puller/login.h \
	src/puller/main.c \
	src/puller/registry.c src/puller/registry.h \
	src/puller/transfer.c src/puller/transfer.h
hutch_puller_LDADD = $(image_libs) $(rpc_libs) $(CURL_LIBS)
