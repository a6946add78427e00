#include <math.h>
#include <stdio.h>
#include <string.h>

#include "io/io.h"
#include "support/notes.h"

char notes[8192];

static void collect(const char *message, void *user)
{
    (void)user;
    snprintf(notes + strlen(notes), sizeof notes - strlen(notes), "%s\n", message);
}

void listen_with(wn_open_options options)
{
    options.on_note = collect;
    reopen_with(options);
    *notes = '\0';
}

void check_note(const char *text, const char *file, int line)
{
    if (!strstr(notes, text))
        fail_msg("%s:%d: no note holds \"%s\":\n%s", file, line, text, notes);
    *notes = '\0';
}

static char *put_value(char *to, wn_feature f, double feature)
{
    if (f.category)
        return to + (feature == 1 ? sprintf(to, "%s=%s ", f.column, f.category) : 0);
    double unit = pow(10, 4 - floor(log10(f.scale)));
    double value = round((feature * f.scale + f.offset) * unit) / unit + 0.0;
    return to + sprintf(to, "%s=%s ", f.column, wni_show_float((float)value).text);
}

const char *rows_of(const wn_dataset *data)
{
    char *text = test_memory(1 << 14), *to = text;
    if (!data)
        return wn_error_message(ctx);
    const double *x = values_of(wn_inputs(data)), *y = values_of(wn_targets(data));
    for (int64_t row = 0; row < wn_rows(data); row++) {
        for (int64_t k = 0; k < wn_input_width(data); k++)
            to = put_value(to, wn_input_feature(data, k), *x++);
        if (wn_classes(data))
            to = put_value(to, wn_output_feature(data, (int64_t)*y++), 1);
        for (int64_t k = 0; !wn_classes(data) && k < wn_output_width(data); k++)
            to = put_value(to, wn_output_feature(data, k), *y++);
        to[-1] = ';';
    }
    return text;
}
