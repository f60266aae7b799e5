/*
 * libarchive only parses. The kernel is never handed a path from the archive: each is walked one
 * name at a time, from a descriptor of the destination.
 */
#include "tree/unpack.h"

#include "base/fs.h"
#include "base/mem.h"
#include "base/random.h"
#include "base/text.h"
#include "tree/ration.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/xattr.h>

#define BLOCK_SIZE (64 * KiB)
#define PASSING_SIZE (sizeof ".hutch-" + ID_LENGTH)

struct unpacker {
    const struct unpack_options *options;
    struct hutch_file_tally *tally;
    const char *destination;
    int input, root;
    struct archive *archive;
    struct archive_entry *header;
    struct ration ration;
    FILE *folders; /* those that were made: for each, its path and then a `struct folder` */
    char block[BLOCK_SIZE];
};

/* What a folder gets only when it is full, since filling it takes permission and sets its time. */
struct folder {
    struct timespec times[2];
    mode_t mode;
    size_t path_size;
};

/* Where an entry goes. */
struct place {
    char path[PATH_MAX]; /* from the destination */
    int parent;
    const char *name;
};

static void place_close(struct place *place)
{
    fd_close(&place->parent);
}

#define auto_place(variable) auto_with(place_close) struct place variable = {.parent = -1}

static int cannot_write(const struct unpacker *unpacker, const struct place *place,
                        struct error *err)
{
    return error_path(err, "cannot write %s in %s", place->path, unpacker->destination);
}

static int bad_archive(const struct unpacker *unpacker, struct error *err)
{
    return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "the tar archive is broken: %s",
                     archive_error_string(unpacker->archive) ?: "it is cut off");
}

/* Leaves plain names with single slashes between them, or else a lone dot. */
static int clean_path(const char *top, const char *name, char path[PATH_MAX], struct error *err)
{
    auto_free char *whole = mem_printf("%s/%s", top ?: "", name ?: "");
    size_t size = 0;

    for (char *rest = whole, *part; (part = strsep(&rest, "/"));) {
        if (text_equal(part, ".."))
            return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "the archive has .. in %s", name);
        if (!*part || text_equal(part, "."))
            continue;
        size += (size_t)snprintf(path + size, PATH_MAX - size, "%s%s", size ? "/" : "", part);
        if (size >= PATH_MAX)
            return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "this path is too long: %s", name);
    }
    if (size == 0)
        memcpy(path, ".", sizeof ".");
    return 0;
}

static int open_folder(const struct unpacker *unpacker, int parent, const char *name, int flags)
{
    return openat(parent, name,
                  flags | O_DIRECTORY | O_CLOEXEC | (unpacker->options->follow ? 0 : O_NOFOLLOW));
}

/* Opens the folder that holds `place->path`, and makes those that are missing on the way. */
static int reach(const struct unpacker *unpacker, struct place *place, struct error *err)
{
    place->parent = fcntl(unpacker->root, F_DUPFD_CLOEXEC, 0);
    place->name = place->path;
    for (char *slash; place->parent >= 0 && (slash = strchr(place->name, '/'));) {
        auto_close int above = place->parent;

        *slash = '\0';
        place->parent = open_folder(unpacker, above, place->name, O_PATH);
        if (place->parent < 0 && errno == ENOENT &&
            (mkdirat(above, place->name, 0755) == 0 || errno == EEXIST))
            place->parent = open_folder(unpacker, above, place->name, O_PATH);
        *slash = '/';
        place->name = slash + 1;
    }
    if (place->parent < 0 && errno == ENOTDIR)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "cannot write %s in %s: a link or a file is in the way", place->path,
                         unpacker->destination);
    return place->parent < 0 ? cannot_write(unpacker, place, err) : 0;
}

static int locate(const struct unpacker *unpacker, const char *name, struct place *place,
                  struct error *err)
{
    if (clean_path(unpacker->options->name, name, place->path, err) < 0)
        return -1;
    return reach(unpacker, place, err);
}

