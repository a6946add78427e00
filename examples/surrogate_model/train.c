/* surrogate_model HEADER: trains an ensemble on simulated shots, and exports it. The build runs
 * this, on the CPU, and surrogate.cu calls the header from a kernel. */
#include <warpnet.h>

#include "shot.h"

enum { SHOTS = 2048, MEMBERS = 5 };

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    wn_context *ctx = wn_open(&(wn_open_options){.device = "cpu", .seed = 1});
    static float shots[SHOTS][INPUTS], landings[SHOTS][OUTPUTS];
    wn_tensor *x = wn_uniform(ctx, WN_SHAPE(SHOTS, INPUTS), -1, 1);
    wn_get(x, *shots, wn_count(x));
    for (int i = 0; i < SHOTS; i++)
        shoot(shots[i], landings[i]);
    wn_dataset *data = wn_dataset_from(x, wn_tensor_from(ctx, WN_SHAPE(SHOTS, OUTPUTS), *landings));

    /* The members differ in their first weights and their shuffles. They come to agree where there
     * are data, and nothing makes them agree elsewhere. */
    wn_model *members[MEMBERS];
    wn_run runs[MEMBERS];
    for (int m = 0; m < MEMBERS; m++) {
        members[m] = wn_mlp(ctx, WN_SHAPE(INPUTS, 32, 32, OUTPUTS), WN_SILU);
        runs[m] = (wn_run){
            .model = members[m],
            .optimizer = wn_adamw(wn_parameters(members[m]), &(wn_adamw_options){.lr = 0.02f}),
            .data = data,
            .options = {.epochs = 60, .batch = 64, .schedule = WN_COSINE}};
    }
    wn_fit_many(runs, MEMBERS, NULL);
    wn_export_c(wn_ensemble(members, MEMBERS, WN_MSE), argv[1],
                &(wn_export_options){.prefix = "landing"});
    return wn_close(ctx);
}
