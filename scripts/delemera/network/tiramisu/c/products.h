/* The two products that a convolution and its gradients are made of.
 *
 * A tap is a padded map, shifted by one place of the kernel. Vectors run along the pixels, so they
 * are full however few maps a layer makes. A library's run along the maps, and are mostly empty.
 */

#include "vectors.h"

/* A tap is `length` values from start + map x plane + shifts[place]. That fills whole tiles. */
typedef struct {
    const real *start;
    const long *shifts;
    long maps, places, plane, length;
} Taps;

/* A weight is at start + result x by_result + map x by_map + place x by_place. */
typedef struct {
    const real *start;
    long by_result, by_map, by_place;
} Weights;

INLINE void combine_tiles(int count, Taps taps, Weights weights, real *results) {
    for (long i = 0; i < taps.length; i += TILE * LANES) {
        vector sums[MOST_MAPS][TILE];
        UNROLLED for (int r = 0; r < count; r++)
            UNROLLED for (int v = 0; v < TILE; v++) sums[r][v] = (vector){0};
        for (long map = 0; map < taps.maps; map++)
            for (long place = 0; place < taps.places; place++) {
                const real *from = taps.start + map * taps.plane + taps.shifts[place] + i;
                const real *weight =
                    weights.start + map * weights.by_map + place * weights.by_place;
                vector tap[TILE];
                UNROLLED for (int v = 0; v < TILE; v++) tap[v] = load_once(from + v * LANES);
                UNROLLED for (int r = 0; r < count; r++)
                    UNROLLED for (int v = 0; v < TILE; v++)
                        sums[r][v] += tap[v] * weight[r * weights.by_result];
            }
        UNROLLED for (int r = 0; r < count; r++)
            UNROLLED for (int v = 0; v < TILE; v++)
                store(results + r * taps.length + i + v * LANES, sums[r][v], LANES);
    }
}

INLINE void correlate_tiles(int count, Taps taps, const real *values, long by_tap, real *results) {
    int places = taps.places, all = taps.maps * places;
    for (int first = 0; first < all; first += TILE) {
        vector sums[MOST_MAPS][TILE];
        const real *from[TILE];
        UNROLLED for (int t = 0; t < TILE; t++) {
            int index = first + t < all ? first + t : first;
            from[t] = taps.start + index / places * taps.plane + taps.shifts[index % places];
            UNROLLED for (int m = 0; m < count; m++) sums[m][t] = (vector){0};
        }
        for (long i = 0; i < taps.length; i += LANES) {
            vector tap[TILE];
            UNROLLED for (int t = 0; t < TILE; t++) tap[t] = load_once(from[t] + i);
            UNROLLED for (int m = 0; m < count; m++) {
                vector value = load_once(values + m * taps.length + i);
                UNROLLED for (int t = 0; t < TILE; t++) sums[m][t] += value * tap[t];
            }
        }
        UNROLLED for (int t = 0; t < TILE; t++)
            if (first + t < all)
                UNROLLED for (int m = 0; m < count; m++)
                    results[(first + t) * by_tap + m] += total(sums[m][t]);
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

/* Each of `count` results is a weighted sum of all the taps. */
OUTLINED void combine(int count, Taps taps, Weights weights, real *results) {
    WITH_CONSTANT(combine_tiles, count, taps, weights, results)
}

/* results[t x by_tap + m] += the dot product of tap t with map m of the `count` in `values`. */
OUTLINED void correlate(int count, Taps taps, const real *values, long by_tap, real *results) {
    WITH_CONSTANT(correlate_tiles, count, taps, values, by_tap, results)
}

/* How many of the maps that are left to take now, so that the last turn is not a small one. */
static int next_turn(long left) {
    long turns = (left + MOST_MAPS - 1) / MOST_MAPS;
    return (left + turns - 1) / turns;
}
