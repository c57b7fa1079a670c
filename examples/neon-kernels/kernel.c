/* An 8-bit matrix times a vector. Usage: kernel UNROLL, where UNROLL is 1, 2 or 4. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#if defined(__ARM_NEON) && !defined(SCALAR)
#include <arm_neon.h>
#define NEON
#endif

enum { ROWS = 256, COLUMNS = 1024, LANES = 16, REPEATS = 8 };
static int8_t matrix[ROWS][COLUMNS], vector[COLUMNS];
static float result[ROWS];

#ifdef NEON
static int32x4_t accumulate(int32x4_t sum, int8x16_t a, int8x16_t b) {
#ifdef __ARM_FEATURE_DOTPROD
    return vdotq_s32(sum, a, b);
#else
    sum = vpadalq_s16(sum, vmull_s8(vget_low_s8(a), vget_low_s8(b)));
    return vpadalq_s16(sum, vmull_high_s8(a, b));
#endif
}
#endif

static int32_t dot(const int8_t *row, int unroll) {
    int32_t total = 0;
#ifdef NEON
    int32x4_t sums[4] = {0};
    for (int at = 0; at < COLUMNS; at += unroll * LANES)
        for (int part = 0; part < unroll; part++)
            sums[part] = accumulate(sums[part], vld1q_s8(row + at + part * LANES), vld1q_s8(vector + at + part * LANES));
    for (int part = 0; part < unroll; part++) total += vaddvq_s32(sums[part]);
#else
    for (int at = 0; at < COLUMNS; at += unroll)
        for (int part = 0; part < unroll; part++) total += row[at + part] * vector[at + part];
#endif
    return total;
}

static double now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

int main(int count, char **arguments) {
    int unroll = count == 2 ? atoi(arguments[1]) : 0;
    if (unroll != 1 && unroll != 2 && unroll != 4) {
        fputs("usage: kernel 1|2|4\n", stderr);
        return 2;
    }
    for (int column = 0; column < COLUMNS; column++) {
        vector[column] = (int8_t)(column * 11 % 251 - 125);
        for (int row = 0; row < ROWS; row++) matrix[row][column] = (int8_t)((row * 31 + column * 17) % 241 - 120);
    }
    double started = now_ms();
    for (int repeat = 0; repeat < REPEATS; repeat++)
        for (int row = 0; row < ROWS; row++) result[row] += dot(matrix[row], unroll) / 16384.0f / REPEATS;
    printf("latency_ms=%.4f\n", (now_ms() - started) / REPEATS);

    FILE *file = fopen("result.bin", "wb");
    return !file || fwrite(result, sizeof result, 1, file) != 1 || fclose(file) != 0;
}
