#include "bench/plot.h"

#include "bench/sheet.h"

#include <math.h>

#define WIDTH 480
#define HEIGHT 260
#define LEFT 56.0
#define RIGHT (WIDTH - 36.0)
#define TOP 12.0
#define BOTTOM (HEIGHT - 28.0)
#define TIME_TICKS 4

/* Up the side is the logarithm of microseconds, from `low` to `high`. Across is 0 to `span`. */
struct frame {
    struct buf *out;
    double low, high, span;
};

struct point {
    double across, us;
};

typedef struct point point_fn(const json_t *item);

static double x_of(const struct frame *frame, double across)
{
    return LEFT + (RIGHT - LEFT) * across / frame->span;
}

static double y_of(const struct frame *frame, double us)
{
    double share = (log10(fmax(us, 0.1)) - frame->low) / (frame->high - frame->low);

    return BOTTOM - (BOTTOM - TOP) * share;
}

/* 1, 2, 5, 10, 20 and so on, with 1 as the 0th. */
static double round_figure(int place)
{
    static const double leads[] = {1, 2, 5};
    int decade = (int)floor(place / 3.0);

    return leads[place - 3 * decade] * pow(10, decade);
}

/* The place of the first of those that is at least `value`. */
static int place_above(double value)
{
    int place = -18;

    while (round_figure(place) < value)
        place++;
    return place;
}

static void draw_tick(const struct frame *frame, double across, double figure, const char *unit)
{
    double x = x_of(frame, across);

    buf_printf(frame->out,
               "<path class=\"grid\" d=\"M%.1f %.0fV%.0f\"/>"
               "<text x=\"%.1f\" y=\"%.0f\" text-anchor=\"middle\">%.8g%s</text>\n",
               x, TOP, BOTTOM, x, BOTTOM + 18, figure, unit);
}

static void draw_level(const struct frame *frame, double us)
{
    double y = y_of(frame, us), scale = us < 999 ? 1 : us < 999e3 ? 1e3 : 1e6;
    const char *unit = scale == 1 ? "us" : scale == 1e3 ? "ms" : "s";

    buf_printf(frame->out,
               "<path class=\"grid\" d=\"M%.0f %.1fH%.0f\"/>"
               "<text x=\"%.0f\" y=\"%.1f\" text-anchor=\"end\">%g%s</text>\n",
               LEFT, y, RIGHT, LEFT - 8, y + 4, us / scale, unit);
}

static struct frame open_frame(struct buf *out, const json_t *results, const char *label)
{
    double least = INFINITY, most = 0.1;
    struct frame frame = {out};
    int first, last;
    json_t *result;
    size_t i;

    json_array_foreach (results, i, result) {
        least = fmin(least, sheet_number(json_object_get(result, "latency"), "min_us"));
        most = fmax(most, sheet_number(json_object_get(result, "latency"), "max_us"));
    }
    first = place_above(fmin(fmax(least, 0.1), most)) - 1;
    last = place_above(most);
    frame.low = log10(round_figure(first));
    frame.high = log10(round_figure(last));

    buf_printf(out, "<svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s\">\n", WIDTH, HEIGHT,
               label);
    for (int place = first; place <= last; place++) {
        if (last - first < 9 || place % 3 == 0)
            draw_level(&frame, round_figure(place));
    }
    return frame;
}

/* Markers keep a line of one point visible. */
static void draw_line(const struct frame *frame, const json_t *items, point_fn *point_of,
                      size_t series, bool faint)
{
    auto_buf struct buf line = {0}, dots = {0};
    json_t *item;
    size_t i;

    json_array_foreach (items, i, item) {
        struct point point = point_of(item);
        double x = x_of(frame, point.across), y = y_of(frame, point.us);

        buf_printf(&line, "%c%.1f %.1f", i ? 'L' : 'M', x, y);
        buf_printf(&dots, "M%.1f %.1fh0", x, y);
    }
    buf_printf(frame->out, "<path class=\"line s%zu%s\" d=\"%s\"/>\n", series,
               faint ? " faint" : "", buf_text(&line));
    if (!faint)
        buf_printf(frame->out, "<path class=\"dots s%zu\" d=\"%s\"/>\n", series, buf_text(&dots));
}

/* 90% is at 1, 99% at 2, and so on. */
static double nines(double percentile)
{
    return -log10(1 - percentile / 100);
}

static struct point percentile_point(const json_t *pair)
{
    return (struct point){nines(json_number_value(json_array_get(pair, 0))),
                          json_number_value(json_array_get(pair, 1))};
}

static struct point median_point(const json_t *stretch)
{
    return (struct point){sheet_number(stretch, "at_s"), sheet_number(stretch, "p50_us")};
}

static struct point maximum_point(const json_t *stretch)
{
    return (struct point){sheet_number(stretch, "at_s"), sheet_number(stretch, "max_us")};
}

static double furthest(const json_t *results, const char *key, point_fn *point_of)
{
    double across = 0;
    json_t *result;
    size_t i;

    json_array_foreach (results, i, result) {
        const json_t *items = json_object_get(result, key);

        across = fmax(across, point_of(json_array_get(items, json_array_size(items) - 1)).across);
    }
    return across;
}

void plot_percentiles(struct buf *out, const json_t *results)
{
    struct frame frame = open_frame(out, results, "Latency by percentile");
    int decades = (int)fmax(ceil(furthest(results, "curve", percentile_point) - 1e-6), 1);
    json_t *result;
    size_t i;

    frame.span = decades;
    if (decades < 4)
        draw_tick(&frame, nines(50), 50, "%");
    /* Longer labels would run into each other. */
    for (int decade = 0; decade <= decades; decade += decades > 5 ? 2 : 1)
        draw_tick(&frame, decade, 100 - 100 * pow(10, -decade), "%");
    json_array_foreach (results, i, result)
        draw_line(&frame, json_object_get(result, "curve"), percentile_point, i, false);
    buf_printf(out, "</svg>\n");
}

void plot_timeline(struct buf *out, const json_t *results)
{
    struct frame frame = open_frame(out, results, "Latency over time");
    double last_s = fmax(furthest(results, "timeline", median_point), 1e-3);
    double tick_s = round_figure(place_above(last_s / (TIME_TICKS + 1)));
    int ticks = (int)ceil(last_s / tick_s);
    json_t *result;
    size_t i;

    frame.span = ticks * tick_s;
    for (int tick = 0; tick <= ticks; tick++)
        draw_tick(&frame, tick * tick_s, tick * tick_s, "s");
    json_array_foreach (results, i, result) {
        draw_line(&frame, json_object_get(result, "timeline"), maximum_point, i, true);
        draw_line(&frame, json_object_get(result, "timeline"), median_point, i, false);
    }
    buf_printf(out, "</svg>\n");
}
