/*
 * Real packets, through a TAP's descriptor and the kernel to a slot's sockets. The namespace has no
 * way out. The kernel has dealt with a frame by the time that write() returns, so an answer that is
 * not there when a later one is was never sent.
 */
#include "rig.h"

#include "base/fs.h"
#include "base/privilege.h"
#include "base/thread.h"
#include "net/link.h"
#include "net/namespace.h"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define DEADLINE_MS 20000
#define UNLISTED IP(203, 0, 113, 9)

static struct slot *const slot = &rig.slots[0], *const other = &rig.slots[1];
static int taps[2] = {-1, -1};

static bool is_ready(int fd, int timeout_ms)
{
    return poll(&(struct pollfd){fd, POLLIN}, 1, timeout_ms) == 1;
}

static void send_from(const struct slot *from, struct packet packet)
{
    size_t size = sizeof(packet.virtio) + packet.size;

    assert_int_equal(write(taps[from->number], &packet, size), size);
}

static struct packet receive(const struct slot *at)
{
    struct packet packet;
    ssize_t size;

    require(is_ready(taps[at->number], DEADLINE_MS));
    size = read(taps[at->number], &packet, offsetof(struct packet, size));
    require(size > 0);
    packet.size = (size_t)size - sizeof(packet.virtio);
    assert_memory_equal(packet.ethernet.ether_dhost, GUEST_MAC, ETH_ALEN);
    assert_int_equal(ntohl(packet.ip.daddr), GUEST_ADDRESS);
    return packet;
}

static struct packet expect_segment(const struct slot *at, uint32_t from, uint8_t flags)
{
    struct packet packet = receive(at);

    assert_int_equal(packet.ip.protocol, IPPROTO_TCP);
    assert_int_equal(ntohl(packet.ip.saddr), from);
    assert_int_equal(packet.tcp.th_flags & (TH_SYN | TH_RST | TH_FIN), flags);
    assert_true(packet_is_sealed(&packet));
    return packet;
}

static void expect_silence(const struct slot *at)
{
    send_from(at, packet_segment(UNLISTED, 1, TH_SYN));
    expect_segment(at, UNLISTED, TH_RST);
    assert_false(is_ready(at->sockets[SLOT_TCP], 0) || is_ready(at->sockets[SLOT_UDP], 0));
}

/* A TAP sends nothing until the kernel has noticed, in its own time, that it has a reader. */
static void plug_in(struct slot *into)
{
    struct packet knock = packet_segment(UNLISTED, 1, TH_SYN);
    int *tap = &taps[into->number];

    fd_close(tap);
    assert_ok(*tap = slot_open_tap(into, &failure));
    require(ioctl(*tap, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4) == 0);
    do
        send_from(into, knock);
    while (!is_ready(*tap, 10));
    while (is_ready(*tap, 0))
        expect_segment(into, UNLISTED, TH_RST);
}

static void start(void)
{
    rig_start((struct ranges){0});
    for (struct slot *each = slot; each <= other; each++) {
        rig_set_rules(each, "198.51.100.7 udp://198.51.100.7:123", "");
        plug_in(each);
    }
}

static int teardown(void **state)
{
    fd_close(&taps[0]);
    fd_close(&taps[1]);
    return rig_teardown(state);
}

/* What the guest would send next, having got `last`. */
static struct packet reply_to(const struct packet *last, uint8_t flags, size_t size)
{
    struct packet packet = packet_segment(SERVER, ntohs(last->tcp.source), TH_ACK | flags);
    size_t data = ntohs(last->ip.tot_len) - sizeof(last->ip) - last->tcp.doff * sizeof(uint32_t);

    packet.tcp.seq = last->tcp.ack_seq;
    packet.tcp.ack_seq = htonl(ntohl(last->tcp.seq) + data + last->tcp.syn + last->tcp.fin);
    memset(packet.transport + sizeof(packet.tcp), 'x', size);
    packet.size += size;
    packet_seal(&packet);
    return packet;
}

