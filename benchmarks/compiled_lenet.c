/* LeNet's body, forwards and backwards, for compiled_lenet.py.

   A vector holds one value of LANES pictures. Along a row, convolution is Winograd's F(4, 5): four
   responses take 8 products, not 20 (Lavin and Gray, 2016). Down a column it is direct. */
#include <stdint.h>

#define EACH(name, count) for (int name = 0; name < (count); name++)
#define UNROLLED(name, count) _Pragma("GCC unroll 32") EACH(name, count)
#define INLINE static inline __attribute__((always_inline))
#define PIXELS (32 * 32)
#define ZERO (-(Values){0}) /* adding to -0 is compiled away */

typedef float Values __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int32_t Mask __attribute__((vector_size(4 * LANES)));
typedef struct { int inputs, side, outputs, rows_at_once; } Shape;
typedef struct { /* Kernels are 8 points x outputs x inputs x 5 rows. */
    float *grey, *first, *first_bias, *second, *second_bias, *wide, *wide_bias, *last, *last_bias;
} Weights;
typedef struct { /* What a block of pictures leaves for the way back. */
    Values pictures[3 * PIXELS], first[6 * 14 * 14], second[400], wide[120], last[96], is_colour;
} Pass;
typedef struct { /* Linear layers are transposed and padded. The rest has a sum for each lane. */
    Values grey[8 * 6 * 5], first[8 * 6 * 3 * 5], second[8 * 16 * 6 * 5], biases[6 + 16 + 120 + 84];
    Values wide[400 * 128 / LANES], last[120 * 96 / LANES];
} Gradients;

static const Shape GREY = {1, 32, 6, 14}, FIRST = {3, 32, 6, 14}, SECOND = {6, 14, 16, 10};
/* At the points 0, 1, -1, 2, -2, 1/2, -1/2 and infinity. */
static const float SPREAD[8][8] = {
    {1, 0, -5.25, 0, 5.25, 0, -1, 0},    {0, 1, 1, -4.25, -4.25, 1, 1, 0},
    {0, -1, 1, 4.25, -4.25, -1, 1, 0},   {0, .5, .25, -2.5, -1.25, 2, 1, 0},
    {0, -.5, .25, 2.5, -1.25, -2, 1, 0}, {0, 2, 4, -2.5, -5, .5, 1, 0},
    {0, -2, 4, 2.5, -5, -.5, 1, 0},      {0, -1, 0, 5.25, 0, -5.25, 0, 1}};
static const float GATHER[4][8] = {{1, 1, 1, 1, 1, 1, 1, 0},
                                   {0, 1, -1, 2, -2, .5, -.5, 0},
                                   {0, 1, 1, 4, 4, .25, .25, 0},
                                   {0, 1, -1, 8, -8, .125, -.125, 1}};
/* A strip of four columns of responses, and its inputs, as points x channels x rows. */
static Values __attribute__((aligned(64))) inputs[8][3 * 32 + 1], outputs[8][6 * 28 + 1];
static Pass __attribute__((aligned(64))) to;

INLINE Values where(Mask mask, Values values) { return (Values)(mask & (Mask)values); }
INLINE Values larger(Values a, Values b) {
    EACH(lane, LANES) a[lane] = a[lane] > b[lane] ? a[lane] : b[lane];
    return a;
}

/* Between `rows` rows of `length` floats, and `length` vectors. */
INLINE void exchange(float *matrix, int rows, int length, int stride, Values *vectors,
                     int is_back) {
    Mask even;
    UNROLLED(lane, LANES) even[lane] = 2 * lane;
    for (int start = 0; start < length; start += LANES) {
        Values now[LANES], next[LANES];
        UNROLLED(n, LANES) now[n] = is_back    ? vectors[start + n]
                                    : n < rows ? *(Values *)(matrix + n * stride + start) : ZERO;
        UNROLLED(round, LANES == 16 ? 4 : 3) {
            UNROLLED(n, LANES) next[n] = __builtin_shuffle(
                now[2 * n % LANES], now[2 * n % LANES + 1], even + 2 * n / LANES);
            UNROLLED(n, LANES) now[n] = next[n];
        }
        UNROLLED(n, LANES) if (!is_back) vectors[start + n] = now[n];
        else if (n < rows) *(Values *)(matrix + n * stride + start) = now[n];
    }
}

INLINE void spread(Shape s, Values *maps, int left) {
    EACH(row, s.inputs * s.side) {
        Values line[8];
        UNROLLED(x, 8) line[x] = x < 6 || left + x < s.side ? maps[row * s.side + left + x] : ZERO;
        UNROLLED(p, 8) {
            Values sum = ZERO;
            UNROLLED(x, 8) if (SPREAD[p][x]) sum += SPREAD[p][x] * line[x];
            inputs[p][row] = sum;
        }
    }
}

