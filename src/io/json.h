/* Building JSON with Jansson. Each call gives NULL if memory runs out, and accepts NULL for JSON,
 * so one check at the end will do. */
#ifndef WNI_JSON_H
#define WNI_JSON_H

#include <jansson.h>

#include "warpnet/tensor.h"

/* Takes both over, and gives the array back. */
json_t *wni_json_append(json_t *array, json_t *item);
json_t *wni_json_shape(const wn_shape *shape);
/* Compact text, for free(). */
char *wni_json_text(const json_t *json);

#endif
