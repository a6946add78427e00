#ifndef EXAMPLES_OUTPUTS_H
#define EXAMPLES_OUTPUTS_H

#include "cli.h"

/* Makes the checks that flag_output promises, and reports through cli_fail. */
void check_outputs(cli *app, const flag *flags, int count, cli_list arguments);

#endif
