# systemd looks below /usr/local/lib as well as /usr/lib.
unitdir = $(prefix)/lib/systemd/system
sysusersdir = $(prefix)/lib/sysusers.d

# Each is made from NAME.in.
unit_DATA = \
	src/service/hutch-gateway.service \
	src/service/hutch-setup.service \
	src/service/hutch-vms.service \
	src/service/hutchd.service
dist_sysusers_DATA = src/service/hutch.conf

src/service/%.service: src/service/%.service.in Makefile
	$(AM_V_GEN)$(MKDIR_P) $(@D) && sed -e 's|[@]bindir@|$(bindir)|' -e 's|[@]sbindir@|$(sbindir)|' \
		-e 's|[@]docdir@|$(docdir)|' $< >$@.new && mv $@.new $@

EXTRA_DIST += $(unit_DATA:=.in)
CLEANFILES += $(unit_DATA)
