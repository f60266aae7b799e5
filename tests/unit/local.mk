check_PROGRAMS += unit-tests
TESTS += unit-tests

unit_tests_SOURCES = \
	tests/unit/main.c tests/unit/unit.h tests/unit/wire.c tests/unit/wire.h \
	tests/unit/rig.c tests/unit/rig.h tests/unit/test_filter.c tests/unit/test_slot.c \
	tests/unit/test_bridge.c tests/unit/test_conn.c \
	tests/unit/test_context.c tests/unit/test_dockerfile.c tests/unit/test_record.c \
	tests/unit/test_dns.c tests/unit/test_gate_filter.c tests/unit/test_route.c \
	tests/unit/test_answer.c tests/unit/test_authority.c tests/unit/test_channel.c \
	tests/unit/test_buf.c tests/unit/test_codec.c tests/unit/test_error.c tests/unit/test_events.c \
	tests/unit/test_firecracker.c tests/unit/test_firecracker_host.c \
	tests/unit/test_frame.c tests/unit/test_fs.c tests/unit/test_handshake.c \
	tests/unit/test_link.c tests/unit/test_log.c tests/unit/test_map.c tests/unit/test_op.c \
	tests/unit/test_policy.c tests/unit/test_policy_address.c \
	tests/unit/test_policy_path.c tests/unit/test_policy_rule.c tests/unit/test_ceiling.c \
	tests/unit/test_grant.c tests/unit/test_inject.c tests/unit/test_mask.c \
	tests/unit/test_peer.c tests/unit/test_sock.c tests/unit/test_spawn.c \
	tests/unit/test_stream.c tests/unit/test_text.c tests/unit/test_units.c \
	tests/unit/test_retention.c src/sandbox/retention.c \
	tests/unit/test_snapshot.c tests/unit/test_vmm_save.c \
	tests/unit/test_vectors.c tests/unit/test_vmm.c tests/unit/test_workers.c
unit_tests_CPPFLAGS = $(AM_CPPFLAGS) -DVECTORS_PATH='"$(abs_srcdir)/proto-spec/vectors.json"' \
	-DFIRECRACKER_RECORDING='"$(abs_srcdir)/tests/unit/firecracker.json"'
unit_tests_LDADD = $(tenant_libs) $(egress_libs) $(resolver_libs) $(store_libs) $(builder_libs) $(net_libs) $(gate_libs) \
	$(policy_libs) $(vmm_libs) $(rpc_libs) $(EV_LIBS) $(JANSSON_LIBS) $(CMOCKA_LIBS)

# These replace the gate's connections, so they cannot share a program with the tests of those.
check_PROGRAMS += http-tests
TESTS += http-tests
http_tests_SOURCES = \
	tests/unit/main.c tests/unit/unit.h \
	tests/unit/http_peer.c tests/unit/http_rig.c tests/unit/http_rig.h \
	tests/unit/test_http_h1.c tests/unit/test_http_h2.c tests/unit/test_http_pairs.c
http_tests_CPPFLAGS = $(AM_CPPFLAGS) -DHTTP_TESTS
http_tests_LDADD = $(gate_libs) $(CMOCKA_LIBS)

EXTRA_DIST += tests/unit/firecracker.json
EXTRA_DIST += proto-spec/README.md proto-spec/wire.md proto-spec/link.md proto-spec/vectors.json
