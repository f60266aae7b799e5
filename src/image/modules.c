#include "image/modules.h"

#include "base/mem.h"
#include "base/text.h"
#include "image/unpack.h"

#include <elf.h>
#include <fnmatch.h>

void modules_fini(struct modules *modules)
{
    for (size_t i = 0; i < modules->count; i++) {
        free(modules->all[i].name);
        buf_fini(&modules->all[i].contents);
    }
    free(modules->all);
    *modules = (struct modules){0};
}

/* From a path such as kernel/arch/x86/crypto/crc32c-intel.ko.xz, makes crc32c_intel. */
static char *name_of(const char *path)
{
    const char *file = basename(path);
    char *name = mem_check(strndup(file, strcspn(file, ".")));

    for (char *dash = name; (dash = strchr(dash, '-'));)
        *dash = '_';
    return name;
}

static struct module *add(struct modules *modules, const char *path)
{
    modules->all = mem_resize(modules->all, modules->count + 1, sizeof *modules->all);
    modules->all[modules->count] = (struct module){.name = name_of(path)};
    return &modules->all[modules->count++];
}

void modules_offer(struct modules *modules, const char *path, struct buf *contents)
{
    if (fnmatch("*lib/modules/*/modules.builtin", path, 0) == 0) {
        for (char *rest = buf_text(contents), *line; (line = strtok_r(NULL, "\n", &rest));)
            add(modules, line)->built_in = true;
    } else if (fnmatch("*lib/modules/*.ko?(.*)", path, FNM_EXTMATCH) == 0) {
        add(modules, path)->contents = *contents;
        *contents = (struct buf){0};
    }
}

struct module *modules_find(const struct modules *modules, const char *name)
{
    auto_free char *wanted = name_of(name);

    for (size_t i = 0; i < modules->count; i++) {
        if (text_equal(modules->all[i].name, wanted))
            return &modules->all[i];
    }
    return NULL;
}

static bool within(const struct buf *elf, size_t offset, size_t size)
{
    return offset <= elf->size && size <= elf->size - offset;
}

static bool read_at(const struct buf *elf, size_t offset, void *out, size_t size)
{
    if (!within(elf, offset, size))
        return false;
    memcpy(out, elf->data + offset, size);
    return true;
}

static bool find_modinfo(const struct buf *elf, Elf64_Shdr *section)
{
    char name[sizeof ".modinfo"];
    Elf64_Ehdr header;
    Elf64_Shdr names;

    if (!read_at(elf, 0, &header, sizeof header) || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
        !read_at(elf, header.e_shoff + header.e_shstrndx * sizeof names, &names, sizeof names))
        return false;
    for (size_t i = 0; i < header.e_shnum; i++) {
        if (read_at(elf, header.e_shoff + i * sizeof *section, section, sizeof *section) &&
            read_at(elf, names.sh_offset + section->sh_name, name, sizeof name) &&
            memcmp(name, ".modinfo", sizeof name) == 0)
            return within(elf, section->sh_offset, section->sh_size);
    }
    return false;
}

/* Returns the names, joined by commas, from among the key=value strings that describe a module. */
static char *read_depends(struct buf *elf)
{
    const char *text = buf_text(elf);
    Elf64_Shdr info;

    if (!find_modinfo(elf, &info))
        return NULL;
    text += info.sh_offset;
    for (size_t at = 0; at < info.sh_size; at += strlen(text + at) + 1) {
        if (text_starts(text + at, "depends="))
            return mem_strdup(text + at + strlen("depends="));
    }
    return NULL;
}

int modules_choose(struct modules *modules, const char *name, struct error *err)
{
    struct module *module = modules_find(modules, name);
    struct module **last = &modules->chosen;
    auto_buf struct buf packed = {0};
    auto_free char *depends = NULL;

    if (!module)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "it has no %s module, which guests need",
                         name);
    if (module->built_in || module->visited)
        return 0;
    module->visited = true;

    packed = module->contents;
    module->contents = (struct buf){0};
    if (unpack_bytes(packed.data, packed.size, &module->contents, err) < 0)
        return error_wrap(err, "cannot decompress its %s module", name);
    depends = read_depends(&module->contents);
    if (!depends)
        return error_set(err, HUTCH_ERR_INVALID_ARGUMENT, "its %s module is damaged", name);
    for (char *rest = depends, *needed; (needed = strtok_r(NULL, ",", &rest));) {
        if (modules_choose(modules, needed, err) < 0)
            return -1;
    }

    while (*last)
        last = &(*last)->next_chosen;
    *last = module;
    return 0;
}
