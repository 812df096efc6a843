#include "internals.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstring>
#include <typeinfo>
#include <utility>

#include "../engines/values.h"
#include "views.h"

namespace tfbridge {
namespace {

// TF_Tensor points to a TensorInterface, which holds a Tensor: a shape, and then its buffer.
struct Tensor {
  char shape[24];
  const struct Buffer* buffer;
};
struct Interface {
  void* methods;
  Tensor tensor;
};

// A TensorBuffer. The fields after `data` are those of a TF_ManagedBuffer, which the C API makes.
struct Buffer {
  const std::type_info* const* methods;
  int64_t references;
  void* data;
  size_t length;
  void (*deallocator)(void*, size_t, void*);
  void* argument;
  bool owns_memory;
};

constexpr size_t kMostWordsInVariable = 32;
std::atomic<size_t> buffer_word_in_variable{0};
std::atomic<bool> distrusted{false};

const Interface* InterfaceOf(const TF_Tensor* tensor) { return *reinterpret_cast<const Interface* const*>(tensor); }

// The mangled name of a C++ object's class.
const char* ClassOf(const void* object) { return static_cast<const Buffer*>(object)->methods[-1]->name(); }

// The system call fails where reading the memory would crash.
bool Readable(const void* address, size_t bytes) {
  int ends[2];
  if (pipe(ends)) return false;
  const bool readable = write(ends[1], address, bytes) == static_cast<ssize_t>(bytes);
  close(ends[0]);
  close(ends[1]);
  return readable;
}

bool HasLayout(const TF_Tensor* tensor, bool owns_memory) {
  const Buffer* buffer = InterfaceOf(tensor)->tensor.buffer;
  return Readable(buffer, sizeof(Buffer)) && buffer->data == tf::TensorData(tensor) &&
         buffer->length == tf::TensorByteSize(tensor) && buffer->owns_memory == owns_memory &&
         (owns_memory || buffer->deallocator == ReleaseAdopted) && std::strstr(ClassOf(buffer), "TF_ManagedBuffer");
}

bool KnowsTensors() {
  static const bool knows = [] {
    alignas(64) static float elements[5];
    const int64_t size = 5;
    const Owned<TF_Tensor> lent(tf::NewTensor(1, &size, 1, elements, sizeof(elements), ReleaseAdopted, nullptr));
    return HasLayout(lent.get(), false) && HasLayout(NewTensor(1, {size}).get(), true);
  }();
  return knows;
}

// A ResourceHandle ends in a counted reference to its resource, which is null in a handle that goes by name.
const void* const* ResourceOf(const TF_Tensor* handle) {
  const char* end = static_cast<const char*>(tf::TensorData(handle)) + tf::TensorByteSize(handle);
  return reinterpret_cast<const void* const* const*>(end)[-1];
}

// InplaceUpdate, InplaceAdd and InplaceSub write through one function for each dtype, which TensorFlow's library calls
// by its table of imports. Entries of ours there see every such write, by kernels that exist already too.
using InplaceFunction = void (*)(const void* device, int op, const Tensor* rows, const Tensor* values, Tensor* target);
constexpr char kInplaceName[] = "_ZN10tensorflow7functor11DoInplaceOpI";
constexpr size_t kMostInplaceTypes = 32;
InplaceFunction tensorflows_inplace[kMostInplaceTypes];

template <size_t kIndex>
void WriteInPlace(const void* device, int op, const Tensor* rows, const Tensor* values, Tensor* target) {
  const void* data = target->buffer ? target->buffer->data : nullptr;
  OpenView(data);
  tensorflows_inplace[kIndex](device, op, rows, values, target);
  CloseView(data);
}

template <size_t... kIndices>
std::array<InplaceFunction, sizeof...(kIndices)> InplaceEntries(std::index_sequence<kIndices...>) {
  return {WriteInPlace<kIndices>...};
}

// Calls `visit` with the name and the entry of each function that the library imports.
template <typename Visit>
void ForEachImport(void* library, Visit visit) {
  link_map* map;
  if (dlinfo(library, RTLD_DI_LINKMAP, &map)) return;
  uintptr_t tags[DT_JMPREL + 1] = {};
  for (const auto* each = map->l_ld; each->d_tag != DT_NULL; ++each) {
    if (each->d_tag <= DT_JMPREL) tags[each->d_tag] = each->d_un.d_ptr;
  }
  if (tags[DT_PLTREL] != DT_RELA || tags[DT_JMPREL] < map->l_addr) return;
  const auto imports = reinterpret_cast<const Elf64_Rela*>(tags[DT_JMPREL]);
  for (size_t at = 0; at < tags[DT_PLTRELSZ] / sizeof(Elf64_Rela); ++at) {
    const auto& symbol = reinterpret_cast<const Elf64_Sym*>(tags[DT_SYMTAB])[ELF64_R_SYM(imports[at].r_info)];
    visit(reinterpret_cast<const char*>(tags[DT_STRTAB]) + symbol.st_name, map->l_addr + imports[at].r_offset);
  }
}

}  // namespace

// Returns for how many dtypes it does.
TFBRIDGE_EXPORT int tfbridge_follow_inplace_ops(void* library) {
  static const auto entries = InplaceEntries(std::make_index_sequence<kMostInplaceTypes>());
  static size_t count = 0;
  if (count || !KnowsTensors()) return count;
  ForEachImport(library, [&](const char* name, uintptr_t entry) {
    if (std::strncmp(name, kInplaceName, sizeof(kInplaceName) - 1) || !std::strstr(name, "ThreadPoolDevice")) return;
    const uintptr_t page = sysconf(_SC_PAGESIZE);
    void* function = count < kMostInplaceTypes ? dlsym(library, name) : nullptr;
    if (!function || mprotect(reinterpret_cast<void*>(entry / page * page), page, PROT_READ | PROT_WRITE)) return;
    tensorflows_inplace[count] = reinterpret_cast<InplaceFunction>(function);
    __atomic_store_n(reinterpret_cast<InplaceFunction*>(entry), entries[count++], __ATOMIC_RELEASE);
  });
  return count;
}

int64_t ReferencesTo(const void* buffer) { return static_cast<const Buffer*>(buffer)->references; }

const void* DataOf(const void* buffer) { return static_cast<const Buffer*>(buffer)->data; }

const void* BufferOf(const TF_Tensor* tensor) { return KnowsTensors() ? InterfaceOf(tensor)->tensor.buffer : nullptr; }

bool MayChangeInPlace(const TF_Tensor* tensor) {
  const auto buffer = static_cast<const Buffer*>(BufferOf(tensor));
  if (!buffer || distrusted) return true;
  const char* name = ClassOf(buffer);
  if (std::strstr(name, "TF_ManagedBuffer")) return !buffer->owns_memory && buffer->deallocator != ReleaseAdopted;
  return !std::strstr(name, "6BufferI") && !std::strstr(name, "XlaTensorBuffer");  // TensorFlow's own, and XLA's.
}

const void* const* BufferSlotOf(const TF_Tensor* handle) {
  const auto variable = buffer_word_in_variable ? ResourceOf(handle) : nullptr;
  return variable && !std::strcmp(ClassOf(variable), "N10tensorflow3VarE") ? variable + buffer_word_in_variable : nullptr;
}

bool LearnVariableLayout(const TF_Tensor* handle, const TF_Tensor* value) {
  const void* const* variable = ResourceOf(handle);
  const void* buffer = BufferOf(value);
  for (size_t word = 1; buffer && word < kMostWordsInVariable && Readable(variable + word, sizeof(void*)); ++word) {
    if (variable[word] != buffer) continue;
    buffer_word_in_variable = word;
    return BufferSlotOf(handle) != nullptr;
  }
  return false;
}

TFBRIDGE_EXPORT int tfbridge_knows_tensors() { return KnowsTensors(); }

TFBRIDGE_EXPORT void tfbridge_distrust_memory() { distrusted = true; }

TFBRIDGE_EXPORT int tfbridge_may_change_in_place(const TF_Tensor* tensor) { return MayChangeInPlace(tensor); }

}  // namespace tfbridge
