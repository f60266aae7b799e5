noinst_LIBRARIES += libimage.a
libimage_a_SOURCES = \
	src/image/apt.c src/image/apt.h \
	src/image/boot.c src/image/boot.h \
	src/image/bundle.h src/image/bundle_read.c src/image/bundle_write.c \
	src/image/bzimage.c src/image/bzimage.h \
	src/image/catalog.c src/image/catalog.h \
	src/image/description.c src/image/description.h \
	src/image/disk.c src/image/disk.h \
	src/image/download.c src/image/download.h \
	src/image/firecracker.c src/image/firecracker.h \
	src/image/image.c src/image/image.h \
	src/image/import.c src/image/import.h \
	src/image/initramfs.c src/image/initramfs.h \
	src/image/kernel.c src/image/kernel.h \
	src/image/kvm.c src/image/kvm.h \
	src/image/modules.c src/image/modules.h \
	src/image/oci.c src/image/oci.h \
	src/image/progress.c src/image/progress.h \
	src/image/publish.c src/image/publish.h \
	src/image/record.c src/image/record.h \
	src/image/reference.c src/image/reference.h \
	src/image/setup.c src/image/setup.h \
	src/image/stock.c src/image/stock.h \
	src/image/stock_busybox.c \
	src/image/stock_debian.c \
	src/image/tool.c src/image/tool.h \
	src/image/unpack.c src/image/unpack.h \
	src/image/volume.c src/image/volume.h src/image/volume_make.c

image_libs = libimage.a $(ARCHIVE_LIBS) $(JANSSON_LIBS) $(CRYPTO_LIBS)
