# The programs are compiled once, for any kernel, and the daemon carries them in a skeleton header.
# -g is for the type information that describes the maps; linking drops the rest.
bpf_cflags = --target=bpf -mcpu=v3 -std=gnu11 -O2 -g -Wall -Wextra $(WERROR) -I$(srcdir)/src \
	$(BPF_CFLAGS) -idirafter /usr/include/$(MULTIARCH)
bpf_skeleton = generated/bpf/filter.skel.h

$(bpf_skeleton): bpf/filter.bpf.c bpf/filter.h src/base/guest.h
	$(AM_V_GEN)$(MKDIR_P) $(@D) && \
		$(CLANG) $(bpf_cflags) -c $(srcdir)/bpf/filter.bpf.c -o $(@D)/filter.bpf.o && \
		$(BPFTOOL) gen object $(@D)/filter.o $(@D)/filter.bpf.o && \
		$(BPFTOOL) gen skeleton $(@D)/filter.o name filter_bpf >$@.new && mv $@.new $@

# The kernel hands a program its packet's bounds as integers.
tidy/bpf/%:
	@clang-tidy --quiet --checks=-performance-no-int-to-ptr $(srcdir)/bpf/$* -- $(bpf_cflags)

BUILT_SOURCES += $(bpf_skeleton)
CLEANFILES += $(bpf_skeleton) generated/bpf/filter.bpf.o generated/bpf/filter.o
EXTRA_DIST += bpf/filter.bpf.c bpf/filter.h
