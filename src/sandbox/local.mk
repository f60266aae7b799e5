noinst_LIBRARIES += libsandbox.a
libsandbox_a_SOURCES = \
	src/sandbox/capacity.c src/sandbox/capacity.h \
	src/sandbox/create.c src/sandbox/create.h \
	src/sandbox/grants.c src/sandbox/grants.h \
	src/sandbox/heartbeat.c src/sandbox/heartbeat.h \
	src/sandbox/host.c src/sandbox/host.h \
	src/sandbox/machine.c src/sandbox/machine.h \
	src/sandbox/machine_steps.c src/sandbox/machine_steps.h \
	src/sandbox/network.c src/sandbox/network.h \
	src/sandbox/pool.c src/sandbox/pool.h \
	src/sandbox/postmortem.c src/sandbox/postmortem.h \
	src/sandbox/probe.c src/sandbox/probe.h \
	src/sandbox/recover.c src/sandbox/recover.h \
	src/sandbox/registry.c src/sandbox/registry.h \
	src/sandbox/request.c src/sandbox/request.h \
	src/sandbox/sandbox.c src/sandbox/sandbox.h \
	src/sandbox/settings.h \
	src/sandbox/template.c src/sandbox/template.h \
	src/sandbox/usage.c src/sandbox/usage.h

sandbox_libs = libsandbox.a $(egress_libs) $(vmm_libs) $(net_libs) $(secret_libs) $(store_libs) \
	$(image_libs) $(rpc_libs) $(EV_LIBS)