/* Returns the gate's end. */
static int shake_hands(struct slot *from, struct packet *syn_ack)
{
    int fd;

    send_from(from, packet_segment(SERVER, 443, TH_SYN));
    *syn_ack = expect_segment(from, SERVER, TH_SYN);
    send_from(from, reply_to(syn_ack, 0, 0));
    require(is_ready(from->sockets[SLOT_TCP], DEADLINE_MS));
    require((fd = accept(from->sockets[SLOT_TCP], NULL, NULL)) >= 0);
    return fd;
}

static void check_endpoint(const struct sockaddr_in *endpoint, uint32_t address, uint16_t port)
{
    assert_int_equal(ntohl(endpoint->sin_addr.s_addr), address);
    assert_int_equal(ntohs(endpoint->sin_port), port);
}

static void clones_connect_each_to_its_own_gate(void **state)
{
    struct packet last[2];
    int ends[2];

    start();
    for (int i = 0; i < 2; i++)
        ends[i] = shake_hands(&rig.slots[i], &last[i]);
    for (int i = 0; i < 2; i++) {
        auto_close int end = ends[i];
        struct sockaddr_in endpoint = {0};
        socklen_t size = sizeof(endpoint);

        require(getsockname(end, (struct sockaddr *)&endpoint, &size) == 0);
        check_endpoint(&endpoint, SERVER, 443);
        require(getpeername(end, (struct sockaddr *)&endpoint, &size) == 0);
        check_endpoint(&endpoint, rig.slots[i].address, GUEST_PORT);
        require(write(end, &"ab"[i], 1) == 1);
        last[i] = expect_segment(&rig.slots[i], SERVER, 0);
        assert_int_equal(last[i].transport[sizeof(struct tcphdr)], "ab"[i]);
    }
}

static void offloaded_segments_pass_both_ways_after_the_rule_has_gone(void **state)
{
    static char data[12000];
    struct slot_counters before, after;
    struct packet last, big;
    auto_close int end = -1;

    start();
    end = shake_hands(slot, &last);
    rig_set_rules(slot, "", "");
    before = slot_read_counters(slot);

    big = reply_to(&last, 0, sizeof(data));
    big.virtio = (struct virtio_net_hdr){.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM,
                                         .gso_type = VIRTIO_NET_HDR_GSO_TCPV4,
                                         .gso_size = 1000,
                                         .csum_start = ETH_HLEN + sizeof(big.ip),
                                         .csum_offset = offsetof(struct tcphdr, check)};
    big.tcp.check = ~checksum(NULL, 0, packet_pseudo_sum(&big));
    send_from(slot, big);
    assert_int_equal(recv(end, data, sizeof(data), MSG_DONTWAIT), sizeof(data));

    require(write(end, data, 2000) == 2000);
    do
        last = expect_segment(slot, SERVER, 0);
    while (last.size == ETH_HLEN + sizeof(last.ip) + sizeof(last.tcp));
    assert_int_equal(last.virtio.gso_type, VIRTIO_NET_HDR_GSO_TCPV4);
    after = slot_read_counters(slot);
    assert_int_equal(after.sent_bytes - before.sent_bytes, big.size);
    assert_true(after.received_bytes - before.received_bytes >= last.size);
}

static void expect_datagram(const struct slot *at, uint32_t address, uint16_t port,
                            const char *text)
{
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof(struct sockaddr_in))];
    } control = {0};
    char got[16] = "";
    struct sockaddr_in from = {0};
    struct msghdr message = {&from, sizeof(from), &(struct iovec){got, sizeof(got) - 1},
                             1,     &control,     sizeof(control)};

    require(is_ready(at->sockets[SLOT_UDP], DEADLINE_MS));
    require(recvmsg(at->sockets[SLOT_UDP], &message, 0) >= 0);
    assert_string_equal(got, text);
    check_endpoint(&from, at->address, GUEST_PORT);
    assert_int_equal(control.header.cmsg_type, IP_ORIGDSTADDR);
    check_endpoint((struct sockaddr_in *)CMSG_DATA(&control.header), address, port);
}

