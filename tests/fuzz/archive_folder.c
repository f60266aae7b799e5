/* The destination has links that lead out of it, and nothing out there may change. */
#include "archives.h"

#include "base/fs.h"
#include "tree/unpack.h"

#include <fcntl.h>
#include <ftw.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define at(path) fs_path("%s/" path, fuzz_scratch)

static struct buf *survey;

static int note(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    if (text_equal(path, at("in")))
        return FTW_SKIP_SUBTREE;
    buf_printf(survey, "%s %ju %o %ju %u %jd %jd.%ld\n", path, (uintmax_t)status->st_ino,
               status->st_mode, (uintmax_t)status->st_nlink, status->st_uid,
               (intmax_t)status->st_size, (intmax_t)status->st_ctime, status->st_ctim.tv_nsec);
    return FTW_CONTINUE;
}

static void survey_outside(struct buf *out)
{
    survey = out;
    require(nftw(fuzz_scratch, note, 8, FTW_PHYS | FTW_ACTIONRETVAL) == 0);
}

static int check_plain(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    mode_t mode = status->st_mode;

    require(kind == FTW_NS || S_ISDIR(mode) || S_ISLNK(mode) || S_ISREG(mode));
    require(kind == FTW_NS || !(mode & (S_ISUID | S_ISGID | S_ISVTX)));
    return 0;
}

bool archive_of_folder(struct input input)
{
    uint8_t flags = input_byte(&input);
    struct unpack_options options = {flags & 1 ? "top" : NULL, .owners = flags & 2,
                                     .xattrs = flags & 4};
    auto_close int fd = memfd_create("tar", MFD_CLOEXEC);
    auto_buf struct buf tar = {0}, before = {0}, after = {0};
    struct hutch_file_tally tally = {0};
    int result;

    tar_compose(&tar, &input);
    assert_ok(fs_write_at(fd, tar.data, tar.size, 0, &failure));
    fuzz_clear();
    require(mkdir(at("in"), 0700) == 0 && mkdir(at("out"), 0700) == 0);
    fuzz_write(at("out/file"), "mine", 4);
    require(symlink("../out", at("in/door")) == 0 && symlink("../out/file", at("in/window")) == 0);

    survey_outside(&before);
    result = unpack_tree(fd, at("in"), &options, &tally, &failure);
    survey_outside(&after);
    require_same(&before, &after);
    require(nftw(at("in"), check_plain, 8, FTW_PHYS) == 0 || errno == ENAMETOOLONG);
    return result == 0 && tally.entries > 0;
}