/* Convolution, pooling and ReLU. A result's two lowest bits say which response won its pool. */
INLINE void convolve(Shape s, Values *maps, float *kernels, float *bias, Values *pooled) {
    int rows = s.side - 4, half = rows / 2;
    for (int left = 0; left < rows; left += 4) {
        spread(s, maps, left);
        EACH(p, 8) EACH(o, s.outputs) for (int top = 0; top < rows; top += s.rows_at_once) {
            Values sums[14];
            UNROLLED(y, s.rows_at_once) sums[y] = ZERO;
            UNROLLED(c, s.inputs) UNROLLED(y, s.rows_at_once + 4) UNROLLED(k, 5)
                if (y >= k && y - k < s.rows_at_once)
                    sums[y - k] += kernels[((p * s.outputs + o) * s.inputs + c) * 5 + k] *
                                   inputs[p][c * s.side + top + y];
            UNROLLED(y, s.rows_at_once) outputs[p][o * rows + top + y] = sums[y];
        }
        EACH(o, s.outputs) EACH(y, half) {
            Values best[2] = {0};
            UNROLLED(down, 2) UNROLLED(x, 4) {
                Values sum = ZERO + bias[o];
                UNROLLED(p, 8) if (GATHER[x][p])
                    sum += GATHER[x][p] * outputs[p][o * rows + 2 * y + down];
                best[x / 2] = larger(best[x / 2], (Values)((Mask)sum & ~3 | 3 - 2 * down - x % 2));
            }
            UNROLLED(x, 2) if (left / 2 + x < half)
                pooled[(o * half + y) * half + left / 2 + x] = best[x];
        }
    }
}

INLINE void unpool(Shape s, Values *pooled, Values *to_pooled, int left) {
    int half = s.side / 2 - 2;
    EACH(row, s.outputs * half) UNROLLED(down, 2) {
        Values line[4];
        UNROLLED(x, 4) {
            int cell = row * half + left / 2 + x / 2;
            Mask won = ((Mask)pooled[cell] & 3) == 3 - 2 * down - x % 2;
            line[x] = x < 2 || left / 2 + 1 < half ? where(won, to_pooled[cell]) : ZERO;
        }
        UNROLLED(p, 8) {
            Values sum = ZERO;
            UNROLLED(x, 4) if (GATHER[x][p]) sum += GATHER[x][p] * line[x];
            outputs[p][2 * row + down] = sum;
        }
    }
}

INLINE void add_to_kernels(Shape s, Values *maps, int left, Values *to_kernels) {
    int rows = s.side - 4;
    spread(s, maps, left);
    EACH(p, 8) EACH(pair, s.outputs / 2) EACH(c, s.inputs) {
        Values sums[2][5], *kept = to_kernels + ((p * s.outputs + 2 * pair) * s.inputs + c) * 5;
        UNROLLED(o, 2) UNROLLED(k, 5) sums[o][k] = kept[o * s.inputs * 5 + k];
        UNROLLED(y, rows) UNROLLED(o, 2) UNROLLED(k, 5)
            sums[o][k] += outputs[p][(2 * pair + o) * rows + y] * inputs[p][c * s.side + y + k];
        UNROLLED(o, 2) UNROLLED(k, 5) kept[o * s.inputs * 5 + k] = sums[o][k];
    }
}

INLINE void add_to_maps(Shape s, float *kernels, int left, Values *to_maps) {
    int rows = s.side - 4;
    EACH(p, 8) EACH(c, s.inputs) for (int top = 0; top < rows; top += s.rows_at_once) {
        Values sums[18], *kept = inputs[p] + c * s.side + top;
        UNROLLED(y, s.rows_at_once + 4) sums[y] = top && y < 4 ? kept[y] : ZERO;
        EACH(o, s.outputs) UNROLLED(k, 5) UNROLLED(y, s.rows_at_once)
            sums[y + k] += kernels[((p * s.outputs + o) * s.inputs + c) * 5 + k] *
                           outputs[p][o * rows + top + y];
        UNROLLED(y, s.rows_at_once + 4) kept[y] = sums[y];
    }
    EACH(row, s.inputs * s.side) UNROLLED(x, 8) if (x < 6 || left + x < s.side) {
        Values *place = to_maps + row * s.side + left + x, sum = left && x < 4 ? *place : ZERO;
        UNROLLED(p, 8) if (SPREAD[p][x]) sum += SPREAD[p][x] * inputs[p][row];
        *place = sum;
    }
}

/* Results x LANES = weights x values. `across` and `along` step through the weights. */
INLINE void multiply(float *weights, int across, int along, Values *values, int count, float *bias,
                     Values *results, int outputs, int at_once) {
    for (int first = 0; first < outputs; first += at_once) {
        Values sums[12];
        UNROLLED(o, at_once) sums[o] = bias ? ZERO + bias[first + o] : ZERO;
        EACH(i, count) UNROLLED(o, at_once)
            sums[o] += weights[(first + o) * across + i * along] * values[i];
        UNROLLED(o, at_once) results[first + o] = bias ? larger(sums[o], (Values){0}) : sums[o];
    }
}

