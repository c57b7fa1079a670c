/* A one-layer attention model over characters. Each position's key is a projection of the characters
 * up to it, and its value is the character that came next, so the model continues text it has read.
 *
 * usage: tinylm MODEL PROMPT_FILE TOKENS
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { VOCABULARY = 128, EMBEDDING = 16, WINDOW = 16, WIDTH = 128, CONTEXT = 4096 };

static struct {
    float embedding[VOCABULARY][EMBEDDING];
    float projection[WIDTH][WINDOW * EMBEDDING];
} model;

static unsigned char text[CONTEXT + 1];
static float input[WINDOW * EMBEDDING], keys[CONTEXT][WIDTH], attention[CONTEXT], votes[VOCABULARY];

static float dot(const float *a, const float *b, int length) {
    float sum = 0;
    for (int i = 0; i < length; i++) sum += a[i] * b[i];
    return sum;
}

static void embed(int at) {
    for (int back = 0; back < WINDOW; back++)
        for (int i = 0; i < EMBEDDING; i++)
            input[back * EMBEDDING + i] = back > at ? 0 : model.embedding[text[at - back] % VOCABULARY][i];
}

static void project(int at) {
    for (int row = 0; row < WIDTH; row++) keys[at][row] = dot(model.projection[row], input, WINDOW * EMBEDDING);
}

static void normalise(int at) {
    float length = sqrtf(dot(keys[at], keys[at], WIDTH));
    for (int i = 0; i < WIDTH; i++) keys[at][i] /= length;
}

static void score(int at) {
    for (int past = 0; past < at; past++) {
        attention[past] = dot(keys[at], keys[past], WIDTH);
    }
}

static void softmax(int at) {
    float sum = 0;
    for (int past = 0; past < at; past++) sum += attention[past] = expf(30 * (attention[past] - 1));
    for (int past = 0; past < at; past++) attention[past] /= sum;
}

static void mix(int at) {
    for (int token = 0; token < VOCABULARY; token++) votes[token] = 0;
    for (int past = 0; past < at; past++) votes[text[past + 1] % VOCABULARY] += attention[past];
}

static void pick(int at) {
    int best = 0;
    for (int token = 1; token < VOCABULARY; token++)
        if (votes[token] > votes[best]) best = token;
    text[at + 1] = best;
}

/* Prefill runs the first three nodes, and decoding all of them. */
static void (*const graph[])(int) = {embed, project, normalise, score, softmax, mix, pick};
enum { PREFILL_NODES = 3, NODES = sizeof graph / sizeof *graph };

/* A stand-in for a GPU delegate: it partitions the graph as LiteRT does, but its kernels are the CPU's. */
static int delegate_supports(void (*node)(int)) {
    return node != embed;
}

static void apply_delegate(void) {
    int taken = 0, partitions = 0;
    for (int i = 0; i < NODES; i++) {
        taken += delegate_supports(graph[i]);
        partitions += i == 0 || delegate_supports(graph[i]) != delegate_supports(graph[i - 1]);
    }
    fprintf(stderr,
            "VERBOSE: Replacing %d out of %d node(s) with delegate (TinyGpuDelegate) node, "
            "yielding %d partitions for the whole graph.\n",
            taken, NODES, partitions);
}

/* Tokens per second of CPU time, since virtual phones share the host's cores. */
static double run(int nodes, int from, int to) {
    clock_t start = clock();
    for (int at = from; at < to; at++)
        for (int i = 0; i < nodes; i++) graph[i](at);
    return (double)(to - from) * CLOCKS_PER_SEC / (clock() - start);
}

static size_t load(const char *path, void *into, size_t most) {
    FILE *file = fopen(path, "rb");
    if (!file) {
        perror(path);
        exit(1);
    }
    size_t length = fread(into, 1, most, file);
    fclose(file);
    return length;
}

int main(int argc, char **argv) {
    int tokens = argc == 4 ? atoi(argv[3]) : 0;
    if (tokens < 1 || tokens > CONTEXT / 2 || load(argv[1], &model, sizeof model) != sizeof model) {
        fprintf(stderr, "usage: tinylm MODEL PROMPT_FILE TOKENS\n");
        return 2;
    }
    int last = (int)load(argv[2], text, CONTEXT - tokens) - 1;
    while (last > 0 && text[last] == '\n') last--;
    if (last < 1) return 2;

    apply_delegate();
    fprintf(stderr, "prefill: %.1f tokens/s\n", run(PREFILL_NODES, 0, last));
    fprintf(stderr, "decode: %.1f tokens/s\n", run(NODES, last, last + tokens));
    printf("%.*s\n", tokens, text + last + 1);
    return 0;
}
