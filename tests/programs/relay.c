/* relay MODEL INPUTS.npy OUTPUTS.npy COPY [WEIGHTS]: loads a model, perhaps with other weights,
 * predicts, and saves it again. */
#include <warpnet.h>

int main(int argc, char **argv)
{
    if (argc != 5 && argc != 6)
        return 2;
    wn_context *ctx = wn_open(NULL);
    wn_model *model = wn_load(ctx, argv[1]);
    if (argc == 6)
        wn_load_weights(model, argv[5]);
    wn_write_npy(wn_predict(model, wn_read_tensor(ctx, argv[2], NULL)), argv[3]);
    wn_save(model, argv[4]);
    return wn_close(ctx);
}
