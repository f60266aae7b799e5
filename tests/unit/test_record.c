#include "unit.h"

#include "base/text.h"
#include "image/record.h"

static bool tenants_share_template(const struct hutch_image_config *config)
{
    static const char *const tenants[] = {"one", "two"};
    const struct hutch_image info = {"app", .config = config};
    struct image *images[2] = {0};
    char root[DIGEST_SIZE];
    bool shared;

    digest_bytes("", 0, root);
    for (size_t i = 0; i < ARRAY_SIZE(tenants); i++) {
        assert_ok(record_write(".", tenants[i], &info, root, &failure));
        assert_ok(record_read(".", tenants[i], info.name, &images[i], &failure));
        require(images[i]);
    }
    assert_string_equal(images[0]->info->id, images[1]->info->id);
    shared = text_equal(image_essence(images[0]), image_essence(images[1]));
    image_free(images[0]);
    image_free(images[1]);
    return shared;
}

static void a_start_command_runs_for_one_tenant(void **state)
{
    const struct hutch_image_start start = {{(const char *const[]){"serve"}, 1}};

    assert_true(tenants_share_template(&(struct hutch_image_config){0}));
    assert_false(tenants_share_template(&(struct hutch_image_config){.start = &start}));
}

int record_tests(void)
{
    const struct CMUnitTest tests[] = {folder_test(a_start_command_runs_for_one_tenant)};

    return cmocka_run_group_tests_name("record", tests, NULL, NULL);
}