/* Until further notice, these return -1 and leave the reason in errno. */

static struct folder describe(const struct unpacker *unpacker)
{
    struct archive_entry *header = unpacker->header;

    return (struct folder){
        .times = {{.tv_nsec = UTIME_OMIT},
                  {archive_entry_mtime(header), archive_entry_mtime_nsec(header)}},
        .mode = archive_entry_perm(header) & (unpacker->options->special ? ALLPERMS : ACCESSPERMS),
    };
}

/* `fd` may be an O_PATH one, which only its name in /proc lets some calls work on. */
static const char *proc_path(char path[32], int fd)
{
    snprintf(path, 32, "/proc/self/fd/%d", fd);
    return path;
}

/* A change of owner takes away capabilities and set-id bits, so it comes first. */
static int set_owner_and_xattrs(const struct unpacker *unpacker, int fd)
{
    struct archive_entry *header = unpacker->header;
    const char *name;
    const void *value;
    char path[32];
    size_t size;

    if (unpacker->options->owners && fchownat(fd, "", (uid_t)archive_entry_uid(header),
                                              (gid_t)archive_entry_gid(header), AT_EMPTY_PATH) < 0)
        return -1;
    archive_entry_xattr_reset(header);
    while (unpacker->options->xattrs &&
           archive_entry_xattr_next(header, &name, &value, &size) == ARCHIVE_OK) {
        if (setxattr(proc_path(path, fd), name, value, size, 0) < 0)
            return -1;
    }
    return 0;
}

static const char *passing_name(char name[PASSING_SIZE])
{
    char id[ID_SIZE];

    random_id(id);
    snprintf(name, PASSING_SIZE, ".hutch-%s", id);
    return name;
}

/* Renaming one link of a file over another does nothing, so the passing name may be left. */
static int replace(const struct place *place, const char *passing, bool ready)
{
    int result = ready ? renameat(place->parent, passing, place->parent, place->name) : -1;
    int saved = errno;

    unlinkat(place->parent, passing, 0);
    errno = saved;
    return result;
}

static int link_over(int parent, const char *name, int flags, const struct place *place)
{
    char passing[PASSING_SIZE];

    if (linkat(parent, name, place->parent, place->name, flags) == 0)
        return 0;
    if (errno != EEXIST || linkat(parent, name, place->parent, passing_name(passing), flags) < 0)
        return -1;
    return replace(place, passing, true);
}

static int make_folder(struct unpacker *unpacker, const struct place *place)
{
    struct folder folder = describe(unpacker);
    bool made = mkdirat(place->parent, place->name, folder.mode | S_IRWXU) == 0;
    auto_close int fd = -1;

    if (!made && errno != EEXIST)
        return -1;
    fd = open_folder(unpacker, place->parent, place->name, O_PATH);
    if (fd < 0 || !made)
        return fd < 0 ? -1 : 0;
    folder.path_size = strlen(place->path);
    unpacker->folders = unpacker->folders ?: tmpfile();
    if (!unpacker->folders || !fwrite(place->path, folder.path_size, 1, unpacker->folders) ||
        !fwrite(&folder, sizeof folder, 1, unpacker->folders))
        return -1;
    return set_owner_and_xattrs(unpacker, fd);
}

