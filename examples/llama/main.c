/* Runs a language model from a GGUF file, on any device. docs/llama.md is its guide. */
#define _DEFAULT_SOURCE
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "model.h"
#include "tokenizer.h"

static const char USAGE[] =
    "usage: llama [OPTIONS] MODEL.gguf PROMPT     continues the prompt with the likeliest tokens\n"
    "       llama [OPTIONS] MODEL.gguf -p N       times a prompt of N random tokens, and generation\n"
    "\n"
    "  -d, --device NAME     such as cpu, cuda, vulkan or opencl; by default the best that there is\n"
    "  -n, --tokens N        the most to generate; default 128\n"
    "  -t, --threads N       on the CPU; by default one for each core\n"
    "  -b, --batch N         the most tokens of the prompt to read at once; default 512\n"
    "  -e, --exact           computes in f32; the default is precision \"fast\", with a cache in f16\n"
    "  -i, --ids             prints the prompt's token ids, and runs nothing\n"
    "  -l, --logits FILE     writes each step's logits there, as f32\n"
    "  -p, --time-prompt N   prints tokens a second as ppN and tgN, which mean what they do in llama-bench\n";

typedef struct options {
    const char *path, *prompt, *device, *logits;
    int64_t tokens, threads, batch, timed_prompt;
    bool is_exact, prints_ids;
} options;

static int64_t number(const char *option, int64_t least) {
    char *end;
    const int64_t value = strtoll(optarg, &end, 10);
    if (end == optarg || *end || value < least || value > 1 << 24)
        FAIL("%s is \"%s\"; it must be a number from %" PRId64 " to 2^24", option, optarg, least);
    return value;
}

static options read_options(int count, char **words) {
    static const struct option names[] = {{"device", 1, NULL, 'd'},  {"tokens", 1, NULL, 'n'},
                                          {"threads", 1, NULL, 't'}, {"batch", 1, NULL, 'b'},
                                          {"exact", 0, NULL, 'e'},   {"ids", 0, NULL, 'i'},
                                          {"logits", 1, NULL, 'l'},  {"time-prompt", 1, NULL, 'p'},
                                          {"help", 0, NULL, 'h'},    {0}};
    options given = {.device = "best", .tokens = 128, .batch = 512, .timed_prompt = -1};
    for (int option; (option = getopt_long(count, words, "d:n:t:b:eil:p:h", names, NULL)) != -1;) {
        switch (option) {
        case 'd': given.device = optarg; break;
        case 'n': given.tokens = number("--tokens", 0); break;
        case 't': given.threads = number("--threads", 1); break;
        case 'b': given.batch = number("--batch", 1); break;
        case 'e': given.is_exact = true; break;
        case 'i': given.prints_ids = true; break;
        case 'l': given.logits = optarg; break;
        case 'p': given.timed_prompt = number("--time-prompt", 0); break;
        case 'h': fputs(USAGE, stdout), exit(0);
        default: fputs(USAGE, stderr), exit(2);
        }
    }
    if (count - optind != (given.timed_prompt < 0 ? 2 : 1)) fputs(USAGE, stderr), exit(2);
    given.path = words[optind], given.prompt = words[optind + 1];
    return given;
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static void save_logits(const model *network, FILE *file) {
    const size_t size = network->options.vocabulary * sizeof(float);
    void *logits = zeros(size, 1);
    check(tw_download(network->options.device, NULL, logits, network->logits.data, 0, size));
    fwrite(logits, 1, size, file);
    free(logits);
}

/* The model reads the prompt and then all but the last of `most` tokens. */
static void generate(model *network, const tokenizer *words, tokens prompt, int64_t most, const char *path) {
    FILE *file = path ? fopen(path, "wb") : NULL;
    if (path && !file) FAIL("cannot write %s: %s", path, strerror(errno));
    const double start = seconds();
    int32_t id = model_start(network, prompt.ids, prompt.count);
    const double middle = seconds();
    int64_t steps = 0;
    for (; steps < most; steps++, id = model_continue(network)) {
        if (file) save_logits(network, file);
        if (ends_text(words, id)) break;
        print_token(words, id);
        if (fflush(stdout) != 0) FAIL("cannot write the text: %s", strerror(errno));
        if (steps + 1 == most) break;
    }
    const double end = seconds();
    if (file && (ferror(file) || fclose(file) != 0)) FAIL("cannot write %s: %s", path, strerror(errno));
    putchar('\n'), fflush(stdout);
    fprintf(stderr, "prompt: %" PRId64 " tokens, %.1f a second; then %" PRId64 " tokens, %.1f a second\n",
            prompt.count, (double)prompt.count / (middle - start), steps,
            steps ? (double)steps / (end - middle) : 0);
}

/* Reads the prompt, and then `steps` tokens one at a time. A first run makes the plans, and is not timed. */
static void time_tokens(model *network, const char *name, tokens prompt, int64_t steps) {
    model_start(network, prompt.ids, prompt.count);
    if (steps) model_continue(network);
    const double start = seconds();
    model_start(network, prompt.ids, prompt.count);
    for (int64_t i = 0; i < steps; i++) model_continue(network);
    const int64_t count = prompt.count + steps;
    printf("%s%" PRId64 " %.2f\n", name, count, (double)count / (seconds() - start));
}

static tokens random_tokens(int64_t count, int64_t vocabulary) {
    const tokens made = {zeros(count + 1, sizeof *made.ids), count};
    for (int64_t i = 0; i <= count; i++) made.ids[i] = (int32_t)(rand() % vocabulary);
    return made;
}

int main(int count, char **arguments) {
    const options given = read_options(count, arguments);
    gguf *file = gguf_open(given.path);
    model_check_architecture(file);
    tokenizer *words = tokenizer_load(file);
    const int64_t vocabulary = vocabulary_size(words),
                  context = gguf_integer(file, ".context_length", 1, REQUIRED);
    const tokens prompt =
        given.prompt ? tokenize(words, given.prompt) : random_tokens(given.timed_prompt, vocabulary);
    if (given.prints_ids) {
        for (int64_t i = 0; i < prompt.count; i++) printf("%s%d", i ? " " : "", prompt.ids[i]);
        exit(putchar('\n') == EOF);
    }
    if (given.prompt && prompt.count == 0) FAIL("the prompt is empty");
    if (prompt.count > context)
        FAIL("the prompt has %" PRId64 " tokens; the model's context is %" PRId64, prompt.count, context);

    const int64_t most = MIN(given.tokens, given.prompt ? context - prompt.count + 1 : context);
    const int64_t capacity = given.prompt ? prompt.count + most : MAX(prompt.count, most);
    model_options settings = {NULL, given.is_exact, vocabulary, capacity, MIN(given.batch, prompt.count + 1)};
    check(tw_set_threads((int)given.threads, NULL, NULL));
    check(tw_device_find(given.device, &settings.device));
    model *network = model_load(file, settings);
    fprintf(stderr, "%s (%s), precision %s; %.2f MB of weights and %.2f MB of cache\n",
            tw_device_name(settings.device), tw_device_description(settings.device),
            given.is_exact ? "exact" : "fast", (double)network->weight_bytes * 1e-6,
            (double)network->cache_bytes * 1e-6);

    if (given.prompt) generate(network, words, prompt, most, given.logits);
    if (!given.prompt && prompt.count) time_tokens(network, "pp", prompt, 0);
    if (!given.prompt && most) time_tokens(network, "tg", (tokens){prompt.ids, 1}, most - 1);
    free(prompt.ids);
    return 0;
}
