/* The two kinds of side that face the guest. */
#pragma once

#include "gate/http/session.h"

struct side *guest_h1_new(struct session *session, struct conn *conn);
struct side *guest_h2_new(struct session *session, struct conn *conn);
