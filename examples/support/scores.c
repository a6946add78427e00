#include <math.h>
#include <stddef.h>

#include "scores.h"

static const struct measure {
    const char *name, *key;
    size_t offset;
    bool of_classes;
} measures[] = {{"accuracy", "accuracy", offsetof(wn_scores, accuracy), true},
                {"log loss", "log_loss", offsetof(wn_scores, log_loss), true},
                {"AUC", "auc", offsetof(wn_scores, auc), true},
                {"F1", "f1", offsetof(wn_scores, f1), true},
                {"precision", "precision", offsetof(wn_scores, precision), true},
                {"recall", "recall", offsetof(wn_scores, recall), true},
                {"RMSE", "rmse", offsetof(wn_scores, rmse), false},
                {"MAE", "mae", offsetof(wn_scores, mae), false},
                {"R^2", "r2", offsetof(wn_scores, r2), false}};

static double value_of(const wn_scores *scores, const struct measure *m)
{
    return *(const double *)((const char *)scores + m->offset);
}

void report_scores(cli *app, const char *title, const char *prefix, bool classes,
                   const wn_scores *parts, int count)
{
    long long rows = 0;
    for (int i = 0; i < count; i++)
        rows += parts[i].rows;
    char key[64];
    int shown = 0;
    for (const struct measure *m = measures; m < measures + COUNT(measures); m++) {
        if (m->of_classes != classes)
            continue;
        double mean = count ? 0 : NAN, variance = 0;
        for (int i = 0; i < count; i++)
            mean += value_of(&parts[i], m) / count;
        for (int i = 0; i < count && count > 1; i++)
            variance += pow(value_of(&parts[i], m) - mean, 2) / (count - 1);
        snprintf(key, sizeof key, "%s_%s", prefix, m->key);
        cli_json_number(app, key, mean);
        if (!count)
            continue;
        bool percent = m == measures;
        printf("%s %s ", shown == 0 ? title : shown == 1 ? " " : ",", m->name);
        printf(percent ? "%.2f%%" : classes ? "%.4f" : "%.6g", percent ? 100 * mean : mean);
        if (count > 1) {
            printf(" +- %.3g", sqrt(variance) * (percent ? 100 : 1));
            snprintf(key, sizeof key, "%s_%s_deviation", prefix, m->key);
            cli_json_number(app, key, sqrt(variance));
        }
        if (!shown++)
            printf(" on %lld rows\n", rows);
    }
    if (count)
        putchar('\n');
    snprintf(key, sizeof key, "%s_rows", prefix);
    cli_json_number(app, key, (double)rows);
}
