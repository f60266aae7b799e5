#include "gate/meter.h"

#include "base/bucket.h"
#include "gate/gate.h"

#define SHARE (16 * KiB)
#define BURST_S 0.1

static struct bucket buckets[2];

static struct rate rate(void)
{
    double per_s = (double)gate.bytes_per_s;

    return (struct rate){per_s, MAX(per_s * BURST_S, 4.0 * SHARE)};
}

static double left(enum direction direction)
{
    return bucket_left(&buckets[direction], rate(), ev_now(gate.loop));
}

size_t meter_allow(struct meter *meter, size_t size, double *wait_s)
{
    double tokens;

    if (gate.bytes_per_s == 0)
        return size;
    tokens = left(meter->direction);
    if (meter->booked) {
        meter_fini(meter);
        return MIN(size, SHARE);
    }
    if (tokens >= (double)MIN(size, SHARE))
        return MIN(size, (size_t)tokens);

    meter_charge(meter->direction, SHARE);
    meter->booked = true;
    *wait_s = (SHARE - tokens) / rate().per_s;
    return 0;
}

void meter_charge(enum direction direction, size_t size)
{
    buckets[direction].spent += (double)size;
}

void meter_fini(struct meter *meter)
{
    if (meter->booked)
        buckets[meter->direction].spent -= SHARE;
    meter->booked = false;
}

bool meter_pass(enum direction direction, size_t size)
{
    /* Busy streams keep the bucket in debt. A datagram cannot wait its turn, so it may add some. */
    if (gate.bytes_per_s > 0 && left(direction) < -rate().burst)
        return false;
    meter_charge(direction, size);
    return true;
}
