/* Which columns of a table are the inputs and the targets. */
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "data/tables/pipeline.h"

enum { IGNORED = 1, TEXT = 2, TARGET = 4 };

/* A key that several columns share stands for none of them. */
static void index_names(wni_reading *r)
{
    r->names = json_object();
    r->keys = json_object();
    for (int64_t k = 0; k < r->table.column_count && !r->ctx->status; k++) {
        const char *name = r->table.columns[k].name;
        wni_clean_text key;
        bool taken = json_object_get(r->keys, wni_name_key(name, &key));
        if (json_object_set_new_nocheck(r->names, name, json_integer(k)) ||
            json_object_set_new_nocheck(r->keys, key.text, json_integer(taken ? -1 : k)))
            wni_fail(r->ctx, WN_ERROR_MEMORY, "out of host memory for the names of the columns");
    }
}

/* The column of this name; failing that, if `loosely`, the only one with its key; else -1. */
static int64_t find_name(wni_reading *r, const char *name, bool loosely)
{
    if (!r->names)
        index_names(r);
    wni_clean_text key;
    json_t *place = json_object_get(r->names, name);
    if (!place && loosely)
        place = json_object_get(r->keys, wni_name_key(name, &key));
    return place ? json_integer_value(place) : -1;
}

static void fail_to_find(wni_reading *r, const char *name, const char *purpose)
{
    const wni_table *table = &r->table;
    char names[400] = "";
    int64_t k = 0;
    for (size_t used = 0; k < table->column_count && used < 300; k++)
        used += (size_t)snprintf(names + used, sizeof names - used, "%s%.60s", k ? ", " : "",
                                 table->columns[k].name);
    wni_fail(r->ctx, WN_ERROR_ARGUMENT,
             "%s has no column \"%.100s\" %s; its columns 0 to %" PRId64 " are %s%s", table->path,
             name, purpose, table->column_count - 1, names, k < table->column_count ? ", ..." : "");
}

/* A name may hold commas, so the longest one is tried first. */
int64_t wni_take_column(wni_reading *r, const char **list, const char *purpose)
{
    const char *start = *list;
    size_t shortest = strcspn(start, ",");
    wni_clean_text clean;
    int64_t found = -1;
    for (size_t size = strnlen(start, WNI_CELL_BYTES); found < 0 && size > shortest; size--)
        if (!start[size] || start[size] == ',') {
            found = find_name(r, wni_clean_bytes(start, size, &clean), false);
            *list = start + size + (start[size] == ',');
        }
    if (found >= 0)
        return found;
    *list = start + shortest + (start[shortest] == ',');
    const char *name = wni_clean_bytes(start, shortest, &clean);
    bool numeral = *name && !name[strspn(name, "0123456789")];
    found = find_name(r, name, !numeral);
    if (found < 0 && numeral && strtoll(name, NULL, 10) < r->table.column_count)
        found = strtoll(name, NULL, 10);
    if (found < 0)
        fail_to_find(r, name, purpose);
    return found;
}

static void mark(wni_reading *r, uint8_t *roles, const char *list, int role, const char *purpose)
{
    for (int64_t k; list && *list && (k = wni_take_column(r, &list, purpose)) >= 0;)
        roles[k] |= (uint8_t)role;
}

static void bind(wni_reading *r, int64_t index, wni_table_kind kind, wni_binding binding)
{
    binding.from = &r->table.columns[index];
    binding.from->kind = kind;
    if (wni_reserve(r->ctx, &r->bindings, r->count, sizeof binding))
        r->bindings[r->count++] = binding;
}

static void bind_target(wni_reading *r, int64_t k, uint8_t role, wn_task task)
{
    const wni_table_column *column = &r->table.columns[k];
    /* Words among numbers in a target are more likely mistakes than classes. */
    bool text = (column->kind == WNI_TEXT && !column->mixed) || role & TEXT ||
                (column->coded && task != WN_REGRESSION);
    if (text && task == WN_REGRESSION)
        wni_fail(r->ctx, WN_ERROR_FORMAT,
                 "%s: the target, column %" PRId64 " (%.100s), holds text, and regression needs "
                 "numbers; pick another with the target option",
                 r->table.path, k, column->name);
    text = task == WN_FIND_TASK ? text : task == WN_CLASSIFICATION;
    if (role & IGNORED)
        wni_fail(r->ctx, WN_ERROR_ARGUMENT,
                 "column %" PRId64 " (%.100s) is both ignored and a target", k, column->name);
    bind(r, k, text ? WNI_TEXT : WNI_NUMBERS,
         (wni_binding){.target = true, .insisted = role & TEXT});
}

