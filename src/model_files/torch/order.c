/* Putting a state dict's modules in order, with activations between them. The order is the user's,
 * or else the only one that agrees with the numbers in the names and with the shapes. */
#include <stdlib.h>
#include <string.h>

#include "data/names.h"
#include "model_files/torch/torch.h"

static bool precedes(const wni_module *a, const wni_module *b)
{
    bool numbered;
    return wni_compare_modules(a->name, b->name, &numbered) < 0 && numbered;
}

static bool is_norm(const wni_module *m)
{
    return m->kind == WNI_NORM_MODULE || m->kind == WNI_BATCH_NORM_MODULE;
}

static void add_step(wni_state_dict *dict, const wni_module *module, wn_activation activation)
{
    if (dict->step_count == 2 * WNI_MOST_LAYERS)
        wni_fail(dict->ctx, WN_ERROR_ARGUMENT, "a model has at most %d layers", WNI_MOST_LAYERS);
    else if (wni_reserve(dict->ctx, &dict->steps, dict->step_count, sizeof *dict->steps))
        dict->steps[dict->step_count++] = (wni_torch_step){module, activation};
}

/* ---- The search for the only order ---- */

enum { MOST_SEARCHED = 64, MOST_TRIES = 100000 };

typedef struct {
    const wni_module *modules;
    int count, found, tries;
    uint64_t before[MOST_SEARCHED]; /* for each module, those that its name says come earlier */
    const wni_module *path[MOST_SEARCHED], *order[MOST_SEARCHED];
} search;

static bool may_follow(const wni_module *last, const wni_module *m, const wni_layer *const *slot)
{
    if (slot && m->kind != WNI_BATCH_NORM_MODULE)
        return *slot && wni_same_shape(&(*slot)->weight->shape, &m->weight->shape);
    if (slot && !last)
        return *slot && wni_width(&(*slot)->input) == m->inputs;
    return !last || (last->outputs == m->inputs && !(is_norm(last) && is_norm(m)));
}

/* Depth first, until a second order is found. */
/* NOLINTNEXTLINE(misc-no-recursion): MOST_SEARCHED bounds it */
static void extend(search *s, int depth, uint64_t used, const wni_layer *const *slot)
{
    if (depth == s->count && !s->found++)
        memcpy(s->order, s->path, sizeof s->order);
    if (++s->tries > MOST_TRIES)
        s->found = 2;
    for (int i = 0; i < s->count && s->found < 2; i++) {
        const wni_module *m = &s->modules[i];
        if (used >> i & 1 || s->before[i] & ~used ||
            !may_follow(depth ? s->path[depth - 1] : NULL, m, slot))
            continue;
        s->path[depth] = m;
        extend(s, depth + 1, used | UINT64_C(1) << i,
               slot && m->kind != WNI_BATCH_NORM_MODULE ? slot + 1 : slot);
    }
}

/* Adds these modules, which are neighbours in the sorted list, in their only order. */
static void add_in_order(wni_state_dict *dict, const wni_module *modules, int count,
                         const wni_layer *const *slots)
{
    bool numbered = true;
    for (int i = 1; i < count; i++)
        numbered &= precedes(&modules[i - 1], &modules[i]);
    search s = {.modules = modules, .count = count, .found = count > MOST_SEARCHED ? 2 : 0};
    if (!numbered && !s.found) {
        for (int i = 0; i < count; i++)
            for (int k = 0; k < i; k++)
                s.before[i] |= (uint64_t)precedes(&modules[k], &modules[i]) << k;
        extend(&s, 0, 0, slots);
    }
    if (!numbered && s.found != 1)
        wni_fail(dict->ctx, WN_ERROR_FORMAT,
                 "%s: the names and shapes allow %s; give the order option, with commas between "
                 "the names. The layers are %s",
                 dict->archive->path,
                 s.found ? "more than one order of the layers"
                 : slots ? "no order of the layers that fits the model"
                         : "no order in which each layer feeds the next",
                 wni_list_modules(dict).text);
    for (int i = 0; i < count && !dict->ctx->status; i++)
        add_step(dict, numbered ? &modules[i] : s.order[i], WN_IDENTITY);
}

/* ---- Activations ---- */

/* Puts one activation between each two layers with weights, from step `first` on. It goes into the
 * first place that an nn.Sequential skips; where places say nothing, after any norm. */
