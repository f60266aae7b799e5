/* The driver, against exchanges that tests/lab/record has had with the real Firecracker. */
#include "unit.h"

#include "base/sock.h"
#include "vmm/backend.h"
#include "vmm/firecracker_api.h"

#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define API_SOCKET "root/api.sock"
#define SUCCESS "HTTP/1.1 204 \r\n\r\n"

/* A VMM whose Firecracker is the test. */
struct scene {
    struct vmm_settings settings;
    struct vmm_host host;
    struct vmm vmm;
    struct engine engine;
    struct op op;
    enum vmm_command command;
    int listener, server;

    json_t *recording, *exchanges;
    size_t next;
};

static void issue(struct op *op)
{
    struct scene *scene = container_of(op, struct scene, op);

    vmm_command(&scene->vmm, scene->command, op);
}

static void on_done(struct op *op, const struct error *err)
{
}

static void on_failure(struct vmm *vmm, const struct error *err)
{
    failure = *err;
}

static void listen_as_firecracker(struct scene *scene)
{
    assert_ok(scene->listener = sock_listen(API_SOCKET, 0600, &failure));
}

static void scene_init(struct scene *scene, const char *session)
{
    *scene = (struct scene){
        .host = {.settings = &scene->settings, .loop = ev_loop_new(0)},
        .vmm = {.host = &scene->host, .backend = &firecracker_backend, .folder = "."},
        .listener = -1,
        .server = -1,
        .recording = json_load_file(FIRECRACKER_RECORDING, 0, NULL),
    };
    scene->vmm.size = (struct vmm_size){.cpus = 2, .memory_mib = 256};
    scene->vmm.wire.tap = "first";
    scene->vmm.uid = geteuid();
    scene->vmm.on_failure = on_failure;
    scene->engine = (struct engine){.loop = scene->host.loop, .time_scale = 1};
    op_init(&scene->op, &scene->engine, "test");
    require(json_unpack(scene->recording, "{s{s{so}}}", "sessions", session, "exchanges",
                        &scene->exchanges) == 0);
    require(mkdir("root", 0700) == 0);
    firecracker_backend.attach(&scene->vmm);
}

static void scene_fini(struct scene *scene)
{
    firecracker_backend.detach(&scene->vmm);
    fd_close(&scene->server);
    fd_close(&scene->listener);
    json_decref(scene->recording);
    ev_loop_destroy(scene->host.loop);
    assert_ok(fs_remove("root", &failure));
}

static void turn(struct scene *scene)
{
    ev_run(scene->host.loop, EVRUN_NOWAIT);
}

static void begin(struct scene *scene, enum vmm_command command)
{
    static const struct step steps[] = {{"command", .run = issue}};

    scene->command = command;
    op_start(&scene->op, PLAN(steps), on_done);
    turn(scene);
}

static size_t unread(struct scene *scene)
{
    int count = 0;

    require(ioctl(scene->server, FIONREAD, &count) == 0);
    return (size_t)count;
}

static void accept_driver(struct scene *scene)
{
    while (scene->server < 0 && (scene->server = accept(scene->listener, NULL, NULL)) < 0)
        turn(scene);
}

static void say(struct scene *scene, const char *data, size_t size)
{
    assert_ok(fs_write_all(scene->server, data, size, &failure));
    turn(scene);
}

/* Expects the next recorded request, and gives its reply: `first` bytes, then `each` at a time. */
static void exchange(struct scene *scene, size_t first, size_t each)
{
    auto_buf struct buf heard = {0};
    const char *request, *reply;
    size_t size;

    require(json_unpack(json_array_get(scene->exchanges, scene->next++), "{ss ss%}", "request",
                        &request, "reply", &reply, &size) == 0);
    accept_driver(scene);
    require(unread(scene) > 0);
    buf_read(&heard, scene->server, 4 * KiB);
    assert_string_equal(buf_text(&heard), request);

    for (size_t at = 0, piece = first; at < size; at += piece, piece = each) {
        assert_true(op_busy(&scene->op) && unread(scene) == 0);
        say(scene, reply + at, MIN(piece, size - at));
    }
}

struct cut {
    size_t first, each;
};

static int carry_out(struct scene *scene, enum vmm_command command, struct cut cut)
{
    for (begin(scene, command); op_busy(&scene->op);)
        exchange(scene, cut.first, cut.each);
    assert_false(scene->vmm.failed);
    assert_int_equal(unread(scene), 0);
    failure = scene->op.err;
    return scene->op.failed ? -1 : 0;
}

