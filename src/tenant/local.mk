noinst_LIBRARIES += libtenant.a
libtenant_a_SOURCES = \
	src/tenant/identity.c src/tenant/identity.h \
	src/tenant/tenancy.c src/tenant/tenancy.h \
	src/tenant/tenant.c src/tenant/tenant.h

tenant_libs = libtenant.a $(policy_libs)
