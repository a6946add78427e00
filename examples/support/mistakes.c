/* A sheet of the images that a classifier got wrong, as PNG. */
#include <math.h>
#include <stdlib.h>

#include <stb_easy_font.h>

#include "pictures.h"

enum { MOST = 400, ZOOM = 2, GAP = 8, LINE = 11 * ZOOM, TITLE = LINE + 2 * GAP, NARROWEST = 640 };

typedef struct {
    uint8_t *pixels; /* grey */
    int width, height;
} sheet;

static void fill(sheet *s, int left, int top, int width, int height, uint8_t grey)
{
    for (int y = top; y < top + height && y < s->height; y++)
        for (int x = left; x < left + width && x < s->width; x++)
            s->pixels[(size_t)y * s->width + x] = grey;
}

/* The font gives text as rectangles, each by its four corners. */
static void draw_text(sheet *s, int left, int top, char *text)
{
    struct {
        float x, y, unused[2];
    } corners[1024][4];
    int count = stb_easy_font_print(0, 0, text, NULL, corners, sizeof corners);
    for (int i = 0; i < count; i++) {
        int x = (int)corners[i][0].x, y = (int)corners[i][0].y;
        fill(s, left + ZOOM * x, top + ZOOM * y, ZOOM * ((int)corners[i][2].x - x),
             ZOOM * ((int)corners[i][2].y - y), 0);
    }
}

typedef struct {
    int64_t wrong, rows;
    int shown, height, width;
    int32_t labels[MOST], answers[MOST];
    uint8_t *images;
} mistakes;

/* The device picks them out, and only those that will be shown come to the host. */
static bool find_mistakes(mistakes *m, const wn_model *net, const wn_dataset *data)
{
    wn_tensor *images = wn_inputs(data), *labels = wn_targets(data);
    wn_tensor *answers = wn_argmax(wn_predict(net, images), 1);
    wn_tensor *rows = wn_nonzero(wn_not_equal(answers, labels));
    m->wrong = wn_count(rows), m->rows = wn_rows(data);
    m->shown = (int)(m->wrong < MOST ? m->wrong : MOST);
    m->height = (int)wn_dim(images, 1), m->width = (int)wn_dim(images, 2);
    rows = wn_slice(rows, 0, 0, m->shown);
    images = wn_gather_rows(images, rows);
    m->images = malloc((size_t)wn_count(images) + 1);
    return images && m->images && !wn_get_uint8(images, m->images, wn_count(images)) &&
           !wn_get_int32(wn_gather_rows(labels, rows), m->labels, m->shown) &&
           !wn_get_int32(wn_gather_rows(answers, rows), m->answers, m->shown);
}

static sheet draw_sheet(const mistakes *m)
{
    int across = ZOOM * m->width + GAP, down = ZOOM * m->height + LINE + GAP;
    int columns = (int)fmax(ceil(sqrt(2.0 * m->shown)), ceil((double)NARROWEST / across));
    sheet s = {NULL, GAP + columns * across, TITLE + (m->shown + columns - 1) / columns * down};
    if (!(s.pixels = malloc((size_t)s.width * s.height)))
        return s;
    fill(&s, 0, 0, s.width, s.height, 255);
    char text[96];
    snprintf(text, sizeof text, "%lld of %lld wrong%s: label > answer", (long long)m->wrong,
             (long long)m->rows, m->shown < m->wrong ? ", the first shown" : "");
    draw_text(&s, GAP, GAP, text);
    const uint8_t *pixel = m->images;
    for (int i = 0; i < m->shown; i++) {
        int left = GAP + i % columns * across, top = TITLE + i / columns * down;
        for (int y = 0; y < m->height; y++)
            for (int x = 0; x < m->width; x++)
                fill(&s, left + ZOOM * x, top + ZOOM * y, ZOOM, ZOOM, *pixel++);
        snprintf(text, sizeof text, "%d>%d", m->labels[i], m->answers[i]);
        draw_text(&s, left + ZOOM * (m->width - stb_easy_font_width(text)) / 2,
                  top + ZOOM * (m->height + 2), text);
    }
    return s;
}

void draw_mistakes(cli *app, const char *path, const wn_model *net, const wn_dataset *data)
{
    if (!path || app->status || app->follows)
        return;
    mistakes m = {0};
    sheet s = find_mistakes(&m, net, data) ? draw_sheet(&m) : (sheet){0};
    if (!s.pixels)
        cli_fail(app, CLI_FAILURE, "cannot draw %s", path);
    else
        wn_write_image(wn_tensor_from_uint8(app->ctx, WN_SHAPE(s.height, s.width), s.pixels), path);
    free(s.pixels);
    free(m.images);
}
