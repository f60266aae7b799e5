noinst_LIBRARIES += libvmm.a
libvmm_a_SOURCES = \
	src/vmm/backend.h \
	src/vmm/cgroup.c src/vmm/cgroup.h \
	src/vmm/compatible.c \
	src/vmm/firecracker.c \
	src/vmm/firecracker_api.c src/vmm/firecracker_api.h \
	src/vmm/firecracker_find.c src/vmm/firecracker_find.h \
	src/vmm/firecracker_jail.c src/vmm/firecracker_jail.h \
	src/vmm/host.c src/vmm/host.h \
	src/vmm/pages.c src/vmm/pages.h \
	src/vmm/qemu.c \
	src/vmm/qemu_args.c src/vmm/qemu_args.h \
	src/vmm/qemu_filter.c src/vmm/qemu_filter.h \
	src/vmm/qmp.c src/vmm/qmp.h \
	src/vmm/save.c \
	src/vmm/tail.c src/vmm/tail.h \
	src/vmm/uids.c src/vmm/uids.h \
	src/vmm/vmm.c src/vmm/vmm.h

vmm_libs = libvmm.a libbase.a $(JANSSON_LIBS) $(SECCOMP_LIBS)

if LLHTTP_SOURCE
noinst_LIBRARIES += libllhttp.a
nodist_libllhttp_a_SOURCES = generated/llhttp.c generated/api.c generated/http.c
libllhttp_a_CFLAGS = -fPIC -fstack-protector-strong
DISTCLEANFILES = $(nodist_libllhttp_a_SOURCES) generated/llhttp.h
llhttp_libs = libllhttp.a
else
llhttp_libs = $(LLHTTP_LIBS)
endif
vmm_libs += $(llhttp_libs)

pkglibexec_PROGRAMS += hutch-jail
hutch_jail_SOURCES = src/vmm/jail.c src/vmm/jail.h
hutch_jail_LDADD = libvmm.a libbase.a
