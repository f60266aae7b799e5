noinst_LIBRARIES += libstore.a
libstore_a_SOURCES = \
	src/store/ballast.c src/store/ballast.h \
	src/store/events.c src/store/events.h \
	src/store/history.c src/store/history.h \
	src/store/kinds.c src/store/kinds.h \
	src/store/snapshot.c src/store/snapshot.h \
	src/store/sql.c src/store/sql.h \
	src/store/store.c src/store/store.h \
	src/store/survey.c src/store/survey.h \
	src/store/trail.c src/store/trail.h

store_libs = libstore.a $(SQLITE_LIBS) $(JANSSON_LIBS) $(XXHASH_LIBS)
