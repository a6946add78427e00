/* Two threads with a context each, and no lock, get the same bits as they do one after the other.
 * An error in one context leaves the other alone. */
#include <pthread.h>

#include "check.h"

typedef struct {
    const char *device;
    uint64_t seed;
    wn_engine engine;
    bool stumbles;
    double loss;
    int failed;
} job;

static void *train(void *user)
{
    job *work = user;
    wn_context *ctx = open_or_skip(work->device, work->seed);
    for (int round = 0; round < 5; round++) {
        wn_tensor *x = wn_normal(ctx, WN_SHAPE(1000, 8), 0, 1);
        wn_dataset *data = wn_dataset_from(x, wn_argmax(x, 1));
        wn_model *net = wn_mlp(ctx, WN_SHAPE(8, 32, 8), WN_RELU);
        wn_fit(net, wn_adamw(wn_parameters(net), &(wn_adamw_options){.lr = 0.01f}), data,
               &(wn_fit_options){.epochs = 10, .engine = work->engine, .quiet = true});
        work->loss += wn_evaluate(net, data, NULL).loss / 5;
        if (work->stumbles && round == 0 && !wn_matmul(x, x))
            wn_clear_error(ctx);
    }
    work->failed = wn_close(ctx);
    return NULL;
}

int main(int argc, char **argv)
{
    const char *device = argc > 1 ? argv[1] : NULL;
    for (int recorded = 0; recorded < 3; recorded++) {
        job alone[2], together[2];
        pthread_t threads[2];
        for (int i = 0; i < 2; i++) {
            wn_engine engine = i < recorded ? WN_RECORDED : WN_FASTEST;
            together[i] = alone[i] = (job){.device = device, .seed = i, .engine = engine};
            train(&alone[i]);
        }
        together[0].stumbles = true;
        for (int i = 0; i < 2; i++)
            if (pthread_create(&threads[i], NULL, train, &together[i]))
                return 1;
        for (int i = 0; i < 2; i++)
            pthread_join(threads[i], NULL);
        for (int i = 0; i < 2; i++) {
            expect("failures", alone[i].failed + together[i].failed, 0, 0);
            expect("loss alone", alone[i].loss, 0, 0.2);
            expect("loss together", together[i].loss, alone[i].loss, alone[i].loss);
        }
    }
    return 0;
}