/* Plays a whole session with its replies a byte at a time, and then cut in two at each place. */
static void replay(const char *session, void (*play)(struct scene *scene, struct cut cut))
{
    for (size_t place = 0, longest = 0; place <= longest; place++) {
        auto_with(scene_fini) struct scene scene;
        json_t *recorded;
        size_t i;

        scene_init(&scene, session);
        json_array_foreach (scene.exchanges, i, recorded)
            longest = MAX(longest, json_string_length(json_object_get(recorded, "reply")));
        listen_as_firecracker(&scene);
        play(&scene, place ? (struct cut){place, longest} : (struct cut){1, 1});
        assert_int_equal(scene.next, json_array_size(scene.exchanges));
    }
}

static void play_boot(struct scene *scene, struct cut cut)
{
    static const enum vmm_command commands[] = {VMM_LOAD,   VMM_RESUME, VMM_PAUSE,
                                                VMM_RESUME, VMM_PAUSE,  VMM_SAVE};

    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        assert_ok(carry_out(scene, commands[i], cut));
}

static void a_guest_is_booted_paused_and_saved(void **state)
{
    replay("boot", play_boot);
}

static void play_restore(struct scene *scene, struct cut cut)
{
    scene->vmm.snapshot = "template";
    scene->vmm.wire.tap = "second";
    scene->settings = (struct vmm_settings){.disk_mib_per_s = 5 << 10, .disk_iops = 300};
    assert_ok(carry_out(scene, VMM_LOAD, cut));
    assert_ok(carry_out(scene, VMM_RESUME, cut));
    assert_ok(carry_out(scene, VMM_PAUSE, cut));
    assert_ok(carry_out(scene, VMM_PAUSE, cut));
    assert_ok(carry_out(scene, VMM_SAVE, cut));
    assert_ok(carry_out(scene, VMM_RESUME, cut));
    assert_ok(carry_out(scene, VMM_RESUME, cut));
    assert_ok(carry_out(scene, VMM_PAUSE, cut));
    scene->vmm.lost_track = true;
    assert_ok(carry_out(scene, VMM_SAVE, cut));
    assert_ok(carry_out(scene, VMM_SAVE, cut));
}

static void a_guest_is_restored_under_the_limits_of_the_day_and_saved(void **state)
{
    replay("restore", play_restore);
}

static void play_full_disk(struct scene *scene, struct cut cut)
{
    assert_ok(carry_out(scene, VMM_LOAD, cut));
    assert_ok(carry_out(scene, VMM_RESUME, cut));
    assert_ok(carry_out(scene, VMM_PAUSE, cut));
    assert_refused(carry_out(scene, VMM_SAVE, cut), HUTCH_ERR_NO_SPACE, "disk is full");
    assert_refused(carry_out(scene, VMM_SAVE, cut), HUTCH_ERR_NO_SPACE, "disk is full");
    assert_ok(carry_out(scene, VMM_RESUME, cut));
}

static void a_full_disk_refuses_the_save_and_no_more(void **state)
{
    replay("full disk", play_full_disk);
}

static void play_no_kernel(struct scene *scene, struct cut cut)
{
    assert_refused(carry_out(scene, VMM_LOAD, cut), HUTCH_ERR_SANDBOX_FAILED,
                   "Firecracker refused PUT /boot-source: ");
    assert_contains(failure.message, "The kernel file cannot be opened");
    assert_refused(carry_out(scene, VMM_PAUSE, cut), HUTCH_ERR_SANDBOX_FAILED,
                   "PATCH /vm: The requested operation is not supported before starting");
}

static void play_no_state(struct scene *scene, struct cut cut)
{
    scene->vmm.snapshot = "template";
    scene->vmm.wire.tap = "second";
    assert_refused(carry_out(scene, VMM_LOAD, cut), HUTCH_ERR_SANDBOX_FAILED,
                   "PUT /snapshot/load: ");
    assert_contains(failure.message, "No such file or directory");
}

static void a_refusal_is_quoted_and_drops_the_requests_behind_it(void **state)
{
    replay("no kernel", play_no_kernel);
    replay("no state", play_no_state);
}

static void a_socket_that_comes_late_is_waited_for(void **state)
{
    auto_with(scene_fini) struct scene scene;

    scene_init(&scene, "boot");
    begin(&scene, VMM_LOAD);
    for (int tries = 0; tries < 3; tries++)
        ev_run(scene.host.loop, EVRUN_ONCE);
    listen_as_firecracker(&scene);
    while (op_busy(&scene.op))
        exchange(&scene, KiB, KiB);
    assert_false(scene.op.failed);
}

static void begin_pause(struct scene *scene)
{
    scene_init(scene, "boot");
    listen_as_firecracker(scene);
    begin(scene, VMM_PAUSE);
    accept_driver(scene);
}

