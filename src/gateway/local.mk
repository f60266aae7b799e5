noinst_LIBRARIES += libgateway.a
libgateway_a_SOURCES = \
	src/gateway/account.c src/gateway/account.h \
	src/gateway/answer.c \
	src/gateway/e2b/api_create.c \
	src/gateway/e2b/api_list.c \
	src/gateway/e2b/api_sandbox.c \
	src/gateway/e2b/api_snapshot.c \
	src/gateway/e2b/describe.c src/gateway/e2b/describe.h \
	src/gateway/e2b/envd_control.c \
	src/gateway/e2b/envd_download.c \
	src/gateway/e2b/envd_list_dir.c \
	src/gateway/e2b/envd_names.c \
	src/gateway/e2b/envd_run.c \
	src/gateway/e2b/envd_upload.c \
	src/gateway/e2b/envd_watch.c \
	src/gateway/e2b/network.c src/gateway/e2b/network.h \
	src/gateway/e2b/page.c src/gateway/e2b/page.h \
	src/gateway/e2b/path.c src/gateway/e2b/path.h \
	src/gateway/e2b/process.c src/gateway/e2b/process.h \
	src/gateway/e2b/proxy.c \
	src/gateway/e2b/routes.c src/gateway/e2b/routes.h \
	src/gateway/errand.c src/gateway/errand.h \
	src/gateway/fields.c src/gateway/fields.h \
	src/gateway/gateway.c src/gateway/gateway.h \
	src/gateway/http/client.c src/gateway/http/client.h \
	src/gateway/http/exchange.c src/gateway/http/exchange.h \
	src/gateway/http/message.c src/gateway/http/message.h \
	src/gateway/http/multipart.c src/gateway/http/multipart.h \
	src/gateway/http/server.c src/gateway/http/server.h \
	src/gateway/http/url.c src/gateway/http/url.h \
	src/gateway/http/wire.c src/gateway/http/wire.h \
	src/gateway/token.c src/gateway/token.h \
	src/gateway/trunk.c src/gateway/trunk.h

gateway_libs = libgateway.a $(hutch_libs) libbase.a $(llhttp_libs) $(EV_LIBS) $(JANSSON_LIBS) \
	$(SSL_LIBS) $(CRYPTO_LIBS) $(ZLIB_LIBS)

sbin_PROGRAMS += hutch-gateway
hutch_gateway_SOURCES = src/gateway/main.c
hutch_gateway_LDADD = $(gateway_libs)
