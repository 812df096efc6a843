#include "python.h"

#include <dlfcn.h>

namespace tfbridge {

// Returns the name of a function that is missing, or null.
TFBRIDGE_EXPORT const char* tfbridge_bind_python(void* python) {
#define X(name, symbol, result, parameters) \
  if (!(py::name = reinterpret_cast<decltype(py::name)>(dlsym(python, symbol)))) return symbol;
  TFBRIDGE_PYTHON_FUNCTIONS(X)
#undef X
  return nullptr;
}

}  // namespace tfbridge
