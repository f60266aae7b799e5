noinst_LIBRARIES += libegress.a
libegress_a_SOURCES = \
	src/egress/authority.c src/egress/authority.h \
	src/egress/certify.c \
	src/egress/dial.c src/egress/dial.h \
	src/egress/egress.c src/egress/egress.h \
	src/egress/flow.c src/egress/flow.h \
	src/egress/helper.c src/egress/helper.h \
	src/egress/host.c src/egress/host.h \
	src/egress/lookup.c src/egress/lookup.h \
	src/egress/parcel.c src/egress/parcel.h \
	src/egress/pins.c src/egress/pins.h \
	src/egress/proxy.c src/egress/proxy.h \
	src/egress/report.c src/egress/report.h \
	src/egress/warden.c src/egress/warden.h
nodist_libegress_a_SOURCES = generated/egress/routes.c

egress_libs = libegress.a $(MNL_LIBS) $(CURL_LIBS) $(CRYPTO_LIBS)
