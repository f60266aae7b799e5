AM_CPPFLAGS += -I$(srcdir)/src/clients/c

pkginclude_HEADERS = src/clients/c/hutch/hutch.h
nodist_pkginclude_HEADERS = generated/hutch/calls.h generated/hutch/codes.h generated/hutch/types.h

noinst_LIBRARIES += libclient.a
libclient_a_SOURCES = \
	src/clients/c/call.c \
	src/clients/c/client.h \
	src/clients/c/connection.c \
	src/clients/c/streams.c
nodist_libclient_a_SOURCES = generated/clients/c/calls.c

# The installed library is one object: the client, and what that needs of the layers below it, with
# every name but hutch_* made local so that none can collide with a user's.
lib_LIBRARIES = libhutch.a
libhutch_a_SOURCES =
libhutch_a_LIBADD = libhutch.o

libhutch.o: libclient.a librpc.a libbase.a
	$(AM_V_GEN)$(CC) -r -nostdlib -o libhutch-whole.o \
		-Wl,--whole-archive libclient.a -Wl,--no-whole-archive librpc.a libbase.a
	$(AM_V_at)$(OBJCOPY) --wildcard --keep-global-symbol='hutch_*' libhutch-whole.o $@
CLEANFILES += libhutch.o libhutch-whole.o

# The number never rises, since programs outlive releases: see docs/libhutch.md.
soname = libhutch.so.0

$(soname): libhutch.o generated/clients/c/libhutch.map
	$(AM_V_CCLD)$(CC) -shared $(SANITIZE) $(CFLAGS) $(AM_LDFLAGS) $(LDFLAGS) -o $@ \
		-Wl,-soname,$@ -Wl,--version-script,generated/clients/c/libhutch.map -Wl,-z,defs \
		libhutch.o $(MSGPACK_LIBS)

hutch.pc: src/clients/c/hutch.pc.in Makefile
	$(AM_V_GEN)sed -e 's|%prefix%|$(prefix)|; s|%libdir%|$(libdir)|; s|%includedir%|$(includedir)|' \
		-e 's|%VERSION%|$(VERSION)|; s|%SANITIZE%|$(SANITIZE)|; s|%MSGPACK_LIBS%|$(MSGPACK_LIBS)|' \
		$< >$@

sharedexecdir = $(libdir)
sharedexec_DATA = $(soname)
pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = hutch.pc
CLEANFILES += $(soname) hutch.pc
EXTRA_DIST += src/clients/c/hutch.pc.in

install-exec-local: install-libhutch-link
uninstall-local: uninstall-libhutch-link

install-libhutch-link: install-sharedexecDATA
	ln -sf $(soname) '$(DESTDIR)$(libdir)/libhutch.so'

uninstall-libhutch-link:
	rm -f '$(DESTDIR)$(libdir)/libhutch.so'

# The library alone, for a machine that only builds clients.
install-libhutch: install-libhutch-link install-libLIBRARIES install-pkgconfigDATA \
	install-pkgincludeHEADERS install-nodist_pkgincludeHEADERS

.PHONY: install-libhutch install-libhutch-link uninstall-libhutch-link

hutch_libs = libhutch.a $(MSGPACK_LIBS)

# It needs a daemon, so the system tests run it.
check_PROGRAMS += libhutch-client
libhutch_client_SOURCES = tests/system/libhutch_client.c
libhutch_client_LDADD = $(hutch_libs)
