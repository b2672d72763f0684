/* The CPU's widest vectors of `real`, which is defined on the compiler's command line. */

#pragma once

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
#define OUTLINED static __attribute__((noinline))
#define UNROLLED _Pragma("GCC unroll 16")

typedef real vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real))));
typedef __typeof__((vector){0} < (vector){0}) mask;

/* Otherwise the compiler reads it from memory again for each use. */
INLINE vector load_once(const real *from) { return *(const volatile vector *)from; }

#ifdef __AVX512F__
typedef float floats __attribute__((vector_size(64)));

INLINE unsigned short floats_in(long count) { return (1 << count * (sizeof(real) / 4)) - 1; }

INLINE vector load_part(const real *from, long count) {
    return (vector)__builtin_ia32_loadups512_mask((void *)from, (floats){0}, floats_in(count));
}

INLINE void store_part(real *to, vector values, long count) {
    __builtin_ia32_storeups512_mask((void *)to, (floats)values, floats_in(count));
}
#else
INLINE vector load_part(const real *from, long count) {
    vector part = {0};
    UNROLLED for (int i = 0; i < LANES - 1; i++) if (i < count) part[i] = from[i];
    return part;
}

INLINE void store_part(real *to, vector values, long count) {
    UNROLLED for (int i = 0; i < LANES - 1; i++) if (i < count) to[i] = values[i];
}
#endif

/* These two touch only `count` values, if that is less than a vector. The rest read as zero. */
INLINE vector load(const real *from, long count) {
    return count < LANES ? load_part(from, count) : *(const vector *)from;
}

INLINE void store(real *to, vector values, long count) {
    if (count < LANES) store_part(to, values, count);
    else *(vector *)to = values;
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
