/* Moves a band of rows between a layer's maps and the cache, activating and pooling on the way. */

#include <math.h>
#include <string.h>

#include "layer.h"
#include "vectors.h"

/* A band's rows lie `pitch` apart, with zeros between them. With its halo it fills a `plane`. */
typedef struct {
    long rows, row, halo, pitch, length, origin, plane;
} Band;

enum { BAND_VALUES = 1200 };

static long divide_up(long value, long divisor) { return (value + divisor - 1) / divisor; }

static Band band_of(const Layer *layer) {
    Band band = {.row = layer->width * layer->chips, .halo = layer->kernel / 2};
    long margin = band.halo * layer->chips;
    band.pitch = band.row + margin;
    long bands = divide_up(layer->height * band.pitch, BAND_VALUES);
    band.rows = 2 * divide_up(layer->height, 2 * bands);
    band.length = TILE * LANES * divide_up(band.rows * band.pitch - margin, TILE * LANES);
    band.origin = band.halo * band.pitch + margin;
    /* An odd number of cache lines, so that planes do not evict each other. */
    band.plane = 16 * (divide_up(band.length + 2 * band.origin, 16) | 1);
    return band;
}

/* An input is used as factor x value + addend, or as zero if that is at most `limit`. */
typedef struct {
    real mean, per_deviation, factor, addend, limit;
} Activation;

static Activation activation_of(const Layer *layer, long map) {
    if (!layer->scale) return (Activation){0, 1, 1, 0, NAN};
    Statistics seen = layer->input.statistics[map];
    real mean = layer->uses_batch ? seen.mean : layer->running_mean[map];
    real variance = layer->uses_batch ? seen.variance : layer->running_variance[map];
    real per_deviation = 1 / sqrt(variance + layer->epsilon);
    real factor = layer->scale[map] * per_deviation;
    return (Activation){mean, per_deviation, factor, layer->shift[map] - mean * factor, 0};
}

/* Where row y of an input starts, or -1 if that row is all zeros. */
INLINE long input_row(const Layer *layer, long map, long y) {
    long halvings = layer->spacing - 1;
    if (y < 0 || y >= layer->height || y & halvings) return -1;
    return ((map * layer->height + y) >> halvings) * (layer->width >> halvings) * layer->chips;
}

static void activate(const Layer *layer, Band band, long map, long top, long rows, real *to) {
    Activation a = activation_of(layer, map);
    long spacing = layer->spacing, run = spacing == 1 ? band.row : layer->chips;
    for (long y = top; y < top + rows; y++, to += band.pitch) {
        long row = input_row(layer, map, y);
        if (row < 0) {
            memset(to, 0, band.row * sizeof(real));
            continue;
        }
        const real *from = layer->input.values + row;
        for (long x = 0; x < band.row; x += spacing * run, from += run)
            for (long i = 0; i < run; i += LANES) {
                vector scaled = load(from + i, run - i) * a.factor + a.addend;
                store(to + x + i, cut(scaled, scaled, a.limit), run - i);
            }
    }
}

/* Takes the gradient of what `activate` made of a band. */
static void add_input_gradient(const Layer *layer, Band band, long map, long top,
                               const real *from) {
    Activation a = activation_of(layer, map);
    long spacing = layer->spacing, run = spacing == 1 ? band.row : layer->chips;
    vector of_shift = {0}, of_scale = {0};
    for (long y = top; y < top + band.rows; y++, from += band.pitch) {
        long row = input_row(layer, map, y);
        if (row < 0) continue;
        real *values = layer->input.values + row, *sums = layer->input.gradient + row;
        for (long x = 0; x < band.row; x += spacing * run, values += run, sums += run)
            for (long i = 0; i < run; i += LANES) {
                vector value = load(values + i, run - i), scaled = value * a.factor + a.addend;
                vector gradient = cut(load(from + x + i, run - i), scaled, a.limit);
                of_shift += gradient;
                of_scale += gradient * (value - a.mean);
                store(sums + i, load(sums + i, run - i) + gradient * a.factor, run - i);
            }
    }
    if (layer->scale) {
        layer->of_shift[map] += total(of_shift);
        layer->of_scale[map] += total(of_scale) * a.per_deviation;
    }
}

static long output_size(const Layer *layer) {
    return layer->height * layer->width * layer->chips / (layer->places ? 4 : 1);
}

static long output_row(const Layer *layer, Band band, long map, long y) {
    return map * output_size(layer) + (layer->places ? y / 2 * band.row / 2 : y * band.row);
}

static void write_band(const Layer *layer, Band band, long map, long top, const real *from) {
    long chips = layer->chips, step = layer->places ? 2 : 1;
    real bias = layer->bias[map];
    for (long y = top; y < top + band.rows && y < layer->height; y += step) {
        const real *row = from + (y - top) * band.pitch;
        long start = output_row(layer, band, map, y);
        real *to = layer->output.values + start;
        if (!layer->places) {
            for (long i = 0; i < band.row; i += LANES)
                store(to + i, load(row + i, band.row - i) + bias, band.row - i);
            continue;
        }
        for (long x = 0; x < band.row / 2; x += chips)
            for (long i = 0; i < chips; i += LANES) {
                const real *corner = row + 2 * x + i;
                vector best = load(corner, chips - i), place = {0};
                UNROLLED for (int other = 1; other < 4; other++) {
                    long offset = other / 2 * band.pitch + other % 2 * chips;
                    vector rival = load(corner + offset, chips - i);
                    mask wins = (rival > best) | (rival != rival);
                    best = choose(wins, rival, best);
                    place = choose(wins, (vector){0} + (real)other, place);
                }
                store(to + x + i, best + bias, chips - i);
                store(layer->places + start + x + i, place, chips - i);
            }
    }
}

/* The gradient of the convolution's result, on a band and its halo. */
static void read_output_gradient(const Layer *layer, Band band, long map, long top, real *to) {
    long chips = layer->chips;
    for (long y = top - band.halo; y < top + band.rows + band.halo; y++, to += band.pitch) {
        if (y < 0 || y >= layer->height) {
            memset(to, 0, band.row * sizeof(real));
            continue;
        }
        long start = output_row(layer, band, map, y);
        const real *from = layer->output.gradient + start;
        if (!layer->places) {
            memcpy(to, from, band.row * sizeof(real));
            continue;
        }
        for (long x = 0; x < band.row / 2; x += chips)
            for (long i = 0; i < chips; i += LANES) {
                vector gradient = load(from + x + i, chips - i);
                vector place = load(layer->places + start + x + i, chips - i);
                UNROLLED for (int side = 0; side < 2; side++) {
                    vector routed = where(place == (real)(y % 2 * 2 + side), gradient);
                    store(to + 2 * x + side * chips + i, routed, chips - i);
                }
            }
    }
}