static void gate_writes(int raw, struct packet packet)
{
    assert_int_equal(write(raw, &packet.ip, packet.size - ETH_HLEN), packet.size - ETH_HLEN);
}

static void datagrams_pass_both_ways_with_or_without_a_checksum(void **state)
{
    struct packet packet = packet_datagram(SERVER, 123, "bare"), got;

    start();
    send_from(slot, packet_datagram(GUEST_GATEWAY, 53, "query"));
    expect_datagram(slot, GUEST_GATEWAY, 53, "query");
    packet.udp.check = 0;
    send_from(slot, packet);
    expect_datagram(slot, SERVER, 123, "bare");

    packet = packet_datagram(slot->address, GUEST_PORT, "an answer");
    packet.ip.saddr = htonl(SERVER);
    packet_seal(&packet);
    gate_writes(slot->sockets[SLOT_RAW], packet);
    got = receive(slot);
    assert_true(packet_is_sealed(&got) && got.ip.saddr == htonl(SERVER));

    /* A later fragment has data where the checksum would be. */
    packet.ip.frag_off = htons(1);
    gate_writes(slot->sockets[SLOT_RAW], packet);
    assert_int_equal(receive(slot).udp.check, packet.udp.check);

    packet.ip.frag_off = packet.udp.check = 0;
    gate_writes(slot->sockets[SLOT_RAW], packet);
    assert_int_equal(receive(slot).udp.check, 0);
    expect_silence(other);
}

/* With only the Ethernet header at the front of its buffer, and the rest in pages. */
static void a_scattered_frame_is_read_whole(void **state)
{
    struct packet packet = packet_datagram(SERVER, 123, "scattered");

    start();
    packet.size += 12000; /* padding */
    packet.virtio.hdr_len = ETH_HLEN;
    send_from(slot, packet);
    expect_datagram(slot, SERVER, 123, "scattered");
}

static void check_rejected(uint32_t address, uint16_t port)
{
    struct packet error;

    send_from(slot, packet_segment(address, port, TH_SYN));
    expect_segment(slot, address, TH_RST);

    send_from(slot, packet_datagram(address, port, "?"));
    error = receive(slot);
    assert_true(error.ip.protocol == IPPROTO_ICMP && packet_is_sealed(&error));
    assert_true(error.icmp.type == ICMP_DEST_UNREACH && error.icmp.code == ICMP_PORT_UNREACH);
    assert_int_not_equal(error.ip.saddr, 0);
    assert_int_equal(ntohl(error.quoted_ip.saddr), GUEST_ADDRESS);
    assert_int_equal(checksum(&error.quoted_ip, sizeof(error.quoted_ip), 0), 0);
    assert_int_equal(ntohs(error.quoted_udp.source), GUEST_PORT);
}

static void every_denied_flow_is_told_at_once(void **state)
{
    start();
    for (uint16_t port = 1; port <= 200; port++)
        check_rejected(UNLISTED, port);
    check_rejected(GUEST_GATEWAY, (uint16_t)slot->address);
    check_rejected(IP(10, 0, 0, 1), 80);

    /* No handshake led up to it. */
    send_from(slot, packet_segment(SERVER, 443, TH_ACK));
    expect_segment(slot, SERVER, TH_RST);
    expect_silence(slot);
}

static void a_slot_without_a_gate_rejects_what_it_would_pass(void **state)
{
    start();
    fd_close(&slot->sockets[SLOT_TCP]);
    fd_close(&slot->sockets[SLOT_UDP]);
    check_rejected(SERVER, 123);
    check_rejected(GUEST_GATEWAY, 53);
    expect_silence(other);
}