void wni_choose_columns(wni_reading *r, const wn_table_options *o)
{
    wni_table *table = &r->table;
    uint8_t *roles = wni_calloc(r->ctx, (size_t)table->column_count, 1);
    if (!roles)
        return;
    mark(r, roles, o->ignore, IGNORED, "to ignore");
    mark(r, roles, o->text, TEXT, "to read as text");
    mark(r, roles, o->target, TARGET, "to be the target");
    int64_t last = o->target && *o->target ? -1 : table->column_count - 1;
    while (last >= 0 && (roles[last] & IGNORED || table->columns[last].blank))
        last--;
    for (int64_t k = 0; k < table->column_count; k++)
        if (k != last && !(roles[k] & (IGNORED | TARGET)))
            bind(r, k,
                 roles[k] & TEXT || table->columns[k].coded ? WNI_TEXT : table->columns[k].kind,
                 (wni_binding){.insisted = roles[k] & TEXT});
    int64_t inputs = r->count;
    if (last >= 0)
        bind_target(r, last, roles[last], o->task);
    for (const char *list = o->target; list && *list && !r->ctx->status;) {
        int64_t k = wni_take_column(r, &list, "");
        if (k >= 0 && roles[k] & TARGET)
            bind_target(r, k, roles[k], o->task);
        if (k >= 0)
            roles[k] &= (uint8_t)~TARGET; /* once, if it is listed twice */
    }
    for (int64_t k = 0; k < table->column_count; k++)
        if (roles[k] & IGNORED)
            table->columns[k].kind = WNI_SKIPPED;
    if (!inputs || r->count == inputs)
        wni_fail(r->ctx, WN_ERROR_FORMAT, "%s has no column left for the %s%s", table->path,
                 inputs ? "target" : "inputs",
                 table->column_count == 1 ? "; if it has several, set the separator option" : "");
    if (!table->header_line && o->format.header != WN_NO_HEADER)
        wni_tell(r->ctx,
                 "%s seems to have no header, so line %" PRId64
                 " is data; the header option can say otherwise",
                 table->path, table->data_line);
    free(roles);
}

/* Without names, a file has all columns of the first one, all but its targets, or only the inputs.
 */
static int64_t find_place(wni_reading *r, const wni_column *column, int64_t input, bool targets)
{
    const wni_preprocessing *p = r->p;
    int64_t width = r->table.column_count, place = column->position;
    while (width > p->file_columns && r->table.columns[width - 1].blank)
        width--;
    if (width == p->file_columns)
        return place < width ? place : -1;
    for (int64_t k = 0; k < p->targets.count; k++)
        place -= p->targets.items[k].position < column->position;
    if (!targets && width == p->inputs.count)
        return input;
    if (!targets && width == p->file_columns - p->targets.count)
        return place >= 0 && place < width ? place : -1;
    wni_fail(r->ctx, WN_ERROR_FORMAT,
             "%s has %" PRId64
             " columns, which are matched by place, because %s has no header; the "
             "training table had %" PRId64 ", with %" PRId64 " inputs",
             r->table.path, width, p->named ? "it" : "the training table", p->file_columns,
             p->inputs.count);
    return -1;
}

/* Units are never converted, so numbers must be of the kind that the training table had. Bare ones
 * are taken to be in its unit. */
static void expect_same_unit(wni_reading *r, const wni_table_column *now, const wni_column *then)
{
    if (!then->unit || now->kind != WNI_NUMBERS || now->blank)
        return;
    const char *path = r->table.path;
    bool dates = wni_holds_dates(now);
    if (!wni_column_takes(then, dates))
        wni_fail(r->ctx, WN_ERROR_FORMAT, "%s: %.100s holds %s, and in the training table %s", path,
                 now->name, dates ? "dates" : "numbers",
                 dates ? "numbers" : "dates, like 2024-01-31");
    else if (*now->unit && !*then->unit)
        wni_tell(r->ctx, "%s: %.100s is in %s, and had no unit in the training table", path,
                 now->name, now->unit);
    else if (*now->unit && strcmp(now->unit, then->unit) != 0)
        wni_fail(r->ctx, WN_ERROR_FORMAT,
                 "%s: %.100s is in %s, and in the training table in %.100s", path, now->name,
                 now->unit, then->unit);
}

unsigned wni_known_style(const wni_column *column)
{
    if (column->dates)
        return 1u << (column->dates == WN_DAY_FIRST ? WNI_DAY_FIRST : WNI_MONTH_FIRST);
    return column->decimal ? 1u << (column->decimal == ',' ? WNI_COMMA : WNI_POINT) : 0;
}

void wni_match_columns(wni_reading *r, bool targets)
{
    const wni_preprocessing *p = r->p;
    wni_table *table = &r->table;
    bool by_name = p->named && table->header_line;
    bool *used = wni_calloc(r->ctx, (size_t)table->column_count, sizeof *used);
    if (!used)
        return;
    for (int64_t i = 0; i < p->inputs.count + (targets ? p->targets.count : 0) && !r->ctx->status;
         i++) {
        bool target = i >= p->inputs.count;
        const wni_column *column =
            target ? &p->targets.items[i - p->inputs.count] : &p->inputs.items[i];
        int64_t k = by_name ? column->position : find_place(r, column, i, targets);
        if (by_name &&
            (k >= table->column_count || strcmp(table->columns[k].name, column->name) != 0))
            k = find_name(r, column->name, true);
        if (k < 0 || used[k]) {
            fail_to_find(r, column->name, "as the training table had");
            break;
        }
        used[k] = true;
        expect_same_unit(r, &table->columns[k], column);
        table->columns[k].preferred = wni_known_style(column);
        bind(r, k, column->category_count ? WNI_TEXT : WNI_NUMBERS,
             (wni_binding){.target = target, .to = column});
    }
    for (int64_t k = 0; k < table->column_count; k++)
        table->columns[k].kind = used[k] ? table->columns[k].kind : WNI_SKIPPED;
    free(used);
    if (p->named && !by_name)
        wni_tell(r->ctx, "%s has no header, so its columns are matched by place", table->path);
}
