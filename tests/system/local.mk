# What the isolation tests run. A guest or a jail has no libraries, so those programs are static.
check_PROGRAMS += test-canary test-inmate test-print-filter test-vsock-link

test_canary_SOURCES = tests/system/programs/canary.c
test_canary_CFLAGS = $(COMMON_CFLAGS)
test_canary_LDFLAGS = -static -s

test_inmate_SOURCES = tests/system/programs/inmate.c
test_inmate_CFLAGS = $(COMMON_CFLAGS)
test_inmate_LDFLAGS = -static -s

test_print_filter_SOURCES = tests/system/programs/print_filter.c
test_print_filter_LDADD = libvmm.a libbase.a $(SECCOMP_LIBS)

test_vsock_link_SOURCES = \
	tests/system/programs/vsock_link.c src/agent/listener.c $(agent_ground_sources)
nodist_test_vsock_link_SOURCES = generated/rpc/schema.c
test_vsock_link_CFLAGS = $(hutch_agent_CFLAGS)
test_vsock_link_LDFLAGS = -static -s
test_vsock_link_LDADD = $(hutch_agent_LDADD)

check_PROGRAMS += test-survey
test_survey_SOURCES = tests/system/programs/survey.c
test_survey_CFLAGS = $(COMMON_CFLAGS)
test_survey_LDFLAGS = -static -s

check_PROGRAMS += test-port-server
test_port_server_SOURCES = tests/system/programs/port_server.c
test_port_server_CFLAGS = $(COMMON_CFLAGS)
test_port_server_LDFLAGS = -static -s
