/* One layer of the Tiramisu, forward and backward: normalise, rectify, convolve, pool, drop out.
 *
 * A layer works on a band of rows at a time, so that its normalised inputs exist only in the cache.
 */

#include "bands.h"
#include "products.h"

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
        real variance = sum_of(values, size, mean, 2) / size;
        layer->output.statistics[map] = (Statistics){mean, variance, 0, 0};
    }
    double pixels = layer->height * layer->width * layer->chips, share = layer->momentum;
    for (long map = 0; layer->uses_batch && map < layer->input.count; map++) {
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

/* How many zeros a pass needs as its `scratch`, given how many maps it pads. */
long scratch_size(const Layer *layer, long padded) {
    Band band = band_of(layer);
    return 2 * MOST_MAPS * band.length + padded * band.plane;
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
            Weights weights = {layer->weight + first, 1, places * inputs, inputs};
            combine(maps, taps, weights, results);
            for (long m = 0; m < maps; m++)
                add_input_gradient(layer, band, first + m, top, results + m * band.length);
        }
    }
    for (long map = 0; layer->uses_batch && map < inputs; map++) {
        Activation a = activation_of(layer, map);
        real share = a.factor / (layer->height * band.row);
        layer->input.statistics[map].by_mean -= share * layer->of_shift[map];
        layer->input.statistics[map].by_slope -= share * layer->of_scale[map] * a.per_deviation;
    }
}
