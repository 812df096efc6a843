// A stand-in for NVIDIA's libraries, with which ONNX Runtime's real CUDA provider starts on a machine without a GPU.
//
// libraries.py makes a function for each one that the provider imports. It counts its calls, and forwards to the
// `fake_` function of its name if there is one. Device memory is host memory, no kernel runs, and the only arithmetic
// is a float32 matrix product. Preloaded, this also shows the process a folder of our own as /sys/class/drm.
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>

namespace {

std::mutex mutex;
std::map<std::string, long>& counts = *new std::map<std::string, long>;  // Never freed: calls go on during exit.

void Add(const char* name, long amount) {
  std::lock_guard lock(mutex);
  counts[name] += amount;
}

int Setting(const char* name) { return std::getenv(name) ? std::atoi(std::getenv(name)) : 0; }

int NewHandle(void** handle) { return *handle = std::malloc(1), 0; }

int Allocate(void** pointer, size_t bytes) { return posix_memalign(pointer, 256, bytes) ? 2 : 0; }

int Copy(void* to, const void* from, size_t bytes, int kind) {
  Add(kind == 1 ? "uploads" : kind == 2 ? "downloads" : "other copies", 1);
  std::memmove(to, from, bytes);
  return 0;
}

std::string Redirected(const char* path) {
  const char* root = std::getenv("STAND_IN_SYSFS");
  const bool lists_gpus = !std::strncmp(path, "/sys/class/drm", 14) || !std::strncmp(path, "/sys/bus/pci/devices", 20);
  return root && lists_gpus ? root + std::string(path) : path;
}

thread_local int current_device = 0;

}  // namespace

#define REAL(name) reinterpret_cast<decltype(&name)>(dlsym(RTLD_NEXT, #name))

extern "C" {

int stat(const char* path, struct stat* out) noexcept { return fstatat(AT_FDCWD, Redirected(path).c_str(), out, 0); }
int __xstat(int, const char* path, struct stat* out) { return stat(path, out); }
DIR* opendir(const char* path) { return REAL(opendir)(Redirected(path).c_str()); }
FILE* fopen64(const char* path, const char* mode) { return REAL(fopen64)(Redirected(path).c_str(), mode); }
char* realpath(const char* path, char* out) noexcept { return REAL(realpath)(Redirected(path).c_str(), out); }
int stand_in_openat(int folder, const char* path, int flags, int mode) __asm__("openat");
int stand_in_openat(int folder, const char* path, int flags, int mode) {
  return openat64(folder, Redirected(path).c_str(), flags, mode);
}

void stand_in_note(const char* name) { Add(name, 1); }
long stand_in_count(const char* name) {
  std::lock_guard lock(mutex);
  return counts[name];
}

int fake_cudaGetDeviceCount(int* count) { return (*count = Setting("STAND_IN_GPUS")) ? 0 : 100; }
const char* fake_cudaGetErrorString(int status) { return status == 100 ? "no CUDA-capable device" : "some error"; }
int fake_cudaSetDevice(int device) { return current_device = device, 0; }
int fake_cudaGetDevice(int* device) { return *device = current_device, 0; }
int fake_cudaDriverGetVersion(int* version) { return *version = 13000, 0; }
int fake_cudaRuntimeGetVersion(int* version) { return *version = 13000, 0; }
int fake_cudaMemGetInfo(size_t* free, size_t* total) { return *free = *total = size_t{8} << 30, 0; }
long fake_cudnnGetVersion() { return 91000; }

int fake_cudaGetDeviceProperties(int* fields) {
  // By their place among the 32-bit words of `cudaDeviceProp`, which is the same in CUDA 12 and 13 but for the last.
  std::memset(fields, 0, 400);
  fields[77] = 32;                                // warpSize
  fields[80] = fields[81] = fields[82] = 1024;    // maxThreadsPerBlock, maxThreadsDim
  fields[84] = fields[85] = fields[86] = 65535;   // maxGridSize
  fields[90] = 8;                                 // major
  fields[96] = fields[97] = 16;                   // multiProcessorCount
  return 0;
}
int fake_cudaGetDeviceProperties_v2(int* fields) { return fake_cudaGetDeviceProperties(fields); }

int fake_cudaMalloc(void** pointer, size_t bytes) {
  // ORT allocates one byte on the thread's current GPU, whichever that is, when it is given options for CUDA.
  Add(("allocations on GPU " + std::to_string(current_device)).c_str(), bytes > 1);
  return Allocate(pointer, bytes);
}
int fake_cudaMallocHost(void** pointer, size_t bytes) { return Allocate(pointer, bytes); }
int fake_cudaFree(void* pointer) { return std::free(pointer), 0; }
int fake_cudaFreeHost(void* pointer) { return std::free(pointer), 0; }
int fake_cudaMemcpy(void* to, const void* from, size_t bytes, int kind) { return Copy(to, from, bytes, kind); }
int fake_cudaMemcpyAsync(void* to, const void* from, size_t bytes, int kind) { return Copy(to, from, bytes, kind); }
int fake_cudaMemsetAsync(void* to, int byte, size_t bytes) { return std::memset(to, byte, bytes), 0; }
int fake_cudaLaunchHostFunc(void*, void (*function)(void*), void* data) { return function(data), 0; }

int fake_cudaStreamCreateWithFlags(void** stream) { return NewHandle(stream); }
int fake_cudaEventCreate(void** event) { return NewHandle(event); }
int fake_cudaEventCreateWithFlags(void** event) { return NewHandle(event); }
int fake_cublasCreate_v2(void** handle) { return NewHandle(handle); }
int fake_cublasLtCreate(void** handle) { return NewHandle(handle); }
int fake_cudnnCreate(void** handle) { return NewHandle(handle); }
int fake_cudnnCreateTensorDescriptor(void** handle) { return NewHandle(handle); }
int fake_cudnnCreateReduceTensorDescriptor(void** handle) { return NewHandle(handle); }
int fake_cublasSetMathMode(void*, int mode) { return Add("TF32 requests", mode == 3), 0; }

// Column-major, as in BLAS.
int fake_cublasSgemm_v2(void*, int turn_a, int turn_b, int m, int n, int k, const float* alpha, const float* a, int lda,
                        const float* b, int ldb, const float* beta, float* c, int ldc) {
  for (int column = 0; column < n; ++column) {
    for (int row = 0; row < m; ++row) {
      double sum = 0;
      for (int at = 0; at < k; ++at) {
        sum += double{a[turn_a ? row * lda + at : at * lda + row]} * b[turn_b ? at * ldb + column : column * ldb + at];
      }
      float& result = c[column * ldc + row];
      result = *alpha * sum + (*beta ? *beta * result : 0);
    }
  }
  return 0;
}

}  // extern "C"
