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

/* For every guest. A panic ends the VMM, as a reboot does. */
#define GUEST_KERNEL_ARGS "quiet panic=-1"
