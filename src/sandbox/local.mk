noinst_LIBRARIES += libsandbox.a
libsandbox_a_SOURCES = \
	src/sandbox/capacity.c src/sandbox/capacity.h \
	src/sandbox/capture.c src/sandbox/capture.h \
	src/sandbox/checkpoints.c src/sandbox/checkpoints.h \
	src/sandbox/create.c src/sandbox/create.h \
	src/sandbox/ending.c src/sandbox/ending.h \
	src/sandbox/expiry.c src/sandbox/expiry.h \
	src/sandbox/fork.c src/sandbox/fork.h \
	src/sandbox/grants.c src/sandbox/grants.h \
	src/sandbox/heartbeat.c src/sandbox/heartbeat.h \
	src/sandbox/host.c src/sandbox/host.h \
	src/sandbox/idle.c src/sandbox/idle.h \
	src/sandbox/lineage.c src/sandbox/lineage.h \
	src/sandbox/machine.c src/sandbox/machine.h \
	src/sandbox/machine_steps.c src/sandbox/machine_steps.h \
	src/sandbox/network.c src/sandbox/network.h \
	src/sandbox/pause.c src/sandbox/pause.h \
	src/sandbox/pool.c src/sandbox/pool.h \
	src/sandbox/pool_set.c src/sandbox/pool_set.h \
	src/sandbox/postmortem.c src/sandbox/postmortem.h \
	src/sandbox/probe.c src/sandbox/probe.h \
	src/sandbox/recover.c src/sandbox/recover.h \
	src/sandbox/registry.c src/sandbox/registry.h \
	src/sandbox/request.c src/sandbox/request.h \
	src/sandbox/retention.c src/sandbox/retention.h \
	src/sandbox/revive.c src/sandbox/revive.h \
	src/sandbox/row.c src/sandbox/row.h \
	src/sandbox/sandbox.c src/sandbox/sandbox.h \
	src/sandbox/settings.h \
	src/sandbox/snapshots.c src/sandbox/snapshots.h \
	src/sandbox/space.c src/sandbox/space.h src/sandbox/prune.c \
	src/sandbox/startup.c src/sandbox/startup.h \
	src/sandbox/task.c src/sandbox/task.h \
	src/sandbox/template.c src/sandbox/template.h \
	src/sandbox/usage.c src/sandbox/usage.h \
	src/sandbox/use.c src/sandbox/use.h

sandbox_libs = libsandbox.a $(tenant_libs) $(egress_libs) $(vmm_libs) $(net_libs) $(secret_libs) $(store_libs) \
	$(image_libs) $(tree_libs) $(rpc_libs) $(EV_LIBS)
