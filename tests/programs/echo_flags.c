/* Prints a flag of every kind as JSON, for the tests of examples/support. */
#include "support/cli.h"

int main(int argc, char **argv)
{
    int count = 3, colour = 1;
    float rate = 0.5f;
    bool loud = false;
    const char *name = NULL;
    wn_shape widths = WN_SHAPE(8, 4);
    cli_list files;
    const flag flags[] = {
        flag_arguments("FILE [FILE]", &files, 1, 2, "what to echo"),
        flag_int("--count", &count, 1, "a whole number"),
        flag_float("--rate", &rate, 0, 1, "a fraction"),
        flag_switch("--loud", &loud, "a switch"),
        flag_string("--name", "TEXT", &name, "any text"),
        flag_choice("--colour", "red|green", &colour, "one of two"),
        flag_widths("--widths", &widths, "a list"),
    };
    cli app;
    if (!cli_parse(&app, argc, argv, "Echoes its flags.", flags, COUNT(flags)))
        return app.status;
    cli_json_number(&app, "count", count);
    cli_json_number(&app, "inverse_rate", 1 / rate);
    cli_json_bool(&app, "loud", loud);
    cli_json_string(&app, "name", name);
    cli_json_number(&app, "colour", colour);
    cli_json_number(&app, "seed", (double)app.options.seed);
    cli_json_begin_object(&app, "lists");
    cli_json_begin_array(&app, "widths");
    for (int i = 0; i < widths.rank; i++)
        cli_json_number(&app, NULL, (double)widths.dims[i]);
    cli_json_end(&app);
    cli_json_begin_array(&app, "files");
    for (int i = 0; i < files.count; i++)
        cli_json_string(&app, NULL, files.items[i]);
    cli_json_end(&app);
    cli_json_end(&app);
    return cli_close(&app, cli_open(&app));
}
