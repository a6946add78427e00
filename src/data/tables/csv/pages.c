/* The parsed rows, page by page. */
#include <stdlib.h>
#include <sys/mman.h>

#include "data/tables/csv/internal.h"

bool wni_table_next(wni_table *table, wni_walk *walk)
{
    wni_table_page *page = table->pages + walk->page;
    for (; walk->page < table->page_count && walk->taken == page->rows; walk->page++, page++) {
        walk->taken = 0;
        if (walk->last_pass)
            wni_table_page_free(page);
    }
    if (walk->page == table->page_count)
        return false;
    const float *offsets = page->offsets + walk->taken * table->slots;
    for (int64_t k = 0; k < table->slots; k++)
        table->values[k] = page->origins[k] + offsets[k];
    int32_t line = page->lines[walk->taken++];
    walk->is_short = line < 0;
    walk->line = page->first_line + (line < 0 ? ~line : line);
    walk->row = walk->passed++;
    walk->values = table->values;
    return true;
}

void wni_table_page_free(wni_table_page *page)
{
    if (page->origins)
        munmap(page->origins, page->bytes);
    free(page->kept);
    page->origins = NULL;
    page->kept = NULL;
}
