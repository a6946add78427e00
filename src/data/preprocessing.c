/* The preprocessing's memory, and its form in a model's file. */
#include <stdlib.h>
#include <string.h>

#include "data/names.h"
#include "data/preprocessing.h"
#include "io/json.h"

enum { LONGEST_SIDE = 1 << 16 };

static const char *const date_orders[] = {NULL, "day-first", "month-first"};

static void release(wni_counted *counted)
{
    wni_preprocessing_release((wni_preprocessing *)counted);
}

wni_preprocessing *wni_preprocessing_new(wn_context *ctx)
{
    wni_preprocessing *p = wni_calloc(ctx, 1, sizeof *p);
    if (p)
        p->counted = (wni_counted){1, release};
    return p;
}

wni_preprocessing *wni_preprocessing_hold(wni_preprocessing *p)
{
    if (p)
        p->counted.holders++;
    return p;
}

static void free_columns(wni_columns *columns)
{
    for (int64_t i = 0; i < columns->count; i++) {
        wni_column *column = &columns->items[i];
        for (int64_t k = 0; k < column->category_count; k++)
            free(column->categories[k]);
        free(column->categories);
        free(column->name);
        free(column->unit);
    }
    free(columns->items);
}

void wni_preprocessing_release(wni_preprocessing *p)
{
    if (!p || --p->counted.holders)
        return;
    free_columns(&p->inputs);
    free_columns(&p->targets);
    wni_markers_free(&p->missing);
    free(p);
}

void wni_preprocessing_share(wn_model *model, wni_preprocessing *p)
{
    if (!wni_preprocessing_hold(p))
        return;
    wni_preprocessing_release(model->preprocessing);
    model->preprocessing = p;
}

wni_column *wni_column_add(wn_context *ctx, wni_columns *columns, const char *name)
{
    if (!wni_reserve(ctx, &columns->items, columns->count, sizeof *columns->items))
        return NULL;
    int64_t before = wni_columns_features(columns);
    wni_column *column = &columns->items[columns->count++];
    *column = (wni_column){.name = wni_copy_text(ctx, name), .scale = 1, .first_feature = before};
    return column->name ? column : NULL;
}

bool wni_unit_set(wn_context *ctx, wni_column *column, const char *unit)
{
    return (column->unit = wni_copy_text(ctx, unit));
}

bool wni_column_takes(const wni_column *column, bool dates)
{
    return !column->unit || dates == (strcmp(column->unit, WNI_DATE_UNIT) == 0);
}

bool wni_category_add(wn_context *ctx, wni_column *column, const char *name)
{
    return wni_reserve(ctx, &column->categories, column->category_count, sizeof(char *)) &&
           (column->categories[column->category_count++] = wni_copy_text(ctx, name));
}

int64_t wni_columns_features(const wni_columns *columns)
{
    const wni_column *last = columns->count ? &columns->items[columns->count - 1] : NULL;
    return last ? last->first_feature + wni_column_features(last) : 0;
}

int64_t wni_preprocessing_inputs(const wni_preprocessing *p)
{
    return wni_columns_features(&p->inputs) +
           (int64_t)p->image.height * p->image.width * p->image.channels;
}

int64_t wni_preprocessing_outputs(const wni_preprocessing *p)
{
    return wni_columns_features(&p->targets);
}

const wni_column *wni_preprocessing_classes(const wni_preprocessing *p)
{
    return p && p->targets.count && p->targets.items->category_count ? p->targets.items : NULL;
}

/* ---- To JSON. Jansson's calls accept NULL, so running out of memory shows at the end. ---- */

static json_t *texts_to_json(char *const *texts, int64_t count)
{
    json_t *array = json_array();
    for (int64_t k = 0; k < count; k++)
        array = wni_json_append(array, json_string(texts[k]));
    return array;
}

static json_t *column_to_json(const wni_column *c)
{
    if (c->category_count)
        return json_pack("{ss sI so}", "name", c->name, "position", (json_int_t)c->position,
                         "categories", texts_to_json(c->categories, c->category_count));
    return json_pack("{ss sI sf sf ss* so* ss* ss*}", "name", c->name, "position",
                     (json_int_t)c->position, "offset", c->offset, "scale", c->scale, "unit",
                     c->unit, "indicator", c->indicator ? json_true() : NULL, "decimal",
                     c->decimal ? (char[]){c->decimal, 0} : NULL, "dates", date_orders[c->dates]);
}

