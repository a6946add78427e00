/* The kernels on either side of NCCL's gathering of the ranks' reports of bad data. */
#ifndef WNI_FAULTS_H
#define WNI_FAULTS_H

#include "runtime/kernel.h"

typedef struct {
    wni_fault *all; /* on the device, one for each rank */
    int rank, count;
} wni_faults;

WNI_LAUNCHER(wni_offer_fault_cuda);
WNI_LAUNCHER(wni_adopt_fault_cuda);

#endif
