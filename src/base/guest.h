/* What the host's side and the agent must agree on before they can talk. */
#pragma once

/* In the initramfs: the agent, and the modules that it loads in the order of their names. */
#define GUEST_INIT "init"
#define GUEST_MODULES "modules"

/* On the kernel's command line: where the link is. */
#define GUEST_LINK_SERIAL "hutch_link=serial"
#define GUEST_LINK_VSOCK "hutch_link=vsock"

#define GUEST_SERIAL_NAME "hutch.link"
#define GUEST_VSOCK_PORT 1024

/*
 * Every guest has the same network, so a clone needs no set-up. The addresses are from the block
 * that RFC 7335 keeps for just that. Both ends of the wire have this MAC, and neither uses ARP.
 */
#define GUEST_ADDRESS 0xc0000002 /* 192.0.0.2 */
#define GUEST_GATEWAY 0xc0000001 /* 192.0.0.1, which is also its resolver */
#define GUEST_PREFIX_BITS 30
#define GUEST_MAC "\x02\x68\x75\x74\x63\x68"
#define GUEST_MAC_TEXT "02:68:75:74:63:68"
#define GUEST_MTU 1500

/* For commands whose environment has none. */
#define GUEST_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* For every guest. A panic ends the VMM, as a reboot does. */
#define GUEST_KERNEL_ARGS "quiet panic=-1"
