/* The table of layers. A kind of layer is one file in this folder and one row here. */
#ifndef WNI_LAYER_H
#define WNI_LAYER_H

#include <stddef.h>

#include "tensor/tensor.h"

/* X(kind, its wni_layer_type) */
#define WNI_LAYER_TABLE(X)                                                                         \
    X(WNI_DENSE, wni_dense_layer)                                                                  \
    X(WNI_ACTIVATION, wni_activation_layer)                                                        \
    X(WNI_DROPOUT, wni_dropout_layer)                                                              \
    X(WNI_LAYER_NORM, wni_layer_norm_layer)                                                        \
    X(WNI_FLATTEN, wni_flatten_layer)                                                              \
    X(WNI_EMBEDDING, wni_embedding_layer)                                                          \
    X(WNI_RESIDUAL, wni_residual_layer)                                                            \
    X(WNI_ENSEMBLE, wni_ensemble_layer)                                                            \
    X(WNI_CONV2D, wni_conv2d_layer)                                                                \
    X(WNI_MAX_POOL, wni_max_pool_layer)                                                            \
    X(WNI_AVERAGE_POOL, wni_average_pool_layer)

#define X(kind, type) kind,
typedef enum { WNI_LAYER_TABLE(X) WNI_LAYER_KINDS } wni_layer_kind;
#undef X

/* What an ensemble averages. Files hold these numbers. */
enum { WNI_MEAN_OF_OUTPUTS, WNI_MEAN_OF_SOFTMAX, WNI_MEAN_OF_SIGMOID };

typedef struct {
    wni_layer_kind kind;

    /* Settings. A kind lists those that it uses, and leaves the rest zero. */
    int64_t outputs; /* the length of the output's last axis */
    bool has_bias;
    wn_activation activation;
    float rate;
    int64_t size, stride, padding; /* of a window that slides over an image */
    int64_t count;                 /* of an embedding's vectors */
    int64_t mean;                  /* an ensemble's WNI_MEAN_OF_... */

    wn_tensor *weight, *bias; /* either may be NULL */
    wn_model **members;       /* the models inside a layer that contains layers */
    int member_count;

    /* Set when the layer is appended. */
    wn_shape input, output;               /* of a row: [width], [length, width], or an image */
    int first_parameter, parameter_count; /* its part of the model's list, with its members' */
} wni_layer;

/* A setting as data, so that files can write and read any layer. Its value is at `offset` in the
 * wni_layer. */
typedef struct {
    const char *name;
    enum { WNI_INT64_SETTING, WNI_FLOAT_SETTING, WNI_BOOL_SETTING } type;
    size_t offset;
    int64_t least; /* of an integer */
} wni_setting;

/* A parameter's shape, and how its first values are drawn. */
typedef struct {
    enum { WNI_ABSENT, WNI_CONSTANT, WNI_UNIFORM, WNI_NORMAL } start;
    float value; /* the constant, the bound or the standard deviation */
    wn_shape shape;
} wni_parameter_plan;

typedef struct {
    wni_parameter_plan weight, bias;
} wni_layer_plan;

/* A forward pass on its way through a list of layers. */
typedef struct {
    const wni_layer *next, *end; /* those that have yet to run */
    bool training;
} wni_pass;

enum { WNI_MOST_SETTINGS = 6 };

typedef struct {
    const char *name;
    /* Optional: checks the settings against layer->input, records an error if they do not fit, and
     * changes layer->output, which starts as a copy of the input. */
    void (*shape)(wn_context *ctx, wni_layer *layer);
    /* Optional. */
    wni_layer_plan (*parameters)(const wni_layer *layer);
    /* From [rows, ...input] to [rows, ...output]. It may return x itself, and runs in a scope of
     * its own. */
    wn_tensor *(*forward)(const wni_layer *layer, wn_tensor *x, wni_pass *pass);
    wni_setting settings[WNI_MOST_SETTINGS + 1]; /* ends at one with no name */
    /* A lone member's parameters have names like "2.0.weight", where 2 is this layer. Numbered
     * members put their number in between. */
    enum { WNI_NO_MEMBERS, WNI_ONE_MEMBER, WNI_NUMBERED_MEMBERS } members;
} wni_layer_type;

#define X(kind, type) extern const wni_layer_type type;
WNI_LAYER_TABLE(X)
#undef X

const wni_layer_type *wni_type_of(const wni_layer *layer);
/* Its name in files and summaries. An activation goes by its function, such as "relu". */
const char *wni_layer_name(const wni_layer *layer);
/* The reverse: sets the kind, and an activation's function. False if no layer has this name. */
bool wni_layer_named(const char *name, wni_layer *layer);

/* Checks a layer that would follow the model's last, sets its input and output, and says which
 * parameters it needs. If it does not fit, records an error. */
wni_layer_plan wni_plan_layer(const wn_model *model, wni_layer *layer);
/* Checks and appends a layer. A weight or bias that the caller brings has the planned shape, and
 * the others are drawn. The model holds the tensors, and takes the members out of their scope. */
wn_status wni_append(wn_model *model, wni_layer layer);
/* The whole of a public wn_append call. Call it while an error stands too: the model then knows
 * that it lacks the layer. */
wn_status wni_append_as(const char *call, wn_model *model, wni_layer layer);

/* If the next layer is of this kind, takes it out of the pass and returns it: the caller does that
 * layer's work in its own launch. */
static inline const wni_layer *wni_fuse_next(wni_pass *pass, wni_layer_kind kind)
{
    return pass->next < pass->end && pass->next->kind == kind ? pass->next++ : NULL;
}

/* The length of a shape's last axis. */
static inline int64_t wni_width(const wn_shape *shape)
{
    return shape->dims[shape->rank - 1];
}

/* An image is [height, width, channels]. */
static inline bool wni_is_image(const wn_shape *row)
{
    return row->rank == 3;
}

/* The shape of as many rows as x has. */
static inline wn_shape wni_batch_shape(const wn_tensor *x, const wn_shape *row)
{
    wn_shape shape = {row->rank + 1, {x->shape.dims[0]}};
    for (int axis = 0; axis < row->rank; axis++)
        shape.dims[axis + 1] = row->dims[axis];
    return shape;
}

/* For a layer that acts along the last axis: records an error if its input is an image, whose last
 * axis is another one in PyTorch. */
void wni_refuse_image(wn_context *ctx, wni_layer *layer);
/* For a layer whose window slides over an image: sets the output's height and width. */
void wni_slide_window(wn_context *ctx, wni_layer *layer);
/* The standard deviation over an ensemble's members of what it averages. */
wn_tensor *wni_ensemble_spread(const wni_layer *layer, const wn_tensor *x);

#endif
