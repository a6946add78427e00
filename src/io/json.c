/* Building JSON with Jansson. */
#include <stdlib.h>

#include "io/json.h"

json_t *wni_json_append(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

json_t *wni_json_shape(const wn_shape *shape)
{
    json_t *dims = json_array();
    for (int axis = 0; axis < shape->rank; axis++)
        dims = wni_json_append(dims, json_integer(shape->dims[axis]));
    return dims;
}

/* json_dumps can drop part of a key, and succeed, when its buffer fails to grow. */
char *wni_json_text(const json_t *json)
{
    size_t size = json_dumpb(json, NULL, 0, JSON_COMPACT);
    char *text = size ? calloc(size + 1, 1) : NULL;
    if (text && json_dumpb(json, text, size, JSON_COMPACT) == size)
        return text;
    free(text);
    return NULL;
}
