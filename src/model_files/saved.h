/* A model's file, for saves, loads and checkpoints. It is a safetensors file of the parameters,
 * whose metadata holds one JSON text, the description, under the key "warpnet". */
#ifndef WNI_SAVED_H
#define WNI_SAVED_H

#include "io/tensors.h"
#include "nn/model.h"

/* The latest version. A file gets the lowest one whose readers would read it rightly. */
enum { WNI_FILE_VERSION = 2 };

/* Adds the parameters to a parcel, in order. Ones that are not finite are an error. */
bool wni_pack_parameters(const wn_model *model, wni_parcel *parcel);
/* Writes the parcel with the model's description. `training`, which may be NULL, joins it. */
void wni_write_model(const wn_model *model, const wni_parcel *parcel, json_t *training,
                     const char *path);
/* The description's list of layers: a new reference, or NULL if memory ran out. */
json_t *wni_layers_to_json(const wn_model *model);

typedef struct {
    wni_archive archive;
    json_t *description; /* NULL in another program's file */
    bool *taken;         /* for each array, whether it has been read */
} wni_saved;

/* Close it even if this fails. */
bool wni_saved_open(wn_context *ctx, wni_saved *saved, const char *path);
void wni_saved_close(wni_saved *saved);
/* The float array of this name, which must have this shape. */
wn_tensor *wni_saved_tensor(wn_context *ctx, const wni_saved *saved, const char *name,
                            wn_shape shape);
/* Overwrites all of a model's parameters, or none. The model takes the file's preprocessing. */
void wni_saved_restore(wn_model *model, const wni_saved *saved);

#endif
