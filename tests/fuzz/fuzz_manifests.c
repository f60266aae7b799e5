/*
 *     's' MANIFEST      a snapshot's, whose checksum is put right
 *     'h' HEAD          an archive's
 *     'r' RECORD        what an image's name points at
 *     'o' PICK PARTS    the files of an OCI layout or of `docker save`, each "PATH\nCONTENTS". One
 *                       without a path is a blob. In a file, @N is the digest of the Nth before it,
 *                       and #N the size.
 */
#include "fuzz.h"

#include "archive/head.h"
#include "base/fs.h"
#include "image/record.h"
#include "rpc/value.h"
#include "store/snapshot.h"
#include "unpacker/recipe.h"

#include <endian.h>
#include <sys/mman.h>
#include <xxhash.h>

#define FILES_MAX 10
#define FILE_SIZE_MAX (256 * KiB)

struct file {
    char digest[DIGEST_SIZE];
    size_t size;
};

static bool read_manifest(struct input input)
{
    const char *copy = fs_path("%s/copy", fuzz_scratch);
    auto_value struct stored_snapshot_manifest *manifest = NULL, *shared = NULL;
    auto_free uint8_t *data = input_copy(input);

    if (input.size >= sizeof(uint64_t)) {
        uint64_t checksum = htole64(XXH3_64bits(data, input.size - sizeof checksum));

        memcpy(data + input.size - sizeof checksum, &checksum, sizeof checksum);
    }
    fuzz_clear();
    fuzz_write(fs_path("%s/" SNAPSHOT_MANIFEST, fuzz_scratch), data, input.size);
    manifest = snapshot_read_manifest(fuzz_scratch, &failure);
    if (!manifest)
        return false;
    require_sound(&rpc_type_snapshot_manifest, manifest);

    fuzz_write(fs_path("%s/image", fuzz_scratch), "image", 5);
    fuzz_write(fs_path("%s/disk", fuzz_scratch), "\0\0\0", 4);
    fuzz_write(fs_path("%s/memory", fuzz_scratch), "memory", 6);
    if (snapshot_verify(fuzz_scratch, true, &failure) < 0)
        require(failure.code == HUTCH_ERR_CORRUPT);
    if (snapshot_share(fuzz_scratch, copy, manifest->cpus % 2, &failure) == 0) {
        shared = snapshot_read_manifest(copy, &failure);
        require(shared && shared->files.count <= manifest->files.count);
    }
    return true;
}

static bool read_head(struct input input)
{
    auto_free uint8_t *data = input_copy(input);
    auto_value struct stored_archive_head *head = archive_head_parse(data, input.size, &failure);
    auto_value struct stored_snapshot_row *row = NULL;
    const struct stored_snapshot_manifest host = {
        .backend = "qemu",
        .backend_version = "",
        .cpu = "",
        .host_kernel = "",
        .kernel = "",
        .checksum = {""},
    };

    if (!head) {
        require(failure.code == HUTCH_ERR_CORRUPT);
        return false;
    }
    require_sound(&rpc_type_archive_head, head);
    require(digest_is_valid(head->image_digest) && head->disk_size <= head->disk_mib * MiB);
    row = archive_head_row(head, (struct hutch_snapshot){.id = "id", .disk_only = !head->memory},
                           host);
    require_sound(&rpc_type_snapshot_row, row);
    return true;
}

static bool read_record(struct input input)
{
    auto_image struct image *image = NULL, *again = NULL;
    char folder[PATH_MAX];

    assert_ok(fs_make_dirs(record_folder(folder, fuzz_scratch, NULL), 0700, &failure));
    fuzz_write(fs_path("%s/stock.json", folder), input.data, input.size);
    if (record_read(fuzz_scratch, NULL, "stock", &image, &failure) < 0)
        return false;
    require(image && digest_is_valid(image->digest));
    require_sound(&rpc_type_image, image->info);

    assert_ok(record_write(fuzz_scratch, "tenant", image->info, image->digest, &failure));
    assert_ok(record_read(fuzz_scratch, "tenant", image->info->name, &again, &failure));
    require(again && text_equal(again->info->id, image->info->id));
    fuzz_clear();
    return true;
}