static json_t *columns_to_json(const wni_columns *columns)
{
    json_t *array = json_array();
    for (int64_t i = 0; i < columns->count; i++)
        array = wni_json_append(array, column_to_json(&columns->items[i]));
    return array;
}

int wni_preprocessing_version(const wni_preprocessing *p)
{
    return p && (p->fills || p->missing.custom) ? 2 : 1;
}

json_t *wni_preprocessing_to_json(wn_context *ctx, const wni_preprocessing *p)
{
    json_t *targets = columns_to_json(&p->targets), *json;
    if (p->image.channels)
        json = json_pack("{s{si si si sf} so}", "image", "height", p->image.height, "width",
                         p->image.width, "channels", p->image.channels, "brightness",
                         p->image.brightness, "targets", targets);
    else
        json = json_pack("{so so sI sb so*}", "inputs", columns_to_json(&p->inputs), "targets",
                         targets, "file_columns", (json_int_t)p->file_columns, "named", p->named,
                         "fills", p->fills ? json_true() : NULL);
    if (p->missing.custom &&
        json_object_set_new(json, "missing_values",
                            texts_to_json(p->missing.texts, p->missing.count))) {
        json_decref(json);
        json = NULL;
    }
    if (!json)
        wni_fail(ctx, WN_ERROR_MEMORY, "out of host memory for the preprocessing as JSON");
    return json;
}

/* ---- Comparing ---- */

static bool same_texts(char *const *a, char *const *b, int64_t count)
{
    while (count && strcmp(a[count - 1], b[count - 1]) == 0)
        count--;
    return !count;
}

/* How cells were spelled does not count. Nor does it that only one side mutes a column, so that a
 * model from 0.1.0, which muted none, still takes its own table. */
static bool same_columns(const wni_columns *first, const wni_columns *second)
{
    bool same = first->count == second->count;
    for (int64_t i = 0; same && i < first->count; i++) {
        const wni_column *a = &first->items[i], *b = &second->items[i];
        same = strcmp(a->name, b->name) == 0 && a->position == b->position &&
               a->indicator == b->indicator && a->category_count == b->category_count &&
               same_texts(a->categories, b->categories, a->category_count) &&
               (a->unit && b->unit ? strcmp(a->unit, b->unit) == 0 : a->unit == b->unit) &&
               (a->scale == WNI_MUTED_SCALE || b->scale == WNI_MUTED_SCALE ||
                (a->offset == b->offset && a->scale == b->scale));
    }
    return same;
}

bool wni_preprocessing_same(const wni_preprocessing *a, const wni_preprocessing *b)
{
    if (a == b || !a || !b)
        return a == b;
    return same_columns(&a->inputs, &b->inputs) && same_columns(&a->targets, &b->targets) &&
           a->file_columns == b->file_columns && a->named == b->named &&
           a->image.height == b->image.height && a->image.width == b->image.width &&
           a->image.channels == b->image.channels && a->image.brightness == b->image.brightness;
}

bool wni_preprocessing_expect(wn_context *ctx, const wni_preprocessing *p,
                              const wni_preprocessing *other)
{
    if (!p || !other)
        return true;
    const wni_column *a = wni_preprocessing_classes(p), *b = wni_preprocessing_classes(other);
    bool agree = (p->image.channels && other->image.channels) || wni_preprocessing_same(p, other);
    for (int64_t k = 0; a && b && k < a->category_count && k < b->category_count; k++)
        agree &= strcmp(a->categories[k], b->categories[k]) == 0;
    if (!agree)
        wni_fail(ctx, WN_ERROR_ARGUMENT,
                 "the data set has other columns, scaling or classes than the training data; read "
                 "it with the like option");
    return agree;
}

const wni_column *wni_preprocessing_lost(const wni_preprocessing *p, const wni_preprocessing *other)
{
    for (int64_t i = 0; p && other && i < wni_min(p->inputs.count, other->inputs.count); i++) {
        const wni_column *column = &p->inputs.items[i];
        bool varied = column->scale != 1 && column->scale != WNI_MUTED_SCALE;
        if (varied && other->inputs.items[i].scale == WNI_MUTED_SCALE)
            return column;
    }
    return NULL;
}

