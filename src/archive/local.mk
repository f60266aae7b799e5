noinst_LIBRARIES += libportable.a
libportable_a_SOURCES = \
	src/archive/format.h \
	src/archive/head.c src/archive/head.h \
	src/archive/key.c src/archive/key.h \
	src/archive/reader.c src/archive/reader.h \
	src/archive/writer.c src/archive/writer.h

# Not libarchive.a, which is another library's name.
portable_libs = libportable.a $(ZSTD_LIBS)
