#include "unit.h"

#include "base/map.h"

static void it_agrees_with_an_array(void **state)
{
    auto_with(map_fini) struct map map = {0};
    bool present[1000] = {0};
    uint64_t seed = 1;
    size_t count = 0;

    for (int round = 0; round < 20000; round++) {
        size_t key = roll(&seed, ARRAY_SIZE(present));

        assert_ptr_equal(map_get(&map, map_value(key)), present[key] ? &present[key] : NULL);
        assert_ptr_equal(map_take(&map, map_value(key)), present[key] ? &present[key] : NULL);
        count -= present[key];
        present[key] = roll(&seed, 3) > 0;
        count += present[key];
        if (present[key])
            map_put(&map, map_value(key), &present[key]);
        assert_int_equal(map.count, count);
    }
}

static void keys_are_copied_and_compared_whole(void **state)
{
    auto_with(map_fini) struct map map = {0};
    char key[] = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";

    for (size_t size = 0; size < sizeof key; size++)
        map_put(&map, key, size, &key[size]);
    key[0] = 'b';
    assert_ptr_equal(map_get(&map, map_text("")), &key[0]);
    assert_ptr_equal(map_get(&map, map_text("aaa")), &key[3]);
    assert_null(map_get(&map, map_text(key)));
}

static void each_table_has_its_own_seed(void **state)
{
    auto_with(map_fini) struct map first = {0}, second = {0};

    map_put(&first, map_text("key"), &first);
    map_put(&second, map_text("key"), &second);
    assert_int_not_equal(first.seed, second.seed);
}

int map_tests(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_agrees_with_an_array),
        cmocka_unit_test(keys_are_copied_and_compared_whole),
        cmocka_unit_test(each_table_has_its_own_seed),
    };

    return cmocka_run_group_tests_name("map", tests, NULL, NULL);
}