/* ---- From JSON ---- */

static bool numbers_from_json(wn_context *ctx, json_t *json, wni_column *column)
{
    const char *unit = NULL, *decimal = "", *dates = "";
    int indicator = 0;
    if (json_unpack(json, "{sF sF s?s s?b s?s s?s}", "offset", &column->offset, "scale",
                    &column->scale, "unit", &unit, "indicator", &indicator, "decimal", &decimal,
                    "dates", &dates))
        return false;
    column->indicator = indicator;
    column->decimal = *decimal;
    for (wn_date_order order = WN_DAY_FIRST; order <= WN_MONTH_FIRST; order++)
        column->dates = strcmp(dates, date_orders[order]) == 0 ? order : column->dates;
    return column->scale > 0 && strchr(".,", *decimal) &&
           (!unit || wni_unit_set(ctx, column, unit));
}

static bool column_from_json(wn_context *ctx, json_t *json, wni_columns *columns)
{
    const char *name;
    json_int_t position;
    if (json_unpack(json, "{ss sI}", "name", &name, "position", &position) || position < 0)
        return false;
    wni_column *column = wni_column_add(ctx, columns, name);
    if (!column)
        return false;
    column->position = position;
    json_t *categories = json_object_get(json, "categories");
    if (!categories)
        return numbers_from_json(ctx, json, column);
    for (size_t k = 0; k < json_array_size(categories); k++) {
        const char *category = json_string_value(json_array_get(categories, k));
        if (!category || !wni_category_add(ctx, column, category))
            return false;
    }
    return column->category_count > 0;
}

static bool columns_from_json(wn_context *ctx, json_t *array, wni_columns *columns)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (!column_from_json(ctx, json_array_get(array, i), columns))
            return false;
    return json_is_array(array);
}

static bool image_from_json(json_t *json, wni_preprocessing *p)
{
    json_int_t height, width, channels;
    if (json_unpack(json, "{sI sI sI sF}", "height", &height, "width", &width, "channels",
                    &channels, "brightness", &p->image.brightness))
        return false;
    p->image.height = (int)height;
    p->image.width = (int)width;
    p->image.channels = (int)channels;
    return height > 0 && height <= LONGEST_SIDE && width > 0 && width <= LONGEST_SIDE &&
           (channels == 1 || channels == 3);
}

static bool table_from_json(wn_context *ctx, json_t *json, wni_preprocessing *p)
{
    p->file_columns = json_integer_value(json_object_get(json, "file_columns"));
    p->named = json_is_true(json_object_get(json, "named"));
    bool valid = columns_from_json(ctx, json_object_get(json, "inputs"), &p->inputs);
    for (int64_t i = 0; i < p->inputs.count; i++)
        valid &= p->inputs.items[i].position < p->file_columns;
    p->fills = json_is_true(json_object_get(json, "fills"));
    json_t *markers = json_object_get(json, "missing_values");
    p->missing.custom = json_is_array(markers);
    for (size_t i = 0; valid && i < json_array_size(markers); i++) {
        const char *text = json_string_value(json_array_get(markers, i));
        valid = text && wni_markers_add(ctx, &p->missing, text);
    }
    return valid && p->inputs.count > 0;
}

wni_preprocessing *wni_preprocessing_from_json(wn_context *ctx, json_t *json, const char *path)
{
    wni_preprocessing *p = wni_preprocessing_new(ctx);
    if (!p)
        return NULL;
    json_t *image = json_object_get(json, "image");
    bool inputs = image ? image_from_json(image, p) : table_from_json(ctx, json, p);
    bool targets = columns_from_json(ctx, json_object_get(json, "targets"), &p->targets);
    for (int64_t i = 0; i < p->targets.count; i++) /* class names stand alone */
        targets &= (p->targets.count == 1 || !p->targets.items[i].category_count) &&
                   !p->targets.items[i].indicator;
    if (inputs && targets)
        return p;
    wni_fail(ctx, WN_ERROR_FORMAT, "%s: the description of the model's %s is damaged", path,
             inputs ? "targets" : "inputs");
    wni_preprocessing_release(p);
    return NULL;
}
