/* PyTorch's files. A state dict names its arrays, and says nothing of what `forward` does with
 * them. So reading one takes three steps: modules.c groups the arrays into layers, order.c puts the
 * layers in order with activations between them, and layers.c makes a model's layers of those. */
#ifndef WNI_TORCH_H
#define WNI_TORCH_H

#include "io/tensors.h"
#include "nn/model.h"

/* `options` is not NULL. The first builds a model; the second overwrites all parameters or none. */
wn_model *wni_torch_build(wn_context *ctx, const wni_archive *archive,
                          const wn_load_options *options);
void wni_torch_fill(wn_model *model, const wni_archive *archive, const wn_load_options *options);

/* ---- Between the three steps ---- */

/* The arrays whose names differ only after the last point, such as fc1.weight and fc1.bias. */
typedef struct {
    char *name;
    /* Told by the shapes. An embedding looks like a Linear layer with no bias. */
    enum { WNI_LINEAR_MODULE, WNI_CONV_MODULE, WNI_NORM_MODULE, WNI_BATCH_NORM_MODULE } kind;
    int64_t inputs, outputs;                          /* features, or channels */
    const wni_array *weight, *bias, *mean, *variance; /* any may be NULL */
    long place;   /* 2 for "net.2", as in an nn.Sequential; -1 if the name ends otherwise */
    size_t start; /* of the last part of the name */
    bool spaced;  /* its container skips places, which is where the activations are */
    bool tied;    /* it shares an array with another module */
} wni_module;

typedef struct {
    const wni_module *module; /* NULL for an activation */
    wn_activation activation;
} wni_torch_step;

typedef struct {
    wn_context *ctx;
    const wni_archive *archive;
    wni_module *modules; /* sorted by wni_compare_modules */
    wni_torch_step *steps;
    int module_count, step_count;
    bool assumed; /* the options left the order or the activations open */
} wni_state_dict;

/* These two fill in the modules, and then the steps. `slots`, if not NULL, are the layers that the
 * modules other than batch norms must fill, and end at a NULL. */
bool wni_find_modules(wni_state_dict *dict);
bool wni_order_modules(wni_state_dict *dict, const wn_load_options *options,
                       const wni_layer *const *slots);
void wni_state_dict_free(wni_state_dict *dict);

/* As strcmp, but numbers compare by value. `numbered` tells whether a number decided. */
int wni_compare_modules(const char *a, const char *b, bool *numbered);
/* The second also wants both numbered. */
bool wni_share_container(const wni_module *a, const wni_module *b);
bool wni_are_siblings(const wni_module *a, const wni_module *b);

/* For messages, cut short if need be: the modules with their shapes; and the steps, as an order. */
typedef struct {
    char text[480];
} wni_listing;

wni_listing wni_list_modules(const wni_state_dict *dict);
wni_listing wni_list_steps(const wni_state_dict *dict, bool activations);

#endif
