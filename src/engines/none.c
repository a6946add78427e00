/* warpnet_core has no fused engine, and links this file in place of the rest of the folder. */
#include "nn/model.h"

wn_tensor *wni_predict_fused(const wn_model *model, const wn_tensor *rows)
{
    (void)model, (void)rows;
    return NULL;
}
