/* A caller in C++11: named options, lambdas as callbacks, and destructors that end scopes. */
#include <memory>
#include <vector>

#include "check.h"

using Context = std::unique_ptr<wn_context, int (*)(wn_context *)>;
using Scope = std::unique_ptr<wn_context, void (*)(wn_context *)>;

static wn_model *train(wn_context *ctx, const std::vector<float> &inputs, std::vector<double> &losses)
{
    wn_scope_begin(ctx);
    Scope scope(ctx, wn_scope_end);
    wn_tensor *x = wn_tensor_from(ctx, WN_SHAPE(inputs.size(), 1), inputs.data());
    wn_dataset *data = wn_dataset_from(x, wn_concat(WN_TENSORS(wn_sin(x), wn_cos(x)), 1));
    wn_model *net = wn_mlp(ctx, WN_SHAPE(1, 32, 2), WN_TANH);

    wn_adamw_options adamw = {};
    adamw.lr = 0.02f;
    wn_fit_options fit = {};
    fit.epochs = 500;
    fit.quiet = true;
    fit.user = &losses;
    fit.on_epoch = [](const wn_epoch *epoch, void *user) {
        static_cast<std::vector<double> *>(user)->push_back(epoch->training.loss);
        return epoch->training.loss > 1e-3;
    };
    wn_fit(net, wn_adamw(wn_parameters(net), &adamw), data, &fit);
    return wn_keep(net);
}

int main(int argc, char **argv)
{
    Context ctx(open_or_skip(argc > 1 ? argv[1] : nullptr, 1), wn_close);
    std::vector<float> inputs;
    for (int i = -128; i < 128; i++)
        inputs.push_back(static_cast<float>(i) / 64);
    std::vector<double> losses;
    const wn_model *net = train(ctx.get(), inputs, losses);
    expect("epochs until the callback stopped it", static_cast<double>(losses.size()), 2, 499);

    const wn_tensor *point = wn_predict(net, wn_ones(ctx.get(), WN_SHAPE(1, 1)));
    std::vector<float> values(4);
    wn_get(wn_concat(WN_TENSORS(point, wn_neg(point)), 0), values.data(), 4);
    expect("sin 1", values[0], 0.74, 0.94);
    expect("-cos 1", values[3], -0.64, -0.44);
    return wn_close(ctx.release());
}
