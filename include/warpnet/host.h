/* Predictions on the host's own arrays. With wn_open, wn_load and wn_close, this is all that a
 * program in another language needs; docs/languages.md shows Python and Fortran. */
#ifndef WARPNET_HOST_H
#define WARPNET_HOST_H

#include "base.h"

WN_BEGIN_API

/* How many numbers one row has, going in and coming out. 0 if an error stands. */
int64_t wn_input_count(const wn_model *model);
int64_t wn_output_count(const wn_model *model);

/* wn_predict, from any whole number of rows in `inputs` into as many in `outputs`. The counts are
 * those of the arrays' floats. It waits for the result. Like wn_predict it runs the network alone,
 * with no preprocessing: wn_predict_row takes a table's raw values. An embedding's indices are
 * given as floats. */
wn_status wn_predict_host(const wn_model *model, const float *inputs, int64_t input_count,
                          float *outputs, int64_t output_count);

WN_END_API

#endif
