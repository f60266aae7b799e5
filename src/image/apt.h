/* Asking the host's apt, with the host's own sources and settings. Nothing is installed. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <limits.h>

#define APT_NAME_SIZE 128

/* Finds the package that has the guest kernel, by way of Debian's meta-packages. */
int apt_find_kernel(char package[APT_NAME_SIZE], struct error *err);

/* Downloads a package, which apt verifies, to a new folder inside `scratch`. */
int apt_download(const char *package, const char *scratch, char deb[PATH_MAX], struct error *err);

/*
 * Appends, in the form of sources.list, those of the host's sources that are Debian's own for one
 * release, and names that release. The lines may hold credentials.
 */
int apt_debian_sources(char codename[APT_NAME_SIZE], struct buf *sources, struct error *err);
