noinst_LIBRARIES += libstore.a
libstore_a_SOURCES = \
	src/store/events.c src/store/events.h \
	src/store/snapshot.c src/store/snapshot.h \
	src/store/store.c src/store/store.h

store_libs = libstore.a $(SQLITE_LIBS) $(XXHASH_LIBS)