/* The kernel takes a tag out of the frame before the program sees it. */
static void tagged_and_stunted_frames_go_no_further(void **state)
{
    struct packet tagged = packet_datagram(GUEST_GATEWAY, 53, "?"), stunted = tagged;
    const uint16_t tag[] = {0, htons(ETHERTYPE_IP)};

    start();
    memmove((char *)&tagged + offsetof(struct packet, ip) + sizeof(tag), &tagged.ip, tagged.size);
    memcpy(&tagged.ip, tag, sizeof(tag));
    tagged.ethernet.ether_type = htons(ETHERTYPE_VLAN);
    tagged.size += sizeof(tag);
    send_from(slot, tagged);
    ev_run(rig.loop, EVRUN_NOWAIT);
    assert_string_equal(rig.denial.reason ?: "none", "a VLAN tag");

    while (--stunted.size >= ETH_HLEN)
        send_from(slot, stunted);
    expect_silence(slot);
}

static void neither_a_guest_nor_its_gate_reaches_a_neighbour(void **state)
{
    struct sockaddr_in neighbour = {.sin_family = AF_INET};
    struct {
        struct cmsghdr header;
        struct in_pktinfo info;
    } steering = {{CMSG_LEN(sizeof(steering.info)), SOL_IP, IP_PKTINFO}};
    struct packet packet;
    struct msghdr message = {&neighbour, sizeof(neighbour), &(struct iovec){&packet.ip, 29},
                             1,          &steering,         sizeof(steering)};

    start();
    send_from(slot, packet_segment(other->address, (uint16_t)other->address, TH_SYN));
    send_from(slot, packet_datagram(other->address, (uint16_t)other->address, "?"));

    packet = packet_datagram(other->address, GUEST_PORT, "!");
    gate_writes(slot->sockets[SLOT_RAW], packet);
    neighbour.sin_addr.s_addr = htonl(other->address);
    steering.info.ipi_ifindex = (int)other->ifindex;
    (void)sendmsg(slot->sockets[SLOT_RAW], &message, 0);

    packet.ip.daddr = htonl(INADDR_LOOPBACK);
    neighbour.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    steering.info.ipi_ifindex = LINK_LOOPBACK;
    assert_true(sendmsg(slot->sockets[SLOT_RAW], &message, 0) < 0 && errno == EPERM);
    expect_silence(other);
}

/* The old gate is still there with all of its sockets, and has a connection of the same ports. */
static void a_number_that_is_used_again_inherits_nothing(void **state)
{
    int old[SLOT_SOCKETS];
    auto_close int old_end = -1;
    struct packet last, stale;

    start();
    assert_ok(slot_pin(slot, UNLISTED, &(uint16_t){443}, 1, &failure));
    old_end = shake_hands(slot, &last);
    stale = reply_to(&last, 0, 10);
    for (int i = 0; i < SLOT_SOCKETS; i++)
        old[i] = dup(slot->sockets[i]);
    assert_ok(slot_destroy(slot, &failure));
    slot_fini(slot);

    rig_make_slot(0);
    assert_int_equal(slot_read_counters(slot).sent_bytes, 0);
    rig_set_rules(slot, "198.51.100.7", "");
    plug_in(slot);
    check_rejected(UNLISTED, 443);
    send_from(slot, stale);
    expect_segment(slot, SERVER, TH_RST);
    assert_false(is_ready(old_end, 0));

    require(write(old_end, "secret", 6) == 6);
    stale = packet_datagram(slot->address, GUEST_PORT, "secret");
    assert_int_equal(write(old[SLOT_RAW], &stale.ip, stale.size - ETH_HLEN), -1);
    expect_silence(slot);

    close(shake_hands(slot, &last));
    send_from(slot, packet_datagram(GUEST_GATEWAY, 53, "query"));
    expect_datagram(slot, GUEST_GATEWAY, 53, "query");
    for (int i = 0; i < SLOT_SOCKETS; i++)
        fd_close(&old[i]);
}

