/* Grouping the arrays of a state dict into modules, and telling what each one is. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "model_files/torch/torch.h"
#include "ops/elementwise/activation.h"

enum { WEIGHT, BIAS, MEAN, VARIANCE, COUNTER, ROLES };

int wni_compare_modules(const char *a, const char *b, bool *numbered)
{
    *numbered = false;
    while (*a && *b) {
        if (isdigit((unsigned char)*a) && isdigit((unsigned char)*b)) {
            char *after_a, *after_b;
            long first = strtol(a, &after_a, 10), second = strtol(b, &after_b, 10);
            if ((*numbered = first != second))
                return first < second ? -1 : 1;
            a = after_a;
            b = after_b;
        } else if (*a == *b) {
            a++;
            b++;
        } else {
            break;
        }
    }
    return (unsigned char)*a - (unsigned char)*b;
}

static int by_name(const void *a, const void *b)
{
    const char *first = ((const wni_module *)a)->name, *second = ((const wni_module *)b)->name;
    bool numbered;
    int order = wni_compare_modules(first, second, &numbered);
    return order ? order : strcmp(first, second);
}

bool wni_share_container(const wni_module *a, const wni_module *b)
{
    return a->start == b->start && memcmp(a->name, b->name, a->start) == 0;
}

bool wni_are_siblings(const wni_module *a, const wni_module *b)
{
    return a->place >= 0 && b->place >= 0 && wni_share_container(a, b);
}

static const char *last_part(const char *name)
{
    const char *point = strrchr(name, '.');
    return point ? point + 1 : name;
}

/* `index` maps the modules' names to their numbers. */
static wni_module *module_of(wni_state_dict *dict, json_t *index, const char *array_name)
{
    wn_context *ctx = dict->ctx;
    size_t length = (size_t)wni_max(0, last_part(array_name) - array_name - 1);
    char *name = wni_calloc(ctx, length + 1, 1);
    json_t *known = name ? json_object_get(index, memcpy(name, array_name, length)) : NULL;
    if (name && !known && dict->module_count == WNI_MOST_LAYERS)
        wni_fail(ctx, WN_ERROR_FORMAT, "%s has more than %d layers", dict->archive->path,
                 WNI_MOST_LAYERS);
    else if (name && !known && json_object_set_new(index, name, json_integer(dict->module_count)))
        wni_fail(ctx, WN_ERROR_MEMORY, "out of host memory to read %s", dict->archive->path);
    if (!name || known || ctx->status ||
        !wni_reserve(ctx, &dict->modules, dict->module_count, sizeof(wni_module))) {
        free(name);
        return known ? &dict->modules[json_integer_value(known)] : NULL;
    }
    const char *last = last_part(name);
    bool numbered = *last && !last[strspn(last, "0123456789")];
    dict->modules[dict->module_count] = (wni_module){
        .name = name, .place = numbered ? strtol(last, NULL, 10) : -1, .start = last - name};
    return &dict->modules[dict->module_count++];
}

/* An array that no layer takes would have been part of the computation, so it is an error. */
static void add_array(wni_state_dict *dict, json_t *index, const char *name, const wni_array *array)
{
    static const char *const roles[ROLES] = {"weight", "bias", "running_mean", "running_var",
                                             "num_batches_tracked"};
    int role = 0;
    while (role < ROLES && strcmp(last_part(name), roles[role]) != 0)
        role++;
    if (role == ROLES)
        wni_fail(dict->ctx, WN_ERROR_FORMAT,
                 "%s holds %s, for which a model has no place: a layer's arrays have names like "
                 "fc1.weight and fc1.bias; wn_read_tensor reads any array",
                 dict->archive->path, name);
    else if (role != COUNTER && array->element->kind != 'f')
        wni_fail(dict->ctx, WN_ERROR_FORMAT, "%s: %s is of type %s, and weights are floats",
                 dict->archive->path, name, array->element->name);
    wni_module *m = dict->ctx->status ? NULL : module_of(dict, index, name);
    if (m && role != COUNTER) {
        const wni_array **fields[] = {&m->weight, &m->bias, &m->mean, &m->variance};
        *fields[role] = array;
        m->tied |= name != array->name;
    }
}

static bool is_absent_or_of(const wni_array *array, int64_t length)
{
    return !array || (array->shape.rank == 1 && array->shape.dims[0] == length);
}

