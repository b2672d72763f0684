/* One layer of the Tiramisu, forward and backward: normalise, rectify, convolve, pool, drop out.
 *
 * Maps are (map, y, x, chip). A layer works on a band of rows at a time, so that its normalised
 * inputs exist only in the cache. kernels.py declares the same structures.
 */

#include <math.h>
#include <string.h>

#include "products.h"

/* All the layers that normalise a map see one mean and variance, so it is measured once. What their
 * gradients owe to those is also summed here, as by_mean + by_slope x (value - mean). */
typedef struct {
    real mean, variance, by_mean, by_slope;
} Statistics;

typedef struct {
    real *values, *gradient;
    Statistics *statistics;
    long count;
} Maps;

typedef struct {
    Maps input, output;
    /* The convolution's size. With a spacing of 2, the input is half of it, spread out by zeros. */
    long height, width, chips, kernel, spacing, is_training;
    real *weight, *bias, *of_weight, *of_bias; /* The weight is (output, y, x, input). */
    /* A part that the layer lacks is NULL. */
    real *scale, *shift, *of_scale, *of_shift, *running_mean, *running_variance;
    double epsilon, momentum;
    real *kept;   /* Dropout's factors, (output, x, chip). */
    real *places; /* Which of its 2 x 2 pixels each pooled value came from. */
} Layer;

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

/* How many zeros a pass needs as its `scratch`, given how many maps it pads. */
long scratch_size(const Layer *layer, long padded) {
    Band band = band_of(layer);
    return 2 * MOST_MAPS * band.length + padded * band.plane;
}

/* An input is used as factor x value + addend, or as zero if that is at most `limit`. */
typedef struct {
    real mean, per_deviation, factor, addend, limit;
} Activation;

