/* Codes that make a table's numbers easier for a small network to use. */
#ifndef WNI_CODER_H
#define WNI_CODER_H

#include "data/dataset.h"

enum { WNI_CODERS = 3 }; /* with no steps, a few, and many */

typedef struct {
    int steps;        /* for each number, at most */
    wn_model *layers; /* dense and tanh, from inputs to codes; NULL if they stay as they are */
    wn_tensor *gains; /* [codes]: networks train on the codes times these */
    const wn_dataset *data; /* which is this */
} wni_coder;

/* Fits them to the inputs alone, so that they reveal nothing of any row's target. */
void wni_fit_coders(const wn_dataset *data, wni_coder coders[WNI_CODERS]);
/* One model of the original inputs, from networks that were trained on the coder's data. */
wn_model *wni_join_behind(const wni_coder *coder, wn_model *const *networks, int count,
                          wn_loss_kind loss);

#endif