static void nonsense_fails_the_vmm(void **state)
{
    static const struct {
        const char *first, *then, *complaint;
    } cases[] = {
        {"", "{\"return\": {}}\n", "not HTTP"},
        {"HTTP/1.1 400 \r\n", "Content-Length: -1\r\n\r\n", "not HTTP"},
        {"", SUCCESS SUCCESS, "to no request"},
        {SUCCESS, SUCCESS, "to no request"},
        {"HTTP/1.1 400 \r\nEndless: ", "header", "too long"},
        {"HTTP/1.1 400 \r\nContent-Length: 99999999999\r\n\r\n", "endless body", "too long"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        auto_with(scene_fini) struct scene scene;
        size_t size = strlen(cases[i].then);

        begin_pause(&scene);
        say(&scene, cases[i].first, strlen(cases[i].first));
        for (size_t said = 0; !scene.vmm.failed; said += size) {
            require(said <= FIRECRACKER_REPLY_MAX);
            say(&scene, cases[i].then, size);
        }
        assert_contains(failure.message, cases[i].complaint);
    }
}

static void a_refusal_needs_no_reason(void **state)
{
    const char *reply = "HTTP/1.1 500 \r\nContent-Length: 2\r\n\r\n\xff{";
    auto_with(scene_fini) struct scene scene;

    begin_pause(&scene);
    say(&scene, reply, strlen(reply));
    assert_true(scene.op.failed);
    assert_string_equal(scene.op.err.message, "Firecracker refused PATCH /vm: no reason");
}

static void expect_request(struct scene *scene, const char *words)
{
    auto_buf struct buf heard = {0};

    require(unread(scene) > 0);
    buf_read(&heard, scene->server, 4 * KiB);
    assert_contains(buf_text(&heard), words);
}

static void refuse(struct scene *scene, const char *reason)
{
    auto_buf struct buf reply = {0};

    buf_printf(&reply, "HTTP/1.1 400 \r\nContent-Length: %zu\r\n\r\n{\"fault_message\":\"%s\"}",
               strlen(reason) + strlen("{'fault_message':''}"), reason);
    say(scene, buf_text(&reply), reply.size);
    turn(scene);
}

static void after_a_failed_sync_or_an_unknown_failure_the_next_save_is_full(void **state)
{
    static const char *const reasons[] = {
        "Cannot perform sync_all on the memory backing file: No space left on device",
        "Cannot get dirty bitmap"};

    for (size_t i = 0; i < ARRAY_SIZE(reasons); i++) {
        auto_with(scene_fini) struct scene scene;

        begin_pause(&scene);
        expect_request(&scene, "Paused");
        say(&scene, SUCCESS, strlen(SUCCESS));
        turn(&scene);
        begin(&scene, VMM_SAVE);
        expect_request(&scene, "Diff");
        refuse(&scene, reasons[i]);
        assert_true(scene.op.failed && !scene.vmm.failed);
        begin(&scene, VMM_SAVE);
        expect_request(&scene, "Full");
        refuse(&scene, "No space left on device");
        begin(&scene, VMM_SAVE);
        expect_request(&scene, "Full");
        refuse(&scene, "");
    }
}

static void a_command_waits_for_one_that_was_forgotten(void **state)
{
    auto_with(scene_fini) struct scene scene;

    begin_pause(&scene);
    expect_request(&scene, "Paused");
    vmm_forget_command(&scene.vmm);
    vmm_command(&scene.vmm, VMM_RESUME, &scene.op);
    refuse(&scene, "the pause");
    expect_request(&scene, "Resumed");
    say(&scene, SUCCESS, strlen(SUCCESS));
    turn(&scene);
    assert_false(op_busy(&scene.op) || scene.op.failed);
}

static void a_hangup_is_left_for_the_exit_to_explain(void **state)
{
    auto_with(scene_fini) struct scene scene;

    begin_pause(&scene);
    say(&scene, SUCCESS, strlen(SUCCESS) - 1);
    fd_close(&scene.server);
    ev_run(scene.host.loop, 0); /* returns when nothing is watched any more */
    assert_true(op_busy(&scene.op));
    assert_false(scene.vmm.failed);
}

int firecracker_tests(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(a_guest_is_booted_paused_and_saved),
        folder_test(a_guest_is_restored_under_the_limits_of_the_day_and_saved),
        folder_test(a_full_disk_refuses_the_save_and_no_more),
        folder_test(after_a_failed_sync_or_an_unknown_failure_the_next_save_is_full),
        folder_test(a_command_waits_for_one_that_was_forgotten),
        folder_test(a_refusal_is_quoted_and_drops_the_requests_behind_it),
        folder_test(a_socket_that_comes_late_is_waited_for),
        folder_test(nonsense_fails_the_vmm),
        folder_test(a_refusal_needs_no_reason),
        folder_test(a_hangup_is_left_for_the_exit_to_explain),
    };

    return cmocka_run_group_tests_name("firecracker", tests, NULL, NULL);
}
