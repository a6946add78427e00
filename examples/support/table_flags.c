#include <string.h>

#include "table_flags.h"

wn_table_format format_of(format_flags flags)
{
    static const char separators[] = {0, ',', ';', '\t', ' ', '|', ':'}, marks[] = {0, '.', ','};
    return (wn_table_format){
        separators[flags.separator], marks[flags.decimal],     (wn_date_order)flags.dates,
        (wn_header)flags.header,     flags.skip_lines,         flags.encoding,
        flags.missing_values,        (wn_missing)flags.missing};
}

/* Turns "the skip_lines option" into "--skip-lines", and drops a "set to" that follows. */
static void print_message(const char *message, void *app)
{
    char line[1024], *to = line;
    for (const char *p = message; *p && to < line + sizeof line - 32;) {
        char name[24];
        int length = 0;
        if (sscanf(p, "the%*1[ ]%23[a-z_] option%n", name, &length) < 1 || !length) {
            *to++ = *p++;
            continue;
        }
        for (char *mark; (mark = strchr(name, '_'));)
            *mark = '-';
        to += sprintf(to, "--%s", name);
        p += length;
        p += strncmp(p, " set to ", 8) == 0 ? 7 : 0;
    }
    fprintf(stderr, "%s: %.*s\n", ((cli *)app)->program, (int)(to - line), line);
}

static void print_note(const char *message, void *app)
{
    if (!((cli *)app)->hushed)
        print_message(message, app);
}

static void print_error(wn_status status, const char *message, void *app)
{
    (void)status;
    print_message(message, app);
}

wn_context *cli_open_for_files(cli *app)
{
    app->options.on_error = print_error;
    app->options.on_note = print_note;
    app->options.user = app;
    return cli_open(app);
}
