noinst_LIBRARIES += libbase.a
libbase_a_SOURCES = \
	src/base/arch.h \
	src/base/base64.c src/base/base64.h \
	src/base/bucket.h \
	src/base/buf.c src/base/buf.h \
	src/base/clock.h \
	src/base/digest.c src/base/digest.h \
	src/base/error.c src/base/error.h \
	src/base/faults.c src/base/faults.h \
	src/base/fs.c src/base/fs.h \
	src/base/guest.h \
	src/base/gunzip.c src/base/gunzip.h \
	src/base/histogram.h \
	src/base/list.h \
	src/base/log.c src/base/log.h \
	src/base/map.c src/base/map.h \
	src/base/mem.c src/base/mem.h \
	src/base/op.c src/base/op.h \
	src/base/paths.h \
	src/base/privilege.c src/base/privilege.h \
	src/base/random.c src/base/random.h \
	src/base/scope.h \
	src/base/sock.c src/base/sock.h \
	src/base/spawn.c src/base/spawn.h \
	src/base/syscalls.c src/base/syscalls.h \
	src/base/text.c src/base/text.h \
	src/base/thread.h \
	src/base/timings.c src/base/timings.h \
	src/base/units.c src/base/units.h \
	src/base/workers.c src/base/workers.h
