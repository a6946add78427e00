/* A model's scores, as a line of output and as members of the JSON line. */
#ifndef EXAMPLES_SCORES_H
#define EXAMPLES_SCORES_H

#include "cli.h"

/* `title` starts the line, and `prefix` the keys, as in "test_auc". Of several parts, such as
 * folds, it gives the mean and the standard deviation; of none, only nulls. */
void report_scores(cli *app, const char *title, const char *prefix, bool classes,
                   const wn_scores *parts, int count);

#endif