static Activation activation_of(const Layer *layer, long map) {
    if (!layer->scale) return (Activation){0, 1, 1, 0, NAN};
    Statistics seen = layer->input.statistics[map];
    real mean = layer->is_training ? seen.mean : layer->running_mean[map];
    real variance = layer->is_training ? seen.variance : layer->running_variance[map];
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
static void add_input_gradient(const Layer *layer, Band band, long map, long top, const real *from) {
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
                    vector rival = load(corner + other / 2 * band.pitch + other % 2 * chips, chips - i);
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

static void drop_out(const Layer *layer, long map, real *values) {
    if (!layer->kept) return;
    long row = layer->width * layer->chips / (layer->places ? 2 : 1);
    const real *kept = layer->kept + map * row, *end = values + output_size(layer);
    for (; values < end; values += row)
        for (long i = 0; i < row; i += LANES)
            store(values + i, load(values + i, row - i) * load(kept + i, row - i), row - i);
}

/* The sum of (value - centre) to the power 1 or 2. A long sum would lose its digits in a float. */
INLINE double sum_of(const real *values, long size, real centre, int power) {
    double sum = 0;
    long i = 0;
    while (i + LANES <= size) {
        vector part = {0};
        for (int n = 0; n < 32 && i + LANES <= size; n++, i += LANES) {
            vector centred = load(values + i, LANES) - centre;
            part += power == 1 ? centred : centred * centred;
        }
        sum += total(part);
    }
    for (; i < size; i++) sum += (values[i] - centre) * (power == 1 ? 1 : values[i] - centre);
    return sum;
}

static void update_statistics(const Layer *layer) {
    long size = output_size(layer);
    for (long map = 0; map < layer->output.count; map++) {
        real *values = layer->output.values + map * size, mean = sum_of(values, size, 0, 1) / size;
        layer->output.statistics[map] = (Statistics){mean, sum_of(values, size, mean, 2) / size, 0, 0};
    }
    double pixels = layer->height * layer->width * layer->chips, share = layer->momentum;
    for (long map = 0; layer->scale && map < layer->input.count; map++) {
        Statistics seen = layer->input.statistics[map];
        real *mean = layer->running_mean + map, *variance = layer->running_variance + map;
        *mean += share * (seen.mean - *mean);
        *variance += share * (seen.variance * pixels / (pixels - 1) - *variance);
    }
}

/* The gradient's taps are mirrored, by a `direction` of -1. */
static void find_shifts(const Layer *layer, Band band, long direction, long *shifts) {
    for (long down = -band.halo; down <= band.halo; down++)
        for (long right = -band.halo; right <= band.halo; right++)
            *shifts++ = direction * (down * band.pitch + right * layer->chips);
}

void forward(const Layer *layer, real *scratch) {
    Band band = band_of(layer);
    long inputs = layer->input.count, outputs = layer->output.count;
    real *results = scratch, *planes = results + 2 * MOST_MAPS * band.length;
    long places = layer->kernel * layer->kernel, shifts[places];
    find_shifts(layer, band, 1, shifts);
    Taps taps = {planes + band.origin, shifts, inputs, places, band.plane, band.length};

    for (long top = 0; top < layer->height; top += band.rows) {
        for (long map = 0; map < inputs; map++) {
            real *first_row = planes + map * band.plane + band.halo * layer->chips;
            activate(layer, band, map, top - band.halo, band.rows + 2 * band.halo, first_row);
        }
        for (long first = 0, maps; first < outputs; first += maps) {
            maps = next_turn(outputs - first);
            Weights weights = {layer->weight + first * places * inputs, places * inputs, 1, inputs};
            combine(maps, taps, weights, results);
            for (long m = 0; m < maps; m++)
                write_band(layer, band, first + m, top, results + m * band.length);
        }
    }
    for (long map = 0; map < outputs; map++)
        drop_out(layer, map, layer->output.values + map * output_size(layer));
    if (layer->is_training) update_statistics(layer);
}

/* Every layer that reads these maps has added its own part by now. */
static void finish_output_gradient(const Layer *layer, long map) {
    long size = output_size(layer);
    real *values = layer->output.values + map * size, *sums = layer->output.gradient + map * size;
    Statistics owed = layer->output.statistics[map];
    for (long i = 0; i < size; i += LANES) {
        vector through = owed.by_mean + owed.by_slope * (load(values + i, size - i) - owed.mean);
        store(sums + i, load(sums + i, size - i) + through, size - i);
    }
    drop_out(layer, map, sums);
    layer->of_bias[map] = sum_of(sums, size, 0, 1);
}

/* The parameters' gradients must start as zeros. The inputs' is added to, unless it is NULL. */
void backward(const Layer *layer, real *scratch) {
    Band band = band_of(layer);
    long inputs = layer->input.count, outputs = layer->output.count;
    real *results = scratch, *activated = results + MOST_MAPS * band.length;
    real *planes = activated + MOST_MAPS * band.length;
    long places = layer->kernel * layer->kernel, shifts[places];
    find_shifts(layer, band, -1, shifts);
    Taps taps = {planes + band.origin, shifts, outputs, places, band.plane, band.length};

    for (long map = 0; map < outputs; map++) finish_output_gradient(layer, map);
    for (long top = 0; top < layer->height; top += band.rows) {
        for (long map = 0; map < outputs; map++) {
            real *first_row = planes + map * band.plane + band.halo * layer->chips;
            read_output_gradient(layer, band, map, top, first_row);
        }
        for (long first = 0, maps; first < inputs; first += maps) {
            maps = next_turn(inputs - first);
            for (long m = 0; m < maps; m++)
                activate(layer, band, first + m, top, band.rows, activated + m * band.length);
            correlate(maps, taps, activated, inputs, layer->of_weight + first);
            if (!layer->input.gradient) continue;
            combine(maps, taps, (Weights){layer->weight + first, 1, places * inputs, inputs}, results);
            for (long m = 0; m < maps; m++)
                add_input_gradient(layer, band, first + m, top, results + m * band.length);
        }
    }
    for (long map = 0; layer->scale && map < inputs; map++) {
        Activation a = activation_of(layer, map);
        real share = a.factor / (layer->height * band.row);
        layer->input.statistics[map].by_mean -= share * layer->of_shift[map];
        layer->input.statistics[map].by_slope -= share * layer->of_scale[map] * a.per_deviation;
    }
}
