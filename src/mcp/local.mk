noinst_LIBRARIES += libmcp.a
libmcp_a_SOURCES = \
	src/mcp/content.c src/mcp/content.h \
	src/mcp/line.c src/mcp/line.h \
	src/mcp/policy.h \
	src/mcp/server.c src/mcp/server.h \
	src/mcp/session.c src/mcp/session.h \
	src/mcp/tool.c src/mcp/tool.h src/mcp/tools_guest.c src/mcp/tools_state.c

mcp_libs = libmcp.a $(hutch_libs) libbase.a $(JANSSON_LIBS) $(CRYPTO_LIBS)
