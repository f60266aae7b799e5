/* Whether KVM works here. Only a real boot can tell, so the daemon's probe is the judge. */
#pragma once

#include "base/error.h"

enum kvm_verdict { KVM_UNKNOWN, KVM_BROKEN, KVM_WORKS };

/* What the last probe of this state folder found, however long ago. */
enum kvm_verdict kvm_verdict(const char *state_dir);

/* Brings that up to date, unless a daemon or its sandboxes have the folder. Blocks for seconds. */
int kvm_probe(const char *state_dir, struct error *err);
