/* Parsing the command line, and --help. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "outputs.h"

enum { MAX_WIDTHS = WN_MAX_DIMS - 2 };

flag flag_switch(const char *name, bool *value, const char *help)
{
    return (flag){FLAG_SWITCH, name, "", help, value, 0, 0};
}

flag flag_int(const char *name, int *value, int least, const char *help)
{
    return (flag){FLAG_INT, name, "N", help, value, least, INT_MAX};
}

flag flag_float(const char *name, float *value, float least, float most, const char *help)
{
    return (flag){FLAG_FLOAT, name, "X", help, value, least, most};
}

flag flag_string(const char *name, const char *form, const char **value, const char *help)
{
    return (flag){FLAG_STRING, name, form, help, (void *)value, 0, 0};
}

flag flag_input(const char *name, const char **value, const char *help)
{
    return (flag){FLAG_INPUT, name, "FILE", help, (void *)value, 0, 0};
}

flag flag_output(const char *name, const char **value, const char *help)
{
    return (flag){FLAG_OUTPUT, name, "FILE", help, (void *)value, 0, 0};
}

flag flag_choice(const char *name, const char *choices, int *value, const char *help)
{
    return (flag){FLAG_CHOICE, name, choices, help, value, 0, 0};
}

flag flag_widths(const char *name, wn_shape *value, const char *help)
{
    return (flag){FLAG_WIDTHS, name, "N,N,...", help, value, 1, INT_MAX};
}

flag flag_arguments(const char *form, cli_list *value, int least, int most, const char *help)
{
    *value = (cli_list){0};
    return (flag){FLAG_ARGUMENTS, "", form, help, value, least, most};
}

/* Choice number `place` of "a|b|c" and all that follows it, or NULL. */
static const char *choice(const char *choices, int place)
{
    for (; choices && place > 0; place--)
        if ((choices = strchr(choices, '|')))
            choices++;
    return place < 0 ? NULL : choices;
}

static bool parse_choice(const flag *f, const char *text)
{
    const char *name;
    for (int place = 0; (name = choice(f->form, place)); place++)
        if (strlen(text) == strcspn(name, "|") && strncmp(name, text, strlen(text)) == 0) {
            *(int *)f->value = place;
            return true;
        }
    return false;
}

static bool parse_widths(const flag *f, const char *text)
{
    wn_shape *widths = f->value;
    widths->rank = 0;
    if (strcmp(text, "none") == 0)
        return true;
    for (char *end; widths->rank < MAX_WIDTHS; text = end + 1) {
        long long width = strtoll(text, &end, 10);
        if (width < 1 || width > INT_MAX)
            return false;
        widths->dims[widths->rank++] = width;
        if (*end != ',')
            return !*end;
    }
    return false;
}

static void parse_value(cli *app, const flag *f, const char *text)
{
    char wanted[160] = "", *end = NULL;
    bool good = true;
    errno = 0;
    if (f->kind == FLAG_INT) {
        double number = (double)strtoll(text, &end, 10);
        good = number >= f->least && number <= f->most;
        *(int *)f->value = good ? (int)number : 0;
        snprintf(wanted, sizeof wanted, "a whole number from %.0f to %.0f", f->least, f->most);
    } else if (f->kind == FLAG_SEED) {
        *(uint64_t *)f->value = strtoull(text, &end, 10);
        good = isdigit((unsigned char)*text) && !errno;
        snprintf(wanted, sizeof wanted, "a whole number from 0 to %" PRIu64, UINT64_MAX);
    } else if (f->kind == FLAG_FLOAT) {
        float number = *(float *)f->value = strtof(text, &end);
        good = isfinite(number) && number >= f->least && number <= f->most;
        snprintf(wanted, sizeof wanted,
                 isinf(f->most) ? "a number of at least %g" : "a number from %g to %g", f->least,
                 f->most);
    } else if (f->kind == FLAG_CHOICE) {
        good = parse_choice(f, text);
        snprintf(wanted, sizeof wanted, "one of %s", f->form);
    } else if (f->kind == FLAG_WIDTHS) {
        good = parse_widths(f, text);
        snprintf(wanted, sizeof wanted, "up to %d widths, like 512,256, or none", MAX_WIDTHS);
    } else {
        *(const char **)f->value = text;
    }
    if (!good || (end && (*end || end == text)))
        cli_fail(app, CLI_USAGE, "%s takes %s, not \"%s\"", f->name, wanted, text);
}

