/* The CPU's widest vectors of `real`, which is defined on the compiler's command line. */

#include <string.h>

/* A tile of MOST_MAPS x TILE vectors, and its operands, must fit in the registers. */
#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64, TILE = 4 };
#elif defined(__AVX__)
enum { VECTOR_BYTES = 32, TILE = 2 };
#else
enum { VECTOR_BYTES = 16, TILE = 2 };
#endif
enum { LANES = VECTOR_BYTES / sizeof(real), MOST_MAPS = 6 };

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

typedef real vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real))));
typedef __typeof__((vector){0} < (vector){0}) mask;

/* These two touch only `count` values, if that is less than a vector. The rest read as zero. */
INLINE vector load(const real *from, long count) {
    if (count >= LANES) return *(const vector *)from;
    vector part = {0};
    memcpy(&part, from, count * sizeof(real));
    return part;
}

INLINE void store(real *to, vector values, long count) {
    if (count >= LANES) {
        *(vector *)to = values;
    } else {
        vector part = values;
        memcpy(to, &part, count * sizeof(real));
    }
}

INLINE vector where(mask is_kept, vector values) { return (vector)(is_kept & (mask)values); }

INLINE vector choose(mask is_first, vector first, vector second) {
    return (vector)((is_first & (mask)first) | (~is_first & (mask)second));
}

/* Zero where `tested` is at most `limit`. A NaN in either keeps the value. */
INLINE vector cut(vector values, vector tested, real limit) {
    return where(~(tested <= limit), values);
}

INLINE real total(vector values) {
    typedef real piece __attribute__((vector_size(16)));
    union { vector whole; piece pieces[VECTOR_BYTES / 16]; } split = {values};
    piece sums = split.pieces[0];
    UNROLLED for (int i = 1; i < VECTOR_BYTES / 16; i++) sums += split.pieces[i];
    real sum = sums[0];
    UNROLLED for (unsigned i = 1; i < 16 / sizeof(real); i++) sum += sums[i];
    return sum;
}