static void substitute(struct buf *out, struct input text, const struct file *files, size_t count)
{
    while (text.size > 0 && out->size < FILE_SIZE_MAX) {
        uint8_t byte = input_byte(&text);
        size_t back = text.size > 0 ? (size_t)text.data[0] - '0' : 0;

        if ((byte != '@' && byte != '#') || back == 0 || back > count) {
            buf_append(out, &byte, 1);
            continue;
        }
        input_byte(&text);
        if (byte == '@')
            buf_printf(out, "%s", files[count - back].digest);
        else
            buf_printf(out, "%zu", files[count - back].size);
    }
}

static void add_file(struct tree *archive, struct input part, struct file *files, size_t count)
{
    struct buf path = {0}, contents = {0};
    struct node *node;
    char *slash;

    buf_printf(&path, "/");
    substitute(&path, input_line(&part), files, count);
    substitute(&contents, part, files, count);
    digest_bytes(contents.data, contents.size, files[count].digest);
    files[count].size = contents.size;
    if (path.size == 1)
        buf_printf(&path, "blobs/sha256/%s", files[count].digest);

    slash = strrchr(buf_text(&path), '/');
    *slash = '\0';
    node = tree_make_folder(archive, (char *)path.data, &failure);
    node = node ? tree_make(archive, node, slash + 1, S_IFREG, &failure) : NULL;
    if (!node)
        return;
    node->contents = (struct extent){archive->spool->size, contents.size};
    assert_ok(spool_append(archive->spool, contents.data, contents.size, &failure));
}

static void check_recipe(const struct recipe *recipe, const struct spool *spool)
{
    const struct hutch_pairs *env = &recipe->config.env;

    require(recipe->layer_count <= OCI_LAYERS_MAX);
    require(!recipe->digest || oci_digits(recipe->digest));
    for (const struct layer *layer = recipe->layers; layer < recipe->layers + recipe->layer_count;
         layer++) {
        struct extent rest = layer->blob;
        uint8_t *bytes = mem_zalloc(rest.size);
        char digest[DIGEST_SIZE];

        require(layer->name && layer->diff_id);
        assert_ok(spool_take(spool, &rest, bytes, layer->blob.size, &failure));
        digest_bytes(bytes, layer->blob.size, digest);
        require(!recipe->digest || text_equal(oci_digits(layer->name), digest));
    }
    for (size_t i = 0; i < env->count; i++) {
        require(env->items[i].key[0] && !strchr(env->items[i].key, '='));
        for (size_t j = 0; j < i; j++)
            require(!text_equal(env->items[i].key, env->items[j].key));
    }
}

static bool read_recipe(struct input input)
{
    auto_close int fd = memfd_create("spool", MFD_CLOEXEC);
    auto_free char *pick = input_text(input_part(&input));
    struct spool spool = {fd};
    struct tree archive = {.spool = &spool, .size_mib = 1, .entries_max = 100};
    struct file files[FILES_MAX];
    enum hutch_image_format format;
    struct recipe *recipe;
    bool accepted;

    sweep_begin();
    recipe = mem_new(struct recipe);
    tree_init(&archive);
    for (size_t i = 0; i < FILES_MAX && input.size > 0; i++)
        add_file(&archive, input_part(&input), files, i);
    format = recipe_guess_format(&archive);
    accepted = format != HUTCH_IMAGE_FORMAT_ROOT &&
               recipe_read(&archive, format, *pick ? pick : NULL, recipe, &failure) == 0;
    if (accepted)
        check_recipe(recipe, &spool);
    sweep_end();
    return accepted;
}

bool fuzz_manifests(struct input input)
{
    switch (input_byte(&input)) {
    case 's':
        return read_manifest(input);
    case 'h':
        return read_head(input);
    case 'r':
        return read_record(input);
    default:
        return read_recipe(input);
    }
}
