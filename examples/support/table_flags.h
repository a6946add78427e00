/* What the examples that read users' files share: flags for a table's format, and messages that
 * name a flag where the library names an option. */
#ifndef EXAMPLES_TABLE_FLAGS_H
#define EXAMPLES_TABLE_FLAGS_H

#include "cli.h"

typedef struct {
    int separator, decimal, dates, header, skip_lines, missing;
    const char *encoding, *missing_values;
} format_flags;

/* Entries for a table of flags. */
#define FORMAT_FLAGS(f)                                                                            \
    flag_choice("--separator", "auto|comma|semicolon|tab|space|bar|colon", &(f)->separator,        \
                "what stands between cells"),                                                      \
        flag_choice("--decimal", "auto|point|comma", &(f)->decimal, "the decimal mark"),           \
        flag_choice("--dates", "auto|day-first|month-first", &(f)->dates,                          \
                    "how to read 01/02/2024"),                                                     \
        flag_choice("--header", "auto|yes|no", &(f)->header, "whether a row names the columns"),   \
        flag_int("--skip-lines", &(f)->skip_lines, 0, "lines to pass over at the top"),            \
        flag_string("--encoding", "NAME", &(f)->encoding,                                          \
                    "such as SHIFT_JIS or CP1251; see iconv -l"),                                  \
        flag_choice("--missing", "auto|drop|fill", &(f)->missing,                                  \
                    "rows that lack a value; auto drops up to half"),                              \
        flag_string("--missing-values", "A,B", &(f)->missing_values,                               \
                    "what marks one besides an empty cell; else NA, ? and so on")

wn_table_format format_of(format_flags flags);
/* cli_open, with "the skip_lines option" printed as "--skip-lines" in errors and notes. */
wn_context *cli_open_for_files(cli *app);

#endif