static void print_default(const flag *f)
{
    const char *name = f->kind == FLAG_STRING   ? *(const char **)f->value
                       : f->kind == FLAG_CHOICE ? choice(f->form, *(int *)f->value)
                                                : NULL;
    const wn_shape *widths = f->value;
    /* A default out of range stands for "not given", and the help text explains it. */
    if (name)
        printf(" (default %.*s)", (int)strcspn(name, "|"), name);
    else if (f->kind == FLAG_INT && *(int *)f->value >= f->least)
        printf(" (default %d)", *(int *)f->value);
    else if (f->kind == FLAG_FLOAT && *(float *)f->value >= f->least)
        printf(" (default %g)", *(float *)f->value);
    else if (f->kind == FLAG_WIDTHS)
        for (int i = 0; i < widths->rank; i++)
            printf("%s%" PRId64 "%s", i ? "," : " (default ", widths->dims[i],
                   i + 1 == widths->rank ? ")" : "");
}

static void print_flags(const flag *flags, int count)
{
    for (const flag *f = flags; count--; f++) {
        int used = printf("  %s%s%s", f->name, *f->name ? " " : "", f->form);
        printf("%*s%s", used < 30 ? 32 - used : 2, "", f->help);
        print_default(f);
        putchar('\n');
    }
}

static const flag *find(const flag *flags, int count, const char *name, size_t length)
{
    for (int i = 0; i < count; i++)
        if (strlen(flags[i].name) == length && strncmp(flags[i].name, name, length) == 0)
            return &flags[i];
    return NULL;
}

/* Takes "--name", "--name VALUE" or "--name=VALUE". Returns how many more words it used. */
static int parse_flag(cli *app, const flag *f, const char *word, const char *next)
{
    const char *joined = strchr(word, '=');
    if (!f)
        cli_fail(app, CLI_USAGE, "there is no flag %s", word);
    else if (f->kind == FLAG_SWITCH && joined)
        cli_fail(app, CLI_USAGE, "%s takes no value", f->name);
    else if (f->kind == FLAG_SWITCH)
        *(bool *)f->value = true;
    else if (!joined && (!next || strncmp(next, "--", 2) == 0))
        cli_fail(app, CLI_USAGE, "%s needs a value: %s", f->name, f->form);
    else {
        parse_value(app, f, joined ? joined + 1 : next);
        return !joined;
    }
    return 0;
}

static bool is_device(const char *name)
{
    if (strncmp(name, "cuda:", 5) == 0)
        return name[5] && !name[5 + strspn(name + 5, "0123456789")];
    return strcmp(name, "auto") == 0 || strcmp(name, "cpu") == 0 || strcmp(name, "cuda") == 0;
}

bool cli_parse(cli *app, int argc, char **argv, const char *about, const flag *flags, int count)
{
    const char *slash = strrchr(argv[0], '/');
    *app = (cli){.program = slash ? slash + 1 : argv[0], .options.device = "auto"};
    bool help = false;
    int precision = WN_FP32;
    const flag common[] = {
        flag_string("--device", "auto|cpu|cuda[:N]", &app->options.device, "where to compute"),
        {FLAG_SEED, "--seed", "N", "the same seed gives the same result (default 0)",
         &app->options.seed, 0, 0},
        flag_choice("--precision", "fp32|bf16", &precision, "of the matmuls"),
        flag_int("--threads", &app->options.threads, 1, "on the CPU (default: by its cores)"),
        flag_switch("--json", &app->json, "end the output with one line of JSON"),
        flag_switch("--help", &help, "show this text"),
    };
    const flag *arguments = find(flags, count, "", 0);
    for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; i++)
        help |= strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0;
    if (help) {
        printf("usage: %s [flags]%s%s\n\n%s\n\n", app->program, arguments ? " " : "",
               arguments ? arguments->form : "", about);
        print_flags(flags, count);
        print_flags(common, COUNT(common));
        return false;
    }

    cli_list words = {0, argv + 1}; /* gathered at the front of argv */
    bool flags_ended = false;
    for (int i = 1; i < argc; i++) {
        size_t length = strcspn(argv[i], "=");
        const flag *own = find(flags, count, argv[i], length);
        if (flags_ended || argv[i][0] != '-' || !argv[i][1])
            words.items[words.count++] = argv[i];
        else if (strcmp(argv[i], "--") == 0)
            flags_ended = true;
        else
            i += parse_flag(app, own ? own : find(common, COUNT(common), argv[i], length), argv[i],
                            argv[i + 1]);
    }
    app->options.precision = (wn_precision)precision;
    int most = arguments ? (int)arguments->most : 0;
    if (words.count > most)
        cli_fail(app, CLI_USAGE, "\"%s\" is one argument too many", words.items[most]);
    else if (arguments && words.count < arguments->least)
        cli_fail(app, CLI_USAGE, "an argument is missing; give %s", arguments->form);
    else if (arguments)
        *(cli_list *)arguments->value = words;
    if (!is_device(app->options.device))
        cli_fail(app, CLI_USAGE, "--device takes auto, cpu, cuda or cuda:N, not \"%s\"",
                 app->options.device);
    check_outputs(app, flags, count, words);
    if (app->status)
        cli_close(app, NULL);
    return !app->status;
}
