noinst_LIBRARIES += libbench.a
libbench_a_SOURCES = \
	src/bench/bench.c src/bench/bench.h \
	src/bench/cases.c src/bench/cases.h \
	src/bench/density.c \
	src/bench/egress.c \
	src/bench/hardware.c src/bench/hardware.h \
	src/bench/html.c src/bench/html.h \
	src/bench/leaks.c src/bench/leaks.h \
	src/bench/load.c src/bench/load.h \
	src/bench/measure.c src/bench/measure.h \
	src/bench/metrics.c src/bench/metrics.h \
	src/bench/plot.c src/bench/plot.h \
	src/bench/room.c src/bench/room.h \
	src/bench/series.c src/bench/series.h \
	src/bench/session.c src/bench/session.h \
	src/bench/sheet.c src/bench/sheet.h \
	src/bench/steps.c src/bench/steps.h

bench_libs = libbench.a -lm