/* A symbolic link, a device or a pipe. */
static int make_node(const struct unpacker *unpacker, const struct place *place)
{
    struct archive_entry *header = unpacker->header;
    mode_t type = archive_entry_filetype(header);
    struct folder wanted = describe(unpacker);
    char passing[PASSING_SIZE], path[32];
    auto_close int fd = -1;

    passing_name(passing);
    if ((type == S_IFLNK ? symlinkat(archive_entry_symlink(header) ?: "", place->parent, passing)
                         : mknodat(place->parent, passing, type, archive_entry_rdev(header))) < 0)
        return -1;
    fd = openat(place->parent, passing, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    return replace(place, passing,
                   fd >= 0 && set_owner_and_xattrs(unpacker, fd) == 0 &&
                       (type == S_IFLNK || chmod(proc_path(path, fd), wanted.mode) == 0) &&
                       utimensat(place->parent, passing, wanted.times, AT_SYMLINK_NOFOLLOW) == 0);
}

/* From here on, errors are filled in again. */

static int fill_file(const struct unpacker *unpacker, const struct place *place, int fd,
                     struct error *err)
{
    la_int64_t offset, end = 0, length = archive_entry_size(unpacker->header);
    struct folder wanted = describe(unpacker);
    const void *data;
    size_t size;
    int status;

    while ((status = archive_read_data_block(unpacker->archive, &data, &size, &offset)) ==
           ARCHIVE_OK) {
        if (offset != end && lseek(fd, offset, SEEK_SET) < 0)
            return cannot_write(unpacker, place, err);
        if (fs_write_all(fd, data, size, err) < 0) {
            errno = err->errnum;
            return cannot_write(unpacker, place, err);
        }
        end = offset + (la_int64_t)size;
    }
    if (status != ARCHIVE_EOF)
        return bad_archive(unpacker, err);
    if ((end != length && ftruncate(fd, length) < 0) || set_owner_and_xattrs(unpacker, fd) < 0 ||
        fchmod(fd, wanted.mode) < 0 || futimens(fd, wanted.times) < 0)
        return cannot_write(unpacker, place, err);
    unpacker->tally->bytes += (uint64_t)length;
    return 0;
}

/* For a file system that has no nameless files. Being killed here leaves the draft behind. */
static int make_file_from_draft(const struct unpacker *unpacker, const struct place *place,
                                struct error *err)
{
    char passing[PASSING_SIZE];
    auto_close int fd =
        openat(place->parent, passing_name(passing), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd < 0)
        return cannot_write(unpacker, place, err);
    if (fill_file(unpacker, place, fd, err) < 0)
        return replace(place, passing, false);
    return replace(place, passing, true) < 0 ? cannot_write(unpacker, place, err) : 0;
}

static int make_file(const struct unpacker *unpacker, const struct place *place, struct error *err)
{
    auto_close int fd = openat(place->parent, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    char path[32];

    if (fd < 0)
        return make_file_from_draft(unpacker, place, err);
    if (fill_file(unpacker, place, fd, err) < 0)
        return -1;
    if (link_over(AT_FDCWD, proc_path(path, fd), AT_SYMLINK_FOLLOW, place) < 0)
        return cannot_write(unpacker, place, err);
    return 0;
}

/* The file may have been there before, so nothing about it is changed. */
static int make_hard_link(const struct unpacker *unpacker, const struct place *place,
                          struct error *err)
{
    auto_place(old);
    struct stat status;

    if (locate(unpacker, archive_entry_hardlink(unpacker->header), &old, err) < 0)
        return -1;
    if (fstatat(old.parent, old.name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return error_path(err, "cannot link %s to %s", place->path, old.path);
    if (!unpacker->options->special && !S_ISLNK(status.st_mode) &&
        (status.st_mode & ~(mode_t)ACCESSPERMS) != S_IFREG)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT,
                         "cannot link %s to %s, which is not a plain file", place->path, old.path);
    return link_over(old.parent, old.name, 0, place) < 0 ? cannot_write(unpacker, place, err) : 0;
}

static int unpack_entry(struct unpacker *unpacker, struct error *err)
{
    mode_t type = archive_entry_filetype(unpacker->header);
    bool is_hard_link = archive_entry_hardlink(unpacker->header);
    auto_place(place);
    int result;

    if (locate(unpacker, archive_entry_pathname(unpacker->header), &place, err) < 0)
        return -1;
    /* A hard link may claim any type. */
    if ((is_hard_link || type != S_IFDIR) && text_equal(place.path, unpacker->options->name))
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "the archive's top is not a folder");

    if (is_hard_link) {
        result = make_hard_link(unpacker, &place, err);
    } else if (type == S_IFREG) {
        result = make_file(unpacker, &place, err);
    } else if (type == S_IFDIR) {
        result = make_folder(unpacker, &place) < 0 ? cannot_write(unpacker, &place, err) : 0;
    } else if (type == S_IFLNK ||
               (unpacker->options->special && (type == S_IFIFO || geteuid() == 0))) {
        result = make_node(unpacker, &place) < 0 ? cannot_write(unpacker, &place, err) : 0;
    } else {
        unpacker->tally->skipped++;
        return 0;
    }
    unpacker->tally->entries += result == 0;
    return result;
}

static la_ssize_t on_read(struct archive *archive, void *arg, const void **data)
{
    struct unpacker *unpacker = arg;
    ssize_t size = read(unpacker->input, unpacker->block, BLOCK_SIZE);

    *data = unpacker->block;
    if (size < 0)
        archive_set_error(archive, errno, "%s", strerror(errno));
    return ration_take(&unpacker->ration, archive, size);
}

static int unpack_entries(struct unpacker *unpacker, struct error *err)
{
    struct archive *archive = unpacker->archive;

    if (archive_read_support_format_tar(archive) != ARCHIVE_OK ||
        archive_read_open(archive, unpacker, NULL, on_read, NULL) != ARCHIVE_OK)
        return bad_archive(unpacker, err);
    for (;;) {
        int status = ration_next_header(&unpacker->ration, archive, &unpacker->header);

        if (status == ARCHIVE_EOF)
            break;
        /* A name that is not ASCII earns a warning, and is then taken as bytes. */
        if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
            return bad_archive(unpacker, err);
        if (unpack_entry(unpacker, err) < 0)
            return -1;
        if (archive_read_data_skip(archive) != ARCHIVE_OK)
            return bad_archive(unpacker, err);
    }
    while (read(unpacker->input, unpacker->block, BLOCK_SIZE) > 0)
        continue;
    return 0;
}

static bool read_back(FILE *file, off_t *end, void *data, size_t size)
{
    *end -= (off_t)size;
    return pread(fileno(file), data, size, *end) == (ssize_t)size;
}

/* The last comes first, so that each is still within reach. */
static int finish_folders(const struct unpacker *unpacker, struct error *err)
{
    FILE *folders = unpacker->folders;

    for (off_t end = folders ? ftello(folders) : 0; end > 0;) {
        auto_close int fd = -1;
        struct folder folder;
        auto_place(place);

        if (fflush(folders) != 0 || ferror(folders) ||
            !read_back(folders, &end, &folder, sizeof folder) || folder.path_size >= PATH_MAX ||
            !read_back(folders, &end, place.path, folder.path_size))
            return error_sys(err, "cannot keep the list of folders");
        if (reach(unpacker, &place, err) < 0)
            return -1;
        fd = open_folder(unpacker, place.parent, place.name, O_RDONLY);
        if (fd < 0 || fchmod(fd, folder.mode) < 0 || futimens(fd, folder.times) < 0)
            return cannot_write(unpacker, &place, err);
    }
    return 0;
}

int unpack_tree(int fd, const char *path, const struct unpack_options *options,
                struct hutch_file_tally *tally, struct error *err)
{
    auto_close int root = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    auto_free struct unpacker *unpacker = mem_new(struct unpacker);
    struct error second;
    int result;

    if (root < 0)
        return error_path(err, "cannot write to %s", path);
    *unpacker = (struct unpacker){options, tally, path, fd, root, mem_check(archive_read_new())};
    result = unpack_entries(unpacker, err);
    result |= finish_folders(unpacker, result < 0 ? &second : err);
    if (unpacker->folders)
        fclose(unpacker->folders);
    archive_read_free(unpacker->archive);
    return result;
}
