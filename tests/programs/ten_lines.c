#include <warpnet.h>

int main(void)
{
    wn_context *ctx = wn_open(NULL); /* the GPU if there is one, else the CPU */
    wn_dataset *train = wn_read_mnist(ctx, "data/mnist", WN_TRAIN);
    wn_dataset *test = wn_read_mnist(ctx, "data/mnist", WN_TEST);
    wn_model *net = wn_mlp(ctx, WN_SHAPE(784, 512, 256, 10), WN_RELU);
    wn_optimizer *sgd = wn_sgd(wn_parameters(net), &(wn_sgd_options){.lr = 0.05f, .momentum = 0.9f});
    wn_fit(net, sgd, train, &(wn_fit_options){.epochs = 5, .batch = 128, .validation = test});
    wn_save(net, "mnist.safetensors");
    return wn_close(ctx); /* frees everything; 1 if anything above failed, else 0 */
}
