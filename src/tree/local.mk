noinst_LIBRARIES += libtree.a
libtree_a_SOURCES = $(tree_sources) src/tree/ledger.c src/tree/ledger.h
tree_sources = \
	src/tree/pack.c src/tree/pack.h \
	src/tree/ration.c src/tree/ration.h \
	src/tree/unpack.c src/tree/unpack.h \
	src/tree/walk.c src/tree/walk.h

tree_libs = libtree.a $(ARCHIVE_LIBS)