static void add_activations(wni_state_dict *dict, int first, wn_activation activation)
{
    int count = dict->step_count - first;
    wni_torch_step *run = count > 1 ? wni_calloc(dict->ctx, (size_t)count, sizeof *run) : NULL;
    if (!run)
        return;
    memcpy(run, dict->steps + first, (size_t)count * sizeof *run);
    dict->step_count = first + 1;
    bool owed = !is_norm(run->module), open = false;
    for (int i = 1; i < count; i++) {
        const wni_module *last = run[i - 1].module, *m = run[i].module;
        bool placed = m->spaced && wni_are_siblings(last, m) && m->place > last->place;
        open |= !placed;
        if (owed && ((placed && m->place - last->place > 1) || (open && !is_norm(m)))) {
            add_step(dict, NULL, activation);
            owed = false;
        }
        add_step(dict, m, WN_IDENTITY);
        if (!is_norm(m)) {
            owed = true;
            open = false;
        }
    }
    free(run);
}

static bool activation_named(const char *name, wn_activation *activation)
{
    wni_layer layer;
    bool found = wni_layer_named(name, &layer) && layer.kind == WNI_ACTIVATION;
    *activation = layer.activation;
    return found;
}

/* ---- The user's order ---- */

/* The module of this name, or those inside it: returns their number, and sets the first. */
static int modules_named(const wni_state_dict *dict, const char *name, const wni_module **first)
{
    size_t length = strlen(name);
    int count = 0;
    for (const wni_module *m = dict->modules; m < dict->modules + dict->module_count; m++)
        if (strncmp(m->name, name, length) == 0 && (!m->name[length] || m->name[length] == '.'))
            *first = count++ ? *first : m;
    return count;
}

static void expect_all_used(wni_state_dict *dict)
{
    bool *used = wni_calloc(dict->ctx, (size_t)dict->module_count, sizeof *used);
    for (int i = 0; used && i < dict->step_count; i++)
        if (dict->steps[i].module)
            used[dict->steps[i].module - dict->modules] = true;
    for (int i = 0; used && i < dict->module_count && !dict->ctx->status; i++)
        if (!used[i])
            wni_fail(dict->ctx, WN_ERROR_ARGUMENT, "the order leaves out %s; %s has %s",
                     dict->modules[i].name, dict->archive->path, wni_list_modules(dict).text);
    free(used);
}

/* Adds the steps that an order lists. Returns whether it names an activation. If `spelled`, it is
 * known to, and so only the insides of containers get their activations by the rule. */
static bool add_listed(wni_state_dict *dict, const char *order, bool spelled, wn_activation usual)
{
    char *copy = wni_copy_text(dict->ctx, order), *rest = NULL;
    bool names_activation = false;
    dict->step_count = 0;
    for (char *name = copy ? strtok_r(copy, ", ", &rest) : NULL; name && !dict->ctx->status;
         name = strtok_r(NULL, ", ", &rest)) {
        const wni_module *modules = NULL;
        wn_activation activation;
        int first = dict->step_count, count = modules_named(dict, name, &modules);
        if (count) {
            add_in_order(dict, modules, count, NULL);
            dict->assumed |= count > 1;
            if (spelled)
                add_activations(dict, first, usual);
        } else if (activation_named(name, &activation)) {
            /* A bare nn.Linear has no name by which the order could place it. */
            if (!first && dict->module_count == 1 && !*dict->modules->name)
                add_step(dict, dict->modules, WN_IDENTITY);
            add_step(dict, NULL, activation);
            names_activation = true;
        } else {
            wni_fail(dict->ctx, WN_ERROR_ARGUMENT,
                     "the order names %.80s, which is neither an activation nor a layer; %s has %s",
                     name, dict->archive->path, wni_list_modules(dict).text);
        }
    }
    free(copy);
    expect_all_used(dict);
    return names_activation;
}

bool wni_order_modules(wni_state_dict *dict, const wn_load_options *options,
                       const wni_layer *const *slots)
{
    wn_activation usual = WN_RELU;
    if (options->activation && !activation_named(options->activation, &usual))
        return !wni_fail(dict->ctx, WN_ERROR_ARGUMENT,
                         "\"%.80s\" is no activation; they have names like relu and leaky_relu",
                         options->activation);
    if (options->order && add_listed(dict, options->order, false, usual)) {
        add_listed(dict, options->order, true, usual);
        return !dict->ctx->status;
    }
    if (!options->order)
        add_in_order(dict, dict->modules, dict->module_count, slots);
    add_activations(dict, 0, usual);
    dict->assumed |= !options->order || !(options->activation || slots);
    return !dict->ctx->status;
}
