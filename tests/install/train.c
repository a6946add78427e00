/* Learns exclusive or, saves the model, and fails unless the model that it loads back is right. */
#include <stdio.h>
#include <warpnet.h>
#ifdef WITH_MPI
#include <warpnet/mpi.h>
#endif

int main(void)
{
#ifdef WITH_MPI
    wn_context *ctx = wn_open_mpi(MPI_COMM_WORLD, NULL);
#else
    wn_context *ctx = wn_open(NULL);
#endif
    wn_dataset *data =
        wn_dataset_from(wn_tensor_from(ctx, WN_SHAPE(4, 2), (float[]){0, 0, 0, 1, 1, 0, 1, 1}),
                        wn_tensor_from_int32(ctx, WN_SHAPE(4), (int32_t[]){0, 1, 1, 0}));
    wn_model *net = wn_mlp(ctx, WN_SHAPE(2, 16, 2), WN_TANH);
    wn_fit(net, wn_adamw(wn_parameters(net), &(wn_adamw_options){.lr = 0.05f}), data,
           &(wn_fit_options){.epochs = 100, .quiet = true});
    wn_save(net, "xor.safetensors");
    double accuracy = wn_evaluate(wn_load(ctx, "xor.safetensors"), data, NULL).accuracy;
    printf("accuracy %g on %s\n", accuracy, wn_device(ctx));
    return wn_close(ctx) || accuracy != 1;
}
