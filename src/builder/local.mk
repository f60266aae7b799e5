noinst_LIBRARIES += libbuilder.a
libbuilder_a_SOURCES = \
	src/builder/arena.c src/builder/arena.h \
	src/builder/context.c src/builder/context.h \
	src/builder/copy.c src/builder/copy.h \
	src/builder/dockerfile.c src/builder/dockerfile.h \
	src/builder/furniture.c src/builder/furniture.h \
	src/builder/ignore.c src/builder/ignore.h \
	src/builder/script.c src/builder/script.h \
	src/builder/words.c src/builder/words.h

builder_libs = libbuilder.a $(tree_libs) $(image_libs)