static bool identify(wni_module *m)
{
    const wni_array *sized = m->mean ? m->mean : m->weight;
    if (!sized || !sized->shape.rank || wni_array_bytes(sized) == 0)
        return false;
    int rank = sized->shape.rank;
    m->outputs = sized->shape.dims[0];
    m->inputs = sized->shape.dims[rank > 1];
    m->kind = m->mean     ? WNI_BATCH_NORM_MODULE
              : rank == 1 ? WNI_NORM_MODULE
              : rank == 2 ? WNI_LINEAR_MODULE
                          : WNI_CONV_MODULE;
    if (!is_absent_or_of(m->bias, m->outputs) || !m->mean != !m->variance)
        return false;
    if (m->mean)
        return rank == 1 && is_absent_or_of(m->variance, m->outputs) &&
               is_absent_or_of(m->weight, m->outputs);
    return rank == 1 ? m->bias != NULL : rank == 2 || rank == 4;
}

/* An nn.Sequential numbers its activations too. An nn.ModuleList, whose activations are calls in
 * `forward`, counts 0, 1, 2 with no gap. */
static void mark_spaced(wni_module *modules, int count)
{
    for (int first = 0, end; first < count; first = end) {
        for (end = first + 1; end < count && wni_are_siblings(&modules[first], &modules[end]);)
            end++;
        for (int i = first; i < end; i++)
            modules[i].spaced = modules[end - 1].place > end - 1 - first;
    }
}

bool wni_find_modules(wni_state_dict *dict)
{
    wn_context *ctx = dict->ctx;
    const wni_archive *archive = dict->archive;
    json_t *index = json_object(), *value;
    for (size_t i = 0; i < archive->count && !ctx->status; i++)
        add_array(dict, index, archive->arrays[i].name, &archive->arrays[i]);
    /* safetensors' save_model keeps one name of a shared array, and lists the others here. */
    const char *alias;
    json_object_foreach(archive->metadata, alias, value)
    {
        const wni_array *kept = wni_archive_find(archive, json_string_value(value));
        if (!ctx->status && kept && !json_object_get(archive->header, alias))
            add_array(dict, index, alias, kept);
    }
    json_decref(index);
    if (!dict->module_count)
        return !wni_fail(ctx, WN_ERROR_FORMAT, "%s holds no model, nor any array", archive->path);
    qsort(dict->modules, (size_t)dict->module_count, sizeof(wni_module), by_name);
    mark_spaced(dict->modules, dict->module_count);
    for (wni_module *m = dict->modules; m < dict->modules + dict->module_count; m++)
        if (!identify(m))
            wni_fail(ctx, WN_ERROR_FORMAT,
                     "%s: the arrays of \"%s\", whose weight is %s, are not those of a Linear, "
                     "Conv2d, Embedding, LayerNorm or BatchNorm layer",
                     archive->path, m->name,
                     m->weight ? wni_show(&m->weight->shape).text : "missing");
    return !ctx->status;
}

void wni_state_dict_free(wni_state_dict *dict)
{
    for (int i = 0; i < dict->module_count; i++)
        free(dict->modules[i].name);
    free(dict->modules);
    free(dict->steps);
}

/* ---- For messages ---- */

static void list(wni_listing *listing, const char *between, const char *text)
{
    size_t used = strlen(listing->text);
    snprintf(listing->text + used, sizeof listing->text - used, "%s%s", used ? between : "", text);
    memcpy(listing->text + sizeof listing->text - 4, "...", 4);
}

static const char *name_of(const wni_module *m)
{
    return *m->name ? m->name : "its one layer";
}

wni_listing wni_list_modules(const wni_state_dict *dict)
{
    static const char *const kinds[] = {"Linear", "Conv2d", "LayerNorm", "BatchNorm"};
    wni_listing listing = {""};
    for (const wni_module *m = dict->modules; m < dict->modules + dict->module_count; m++) {
        char shape[80];
        snprintf(shape, sizeof shape, "(%s, %lld to %lld)", kinds[m->kind], (long long)m->inputs,
                 (long long)m->outputs);
        list(&listing, ", ", name_of(m));
        list(&listing, " ", shape);
    }
    return listing;
}

wni_listing wni_list_steps(const wni_state_dict *dict, bool activations)
{
    wni_listing listing = {""};
    for (const wni_torch_step *s = dict->steps; s < dict->steps + dict->step_count; s++)
        if (s->module || activations)
            list(&listing, ",",
                 s->module ? name_of(s->module) : wni_activation_name(s->activation));
    return listing;
}
