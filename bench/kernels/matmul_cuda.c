/* Matmuls on the GPU against cuBLAS. An fp32 row is wrong if its error against float64 is more
 * than twice that of SGEMM. */
#include <cublas_v2.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "matmul.h"
#include "ops/matmul/dispatch.h"

enum { WORKSPACE_BYTES = 32 << 20 }; /* what NVIDIA recommends for Hopper */

static cublasHandle_t cublas;
static void *workspace;

/* cuBLAS is column-major, so it is asked for c' = b' a'. The default math mode rules out TF32. */
static void gemm(const gemm_args *g, const wni_machine *machine, cudaDataType type)
{
    const matmul_job *p = &g->job;
    cublasSetStream(cublas, machine->stream);
    cublasSetWorkspace(cublas, workspace, WORKSPACE_BYTES);
    cublasGemmEx(cublas, (cublasOperation_t)p->transpose_b, (cublasOperation_t)p->transpose_a, p->n,
                 p->m, p->k, &(float){1}, g->b, type, p->transpose_b ? p->k : p->n, g->a, type,
                 p->transpose_a ? p->m : p->k, &(float){0}, g->c, CUDA_R_32F, p->n,
                 CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

static void fp32_cuda(const void *arguments, const wni_machine *machine)
{
    gemm(arguments, machine, CUDA_R_32F);
}

static void bf16_cuda(const void *arguments, const wni_machine *machine)
{
    gemm(arguments, machine, CUDA_R_16BF);
}

static wn_tensor *cublas_fp32(const void *job)
{
    static const wni_kernel kernel = {"sgemm", sizeof(gemm_args), NULL, fp32_cuda};
    return rival_matmul(&kernel, job);
}

static wn_tensor *cublas_bf16(const void *job)
{
    static const wni_kernel kernel = {"bf16_gemm", sizeof(gemm_args), NULL, bf16_cuda};
    return rival_matmul(&kernel, job);
}

static void open_cublas(void)
{
    if (!cublas && (cudaMalloc(&workspace, WORKSPACE_BYTES) || cublasCreate(&cublas)))
        wni_fail(gpu, WN_ERROR_DEVICE, "cannot start cuBLAS");
}

/* With wgmma a multiprocessor does 2048 bf16 multiply-adds a cycle, and at best six of them make
 * one in float32. The tensor cores of other cards differ too much to give a roofline. */
static double peak_flops(bool bf16)
{
    int kilohertz = 0;
    cudaDeviceGetAttribute(&kilohertz, cudaDevAttrClockRate, 0);
    const wni_machine *machine = &gpu->device->machine;
    double each = machine->has.wgmma                     ? (bf16 ? 2048 : 2048.0 / 6)
                  : wni_uses_tensor_cores(machine, bf16) ? 0
                                                         : 128;
    return 2 * each * 1e3 * kilohertz * machine->multiprocessors;
}

static row row_of(const matmul_job *job, timing own, timing rival, bool bf16, double floor)
{
    double m = job->m, n = job->n, k = job->k;
    return (row){.seconds = own.seconds,
                 .rival = bf16 ? "cuBLAS bf16" : "cuBLAS SGEMM",
                 .rival_seconds = rival.seconds,
                 .floor = gpu->device->machine.has.wgmma ? floor : 0, /* set for Hopper alone */
                 .bytes = peak_flops(bf16) > 0 ? (bf16 ? 2 : 4) * (m + n) * k + 4 * m * n : 0,
                 .flops = 2 * m * n * k,
                 .peak_flops = peak_flops(bf16),
                 .error = matmul_error(job, own),
                 .tolerance = fmin(2 * matmul_error(job, rival), 1e-4)};
}

/* Returns the ratio, or NaN if the row was not asked for. */
static double against_sgemm(matmul_job job, bool positive, double floor)
{
    if (!next_row("matmul %dx%dx%d %c%c%s", job.m, job.n, job.k, "NT"[job.transpose_a],
                  "NT"[job.transpose_b], positive ? " positive" : ""))
        return NAN;
    open_cublas();
    wn_scope_begin(gpu);
    make_operands(gpu, &job, positive ? 0 : -1);
    timing rival = time_work(gpu, cublas_fp32, &job), own = time_work(gpu, our_matmul, &job);
    row r = row_of(&job, own, rival, false, floor);
    timing portable = time_portable(our_matmul, &job);
    r.portable_seconds = portable.seconds;
    if (portable.result && !(matmul_error(&job, portable) < 1e-5))
        r.error = INFINITY;
    print_row(r);
    wn_scope_end(gpu);
    return rival.seconds / own.seconds;
}

ROWS(large_matmuls)
{
    static const int sizes[][3] = {
        {2048, 2048, 2048}, {4096, 4096, 4096}, {8192, 8192, 8192}, {4093, 4091, 4099}};
    for (int i = 0; i < 16; i++) {
        const int *s = sizes[i / 4];
        against_sgemm((matmul_job){s[0], s[1], s[2], i & 2, i & 1, NULL, NULL}, false, 1.8);
    }
    against_sgemm((matmul_job){.m = 2048, .n = 2048, .k = 32768}, true, 1.8);
}

ROWS(small_matmuls)
{
    static const int sizes[][3] = {{64, 128, 784},     {128, 512, 784}, {512, 512, 512},
                                   {1024, 1024, 1024}, {1, 4096, 4096}, {4000, 10, 4096},
                                   {10, 4096, 4000},   {65536, 64, 64}};
    double ratios = 1;
    for (int i = 0; i < 8; i++)
        ratios *= against_sgemm((matmul_job){.m = sizes[i][0], .n = sizes[i][1], .k = sizes[i][2]},
                                false, 0.7);
    if (!isnan(ratios))
        printf("| %-34s | %9s | %9s | %-13s | %9s | %5.2fx | %5.2f | %8s | %7s | %-11s |\n",
               "those eight, geometric mean", "", "", "cuBLAS SGEMM", "", pow(ratios, 1.0 / 8), 1.0,
               "", "", ratios < 1 ? "under floor" : "ok");
}

/* ---- bf16: the matmul alone, on operands that each side has converted to its own layout ---- */

typedef struct {
    matmul_job plain;
    wn_tensor *a_packed, *b_packed;
} packed_job;

static wn_tensor *our_bf16(const void *job)
{
    const packed_job *s = job;
    const matmul_job *p = &s->plain;
    wn_tensor *c = wni_empty(gpu, WN_SHAPE(p->m, p->n), WN_FLOAT32);
    wni_gemm one = {.m = p->m,
                    .n = p->n,
                    .k = p->k,
                    .a = wni_gemm_operand_of(p->a, true, s->a_packed),
                    .b = wni_gemm_operand_of(p->b, false, s->b_packed),
                    .out = {.c = wni_write(c)},
                    .bf16 = true};
    wni_multiply(gpu, &(wni_gemms){.count = 1, .items = {one}});
    return c;
}

/* Rounds a matrix to bf16 where it is, and returns a copy at two bytes a value. */
static wn_tensor *round_and_pack(wn_tensor *t)
{
    float *values = host_copy(t);
    for (int64_t i = 0; i < t->count; i++)
        values[i] = wni_round_to_bf16(values[i]);
    wni_upload(gpu, wni_write(t), values, wni_bytes(t));
    for (int64_t i = 0; i < t->count; i++)
        memmove((char *)values + 2 * i, (char *)&values[i] + 2, 2);
    wn_tensor *packed = wni_from_host(gpu, WN_SHAPE(2 * t->count), WN_UINT8, values);
    free(values);
    return packed;
}

ROWS(bf16_matmul)
{
    if (!wni_uses_tensor_cores(&gpu->device->machine, true) ||
        !next_row("matmul 4096x4096x4096 bf16"))
        return;
    open_cublas();
    packed_job job = {.plain = {.m = 4096, .n = 4096, .k = 4096}};
    make_operands(gpu, &job.plain, -1);
    matmul_job packed = job.plain;
    packed.a = round_and_pack(job.plain.a);
    packed.b = round_and_pack(job.plain.b);
    gpu->options.precision = WN_BF16;
    job.a_packed = wni_pack(job.plain.a, NULL);
    job.b_packed = wni_pack(job.plain.b, NULL);
    gpu->options.precision = WN_FP32;
    timing rival = time_work(gpu, cublas_bf16, &packed), own = time_work(gpu, our_bf16, &job);
    print_row(row_of(&job.plain, own, rival, true, 0.85));
}
