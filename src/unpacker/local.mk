pkglibexec_PROGRAMS += hutch-unpacker
hutch_unpacker_SOURCES = \
	src/unpacker/erofs.c src/unpacker/erofs.h \
	src/unpacker/layer.c src/unpacker/layer.h \
	src/unpacker/main.c \
	src/unpacker/recipe.c src/unpacker/recipe.h \
	src/unpacker/spool.c src/unpacker/spool.h \
	src/unpacker/tree.c src/unpacker/tree.h
hutch_unpacker_LDADD = $(image_libs) $(rpc_libs) $(SECCOMP_LIBS) $(ZLIB_LIBS)