static int try_socket(int type, uint32_t address, uint16_t port,
                      int (*call)(int fd, const struct sockaddr_in *at))
{
    auto_close int fd = socket(AF_INET, type | SOCK_NONBLOCK, 0);
    struct sockaddr_in at = {AF_INET, htons(port), {htonl(address)}};

    return call(fd, &at) < 0 ? errno : 0;
}

static int send_to(int fd, const struct sockaddr_in *at)
{
    return (int)sendto(fd, "?", 1, MSG_FASTOPEN, (const struct sockaddr *)at, sizeof(*at));
}

static int bind_to(int fd, const struct sockaddr_in *at)
{
    return bind(fd, (const struct sockaddr *)at, sizeof(*at));
}

static int try_tap(int tun, const struct slot *of)
{
    struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};

    memcpy(request.ifr_name, of->tap, sizeof(of->tap));
    return ioctl(tun, TUNSETIFF, &request) < 0 ? errno : 0;
}

/* Returns which of its attempts went wrong, or 0. */
static int act_as_vmm(void)
{
    const uint16_t gate = (uint16_t)other->address;
    int tun;

    if (setns(net_fd(rig.net), CLONE_NEWNET) < 0 || (tun = open("/dev/net/tun", O_RDWR)) < 0 ||
        privilege_drop(VMM_UID, &failure) < 0)
        return 1;
    if (try_tap(tun, other) != EPERM || try_tap(tun, slot) != 0)
        return 2;
    if (try_socket(SOCK_DGRAM, INADDR_LOOPBACK, gate, send_to) != EPERM ||
        try_socket(SOCK_DGRAM, other->address, GUEST_PORT, send_to) != EPERM)
        return 3;
    if (try_socket(SOCK_DGRAM, INADDR_LOOPBACK, gate + 1, bind_to) != EACCES)
        return 4;
    try_socket(SOCK_STREAM, INADDR_LOOPBACK, gate, send_to);
    try_socket(SOCK_STREAM, other->address, GUEST_PORT, send_to);
    return 0;
}

static void a_vmm_in_the_namespace_has_its_own_tap_and_no_more(void **state)
{
    int status;
    pid_t pid;

    start();
    fd_close(&taps[0]);
    require((pid = fork()) >= 0);
    if (pid == 0)
        _exit(act_as_vmm());
    require(waitpid(pid, &status, 0) == pid && WIFEXITED(status));
    assert_int_equal(WEXITSTATUS(status), 0);
    expect_silence(other);
}

static void the_next_daemon_takes_over_from_a_tap(void **state)
{
    struct net_settings settings = {.slots = 2};
    auto_close int namespace = -1, old_listener = -1;
    struct packet last;

    start();
    old_listener = dup(slot->sockets[SLOT_TCP]);
    slot_fini(slot);
    slot_fini(other);
    net_close(take_ptr(rig.net));
    send_from(slot, packet_segment(SERVER, 443, TH_SYN));
    assert_false(is_ready(taps[0], 0));

    require((namespace = ioctl(taps[0], TUNGETDEVNETNS)) >= 0);
    rig.net = net_open(rig.loop, &settings, namespace, &failure);
    assert_ok(rig.net ? 0 : -1);
    slot_init(slot, rig.net, 0);
    slot_init(other, rig.net, 1);
    assert_ok(slot_adopt(slot, &failure));
    fd_close(&old_listener);
    assert_ok(net_sweep(rig.net, &failure));
    assert_refused(slot_adopt(other, &failure), HUTCH_ERR_INTERNAL, "cannot find the TAP slot1");

    check_rejected(SERVER, 443);
    rig_set_rules(slot, "198.51.100.7", "");
    close(shake_hands(slot, &last));
}

static int open_in_own_namespace(void *arg, struct error *err)
{
    struct net *net = net_open(rig.loop, &(struct net_settings){.slots = 1}, net_fd(rig.net), err);
    int result = net ? 0 : -1;

    net_close(net);
    return result;
}

