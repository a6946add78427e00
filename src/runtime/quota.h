/* How much of the host this process may use. */
#ifndef WNI_QUOTA_H
#define WNI_QUOTA_H

#include <stddef.h>

#include "warpnet/context.h"

enum { WNI_MOST_THREADS = 1024 };

/* The threads that were asked for; else OMP_NUM_THREADS; else one for each core that the process
 * may run on, within its CPU quota. */
int wni_thread_count(const wn_open_options *options);
/* The machine's memory, or the process's quota if that is less. */
size_t wni_host_memory(void);

typedef struct {
    double cores, bytes; /* infinite where there is no limit */
} wni_quota;

/* The tightest limits of a process's control groups, of version 1 or 2, and of their ancestors.
 * `groups` is the file that lists them, and `root` the folder where they are mounted. */
wni_quota wni_quota_of(const char *groups, const char *root);

#endif
