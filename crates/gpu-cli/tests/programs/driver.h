/* The part of CUDA's driver API that the scenarios use, so that they build with no toolkit. Addresses on the device are
 * declared as pointers, which are passed in the same way. */
#include <stddef.h>

enum { HOST = 1, DEVICE = 2, UNIFIED = 4 };
enum { LEGACY = 1, PER_THREAD = 2 };

typedef struct { int type; char *host, *device; void* array; } Base;
typedef struct { size_t x, y; Base base; size_t pitch; } Side2d;
typedef struct { size_t x, y, z, level; Base base; void* reserved; size_t pitch, height; } Side3d;
typedef struct { Side2d src, dst; size_t width, rows; } Copy2d;
typedef struct { Side3d src, dst; size_t width, rows, layers; } Copy3d;

int cuInit(unsigned flags);
int cuDeviceGetCount(int* count);
int cuGetProcAddress(const char* name, void** function, int version, unsigned long long flags);
int cuDevicePrimaryCtxRetain(void** context, int device);
int cuDevicePrimaryCtxRelease_v2(int device);
int cuDevicePrimaryCtxReset_v2(int device);
int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* is_active);
int cuCtxCreate_v2(void** context, unsigned flags, int device);
int cuCtxGetCurrent(void** context);
int cuCtxSetCurrent(void* context);
int cuCtxSynchronize(void);

int cuMemAlloc_v2(char** memory, size_t bytes);
int cuMemAllocManaged(char** memory, size_t bytes, unsigned flags);
int cuMemHostAlloc(char** memory, size_t bytes, unsigned flags);
int cuMemHostRegister_v2(char* memory, size_t bytes, unsigned flags);
int cuMemHostUnregister(char* memory);
int cuMemFree_v2(char* memory);
int cuMemsetD8Async(char* memory, unsigned char value, size_t bytes, void* stream);

int cuMemcpy(char* dst, const char* src, size_t bytes);
int cuMemcpyAsync(char* dst, const char* src, size_t bytes, void* stream);
int cuMemcpyAsync_ptsz(char* dst, const char* src, size_t bytes, void* stream);
int cuMemcpyHtoD_v2(char* dst, const char* src, size_t bytes);
int cuMemcpyDtoH_v2(char* dst, const char* src, size_t bytes);
int cuMemcpy2D_v2(const Copy2d* copy);

int cuStreamCreate(void** stream, unsigned flags);
int cuStreamDestroy_v2(void* stream);
int cuStreamSynchronize(void* stream);
int cuLaunchHostFunc(void* stream, void (*function)(void*), void* data);
int cuStreamBeginCapture_v2(void* stream, int mode);
int cuStreamEndCapture(void* stream, void** graph);
int cuGraphGetNodes(void* graph, void* nodes, size_t* count);
