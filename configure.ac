AC_PREREQ([2.69])
AC_INIT([hutch], [0.1.0])
AC_CONFIG_SRCDIR([src/base/error.h])
AC_CONFIG_AUX_DIR([build-aux])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_PROG_RANLIB
AM_PROG_AR
AC_CHECK_TOOL([OBJCOPY], [objcopy])
AM_PATH_PYTHON([3.11])

AC_ARG_VAR([CLANG], [the compiler of the eBPF programs])
AC_ARG_VAR([BPFTOOL], [the tool that embeds the eBPF programs])
AC_PATH_PROG([CLANG], [clang])
AC_PATH_PROG([BPFTOOL], [bpftool], [], [$PATH:/usr/sbin:/sbin])
AS_IF([test -z "$CLANG"], [AC_MSG_ERROR([clang is required, for the eBPF programs])])
AS_IF([test -z "$BPFTOOL"], [AC_MSG_ERROR([bpftool is required, for the eBPF programs])])
# Debian keeps <asm/types.h> in a folder that clang does not search when its target is eBPF.
AC_SUBST([MULTIARCH], [$($CC -print-multiarch 2>/dev/null)])

PKG_CHECK_MODULES([MSGPACK], [msgpack-c], [], [PKG_CHECK_MODULES([MSGPACK], [msgpack >= 4])])
PKG_CHECK_MODULES([XXHASH], [libxxhash >= 0.8])
PKG_CHECK_MODULES([SQLITE], [sqlite3])
PKG_CHECK_MODULES([CRYPTO], [libcrypto >= 3])
PKG_CHECK_MODULES([JANSSON], [jansson])
PKG_CHECK_MODULES([INIH], [inih])
PKG_CHECK_MODULES([SECCOMP], [libseccomp])
PKG_CHECK_MODULES([ARCHIVE], [libarchive])
PKG_CHECK_MODULES([ZSTD], [libzstd >= 1.4])
PKG_CHECK_MODULES([ZLIB], [zlib])
PKG_CHECK_MODULES([CURL], [libcurl >= 7.85])
PKG_CHECK_MODULES([SSL], [libssl >= 3])
PKG_CHECK_MODULES([BPF], [libbpf >= 1.1])
PKG_CHECK_MODULES([MNL], [libmnl])
PKG_CHECK_MODULES([NFTNL], [libnftnl])
PKG_CHECK_MODULES([CARES], [libcares])
PKG_CHECK_MODULES([NGHTTP2], [libnghttp2])
PKG_CHECK_MODULES([IDN2], [libidn2])
PKG_CHECK_MODULES([CMOCKA], [cmocka], [], [AC_MSG_WARN([without cmocka, make check will fail])])
AC_CHECK_LIB([ev], [ev_run], [AC_SUBST([EV_LIBS], ['-lev -lm'])], [AC_MSG_ERROR([libev is required])])

# Debian 12 has llhttp only as source, in node-llhttp.
PKG_CHECK_MODULES([LLHTTP], [libllhttp], [], [
    AS_IF([test -f /usr/share/llhttp/llhttp.c], [llhttp_source=yes],
          [AC_MSG_ERROR([llhttp is required: install libllhttp-dev, or else node-llhttp])])
    AS_MKDIR_P([generated])
    ln -sf /usr/share/include/llhttp/llhttp.h /usr/share/llhttp/*.c generated/
])
AM_CONDITIONAL([LLHTTP_SOURCE], [test "x$llhttp_source" = xyes])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "x$enable_werror" = xyes], [AC_SUBST([WERROR], [-Werror])])

AC_ARG_ENABLE([sanitizers], [AS_HELP_STRING([--enable-sanitizers], [build with ASan and UBSan])])
AS_IF([test "x$enable_sanitizers" = xyes], [
    AC_SUBST([SANITIZE], ['-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer'])
    # ASan cannot be linked statically, so the agent has UBSan alone.
    AC_SUBST([SANITIZE_STATIC], ['-fsanitize=undefined -fno-sanitize-recover=all'])
], [
    AC_SUBST([FORTIFY], ['-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2'])
])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