/* The rig's namespace plays the host's, so that a failure here harms nothing. */
static void the_hosts_own_namespace_is_never_taken_over(void **state)
{
    rig_start((struct ranges){0});
    assert_refused(namespace_run(net_fd(rig.net), open_in_own_namespace, NULL, &failure),
                   HUTCH_ERR_INVALID_ARGUMENT, "the host's network namespace");
}

static int check_sysctls(void *arg, struct error *err)
{
    auto_buf struct buf values = {0};

    assert_ok(fs_tell("/proc/sys/net/ipv4/ip_forward", "1", &failure));
    assert_ok(namespace_tune(&failure));
    assert_ok(fs_read("/proc/sys/net/ipv4/conf/slot0/forwarding", KiB, &values, &failure));
    assert_ok(fs_read("/proc/sys/net/ipv4/tcp_syncookies", KiB, &values, &failure));
    assert_string_equal(buf_text(&values), "0\n0\n");
    return 0;
}

static void nothing_is_forwarded_and_no_cookie_stands_for_a_syn(void **state)
{
    rig_start((struct ranges){0});
    assert_ok(namespace_run(net_fd(rig.net), check_sysctls, NULL, &failure));
}

static void a_tap_that_was_left_behind_gives_way(void **state)
{
    unsigned old;

    start();
    old = slot->ifindex;
    slot_fini(slot);
    rig_make_slot(0);
    assert_int_not_equal(slot->ifindex, old);
    plug_in(slot);
}

/* Each child holds what it has inherited for a while, as one on its way to exec does. */
static void *fork_until_told(void *enough)
{
    unsigned unreaped = 0;

    while (!atomic_load((atomic_bool *)enough)) {
        if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) == 0)
            syscall(SYS_exit, usleep(50000));
        if (++unreaped > 50 && wait(NULL) > 0)
            unreaped--;
    }
    while (unreaped-- > 0)
        wait(NULL);
    return NULL;
}

static void a_child_that_is_forked_meanwhile_does_not_keep_a_new_tap_busy(void **state)
{
    atomic_bool enough = false;
    pthread_t forker;
    int fd = 0;

    rig_start((struct ranges){0});
    require(thread_start(&forker, "forker", fork_until_told, &enough));
    for (int i = 0; i < 40 && fd >= 0; i++) {
        (void)slot_destroy(slot, &failure);
        fd = slot_create(slot, 0, &failure) ?: slot_open_tap(slot, &failure);
        close(fd);
    }
    atomic_store(&enough, true);
    pthread_join(forker, NULL);
    assert_ok(fd);
}

#define slot_test(test) cmocka_unit_test_setup_teardown(test, rig_setup, teardown)

int slot_tests(void)
{
    const struct CMUnitTest tests[] = {
        slot_test(clones_connect_each_to_its_own_gate),
        slot_test(offloaded_segments_pass_both_ways_after_the_rule_has_gone),
        slot_test(datagrams_pass_both_ways_with_or_without_a_checksum),
        slot_test(a_scattered_frame_is_read_whole),
        slot_test(every_denied_flow_is_told_at_once),
        slot_test(a_slot_without_a_gate_rejects_what_it_would_pass),
        slot_test(tagged_and_stunted_frames_go_no_further),
        slot_test(neither_a_guest_nor_its_gate_reaches_a_neighbour),
        slot_test(a_number_that_is_used_again_inherits_nothing),
        slot_test(a_vmm_in_the_namespace_has_its_own_tap_and_no_more),
        slot_test(the_next_daemon_takes_over_from_a_tap),
        slot_test(the_hosts_own_namespace_is_never_taken_over),
        slot_test(nothing_is_forwarded_and_no_cookie_stands_for_a_syn),
        slot_test(a_tap_that_was_left_behind_gives_way),
        slot_test(a_child_that_is_forked_meanwhile_does_not_keep_a_new_tap_busy),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