INLINE void add_to_weights(Values *values, int count, Values *to_results, int width,
                           Values *to_weights) {
    Values by_picture[LANES][width / LANES];
    exchange((float *)by_picture, LANES, width, width, to_results, 1);
    for (int i = 0; i < count; i += 2, to_weights += 2 * width / LANES) {
        Values sums[2 * 128 / LANES];
        UNROLLED(n, 2 * width / LANES) sums[n] = to_weights[n];
        EACH(lane, LANES) UNROLLED(n, 2 * width / LANES)
            sums[n] += ((float *)(values + i + n / (width / LANES)))[lane] *
                       by_picture[lane][n % (width / LANES)];
        UNROLLED(n, 2 * width / LANES) to_weights[n] = sums[n];
    }
}

/* Back through a ReLU, in place. A value that is 0 but for the winner's bits counts as 0. */
INLINE void rectify(Values *values, Values *to_values, int channels, int cells, Values *to_bias) {
    EACH(c, channels) {
        Values sum = ZERO;
        for (int n = c * cells; n < (c + 1) * cells; n++)
            sum += to_values[n] = where((Mask)values[n] > 3, to_values[n]);
        if (to_bias) to_bias[c] += sum;
    }
}

/* Pictures are normalised here, by one mean and deviation for all channels. */
void take(int count, float *pictures, int size, Pass *pass, float mean, float deviation) {
    for (; count > 0; count -= LANES, pictures += LANES * size, pass++) {
        exchange(pictures, count, size, size, pass->pictures, 0);
        EACH(n, size) pass->pictures[n] = (pass->pictures[n] - mean) * (1 / deviation);
        pass->is_colour[0] = size > PIXELS;
    }
}

void give(int count, float *pictures, Pass *pass, float mean, float deviation) {
    for (; count > 0; count -= LANES, pictures += LANES * 3 * PIXELS, pass++) {
        EACH(n, 3 * PIXELS) to.pictures[n] = pass->pictures[n] * deviation + mean;
        exchange(pictures, count, 3 * PIXELS, 3 * PIXELS, to.pictures, 1);
    }
}

/* `hidden` and `to_hidden` are pictures x 96, of which 84 are used. */
void forward(int count, Pass *pass, Weights w, float *hidden) {
    for (; count > 0; count -= LANES, hidden += LANES * 96, pass++) {
        if (pass->is_colour[0]) convolve(FIRST, pass->pictures, w.first, w.first_bias, pass->first);
        else convolve(GREY, pass->pictures, w.grey, w.first_bias, pass->first);
        convolve(SECOND, pass->first, w.second, w.second_bias, pass->second);
        multiply(w.wide, 400, 1, pass->second, 400, w.wide_bias, pass->wide, 120, 12);
        multiply(w.last, 120, 1, pass->wide, 120, w.last_bias, pass->last, 84, 12);
        exchange(hidden, count, 96, 96, pass->last, 1);
    }
}

/* Where the gradient is truly 0, rounding leaves a little, whose sign must not move the picture. */
static void climb(Pass *pass, float step) {
    Values least = {0}, up = ZERO + step;
    EACH(n, 3 * PIXELS) least = larger(least, 1e-6f * larger(to.pictures[n], -to.pictures[n]));
    for (int n = 3 * PIXELS - 1; n >= 0; n--)
        pass->pictures[n] = pass->pictures[pass->is_colour[0] ? n : n % PIXELS] +
                            where(to.pictures[n] > least, up) - where(to.pictures[n] < -least, up);
    pass->is_colour[0] = 1;
}

/* Adds to `sums`, unless that is null, and moves each pixel by `step` up its gradient. */
void backward(int count, Pass *pass, Weights w, float *to_hidden, Gradients *sums, float step) {
    for (; count > 0; count -= LANES, to_hidden += LANES * 96, pass++) {
        exchange(to_hidden, count, 96, 96, to.last, 0);
        rectify(pass->last, to.last, 84, 1, sums ? sums->biases + 142 : 0);
        multiply(w.last, 1, 120, to.last, 84, 0, to.wide, 120, 12);
        rectify(pass->wide, to.wide, 120, 1, sums ? sums->biases + 22 : 0);
        multiply(w.wide, 1, 400, to.wide, 120, 0, to.second, 400, 10);
        rectify(pass->second, to.second, 16, 25, sums ? sums->biases + 6 : 0);
        if (sums) {
            add_to_weights(pass->wide, 120, to.last, 96, sums->last);
            add_to_weights(pass->second, 400, to.wide, 128, sums->wide);
        }
        for (int left = 0; left < 10; left += 4) {
            unpool(SECOND, pass->second, to.second, left);
            if (sums) add_to_kernels(SECOND, pass->first, left, sums->second);
            add_to_maps(SECOND, w.second, left, to.first);
        }
        rectify(pass->first, to.first, 6, 14 * 14, sums ? sums->biases : 0);
        for (int left = 0; left < 28; left += 4) {
            unpool(FIRST, pass->first, to.first, left);
            if (sums && pass->is_colour[0])
                add_to_kernels(FIRST, pass->pictures, left, sums->first);
            else if (sums) add_to_kernels(GREY, pass->pictures, left, sums->grey);
            if (step) add_to_maps(FIRST, w.first, left, to.pictures);
        }
        if (step) climb(pass, step);
    }
}
