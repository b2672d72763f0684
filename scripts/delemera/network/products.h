/* The two products that a convolution and its gradients are made of.
 *
 * A tap is a padded map, shifted by one place of the kernel. Vectors run along the pixels, so they
 * are full however few maps a layer makes. A library's run along the maps, and are mostly empty.
 */

#include "vectors.h"

/* Tap t is `length` values from start + offsets[t]. The length is a multiple of TILE x LANES. */
typedef struct {
    const real *start;
    const int *offsets;
    long count, length;
} Taps;

INLINE void combine_tiles(
    int maps, Taps taps, const real *weights, long map_step, long tap_step, real *results
) {
    for (long i = 0; i < taps.length; i += TILE * LANES) {
        vector sums[MOST_MAPS][TILE];
        UNROLLED for (int m = 0; m < maps; m++)
            UNROLLED for (int v = 0; v < TILE; v++) sums[m][v] = (vector){0};
        for (long t = 0; t < taps.count; t++) {
            const vector *tap = (const vector *)(taps.start + taps.offsets[t] + i);
            UNROLLED for (int m = 0; m < maps; m++)
                UNROLLED for (int v = 0; v < TILE; v++)
                    sums[m][v] += tap[v] * weights[m * map_step + t * tap_step];
        }
        UNROLLED for (int m = 0; m < maps; m++)
            UNROLLED for (int v = 0; v < TILE; v++)
                ((vector *)(results + m * taps.length + i))[v] = sums[m][v];
    }
}

INLINE void correlate_tiles(int maps, Taps taps, const real *values, long tap_step, real *results) {
    for (long first = 0; first < taps.count; first += TILE) {
        vector sums[MOST_MAPS][TILE];
        const real *tap[TILE];
        UNROLLED for (int t = 0; t < TILE; t++) {
            tap[t] = taps.start + taps.offsets[first + t < taps.count ? first + t : first];
            UNROLLED for (int m = 0; m < maps; m++) sums[m][t] = (vector){0};
        }
        for (long i = 0; i < taps.length; i += LANES)
            UNROLLED for (int m = 0; m < maps; m++)
                UNROLLED for (int t = 0; t < TILE; t++)
                    sums[m][t] += load(values + m * taps.length + i, LANES) * load(tap[t] + i, LANES);
        UNROLLED for (int t = 0; t < TILE; t++)
            if (first + t < taps.count)
                UNROLLED for (int m = 0; m < maps; m++)
                    results[(first + t) * tap_step + m] += total(sums[m][t]);
    }
}

/* The sums stay in registers only if the compiler knows how many there are. */
#define WITH_CONSTANT(function, maps, ...)           \
    switch (maps) {                                  \
        case 1: function(1, __VA_ARGS__); break;     \
        case 2: function(2, __VA_ARGS__); break;     \
        case 3: function(3, __VA_ARGS__); break;     \
        case 4: function(4, __VA_ARGS__); break;     \
        case 5: function(5, __VA_ARGS__); break;     \
        default: function(MOST_MAPS, __VA_ARGS__);   \
    }

/* Result m = the sum over t of weights[m x map_step + t x tap_step] x tap t. */
static __attribute__((noinline)) void combine(
    int maps, Taps taps, const real *weights, long map_step, long tap_step, real *results
) {
    WITH_CONSTANT(combine_tiles, maps, taps, weights, map_step, tap_step, results)
}

/* results[t x tap_step + m] += the dot product of tap t with map m of `values`. */
static __attribute__((noinline)) void correlate(
    int maps, Taps taps, const real *values, long tap_step, real *results
) {
    WITH_CONSTANT(correlate_tiles, maps, taps, values, tap_step, results)
}

/* How many of the maps that are left to take now, so that the last turn is not a small one. */
static int next_turn(long left) {
    long turns = (left + MOST_MAPS - 1) / MOST_MAPS;
    return (left + turns - 1) / turns;
}
