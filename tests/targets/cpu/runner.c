// Runs kernels for `neon.py`, on the thread pool of `pool.ll`.
//
// A request on standard input is a library's path and the kernel's arguments. The reply is the
// status word, the count of parallel loops on the pool, and the arrays. Each array
// touches a page that cannot be read, so a kernel that strays from it ends the process.
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_AXES = 64, THREADS = 3 };

// tvm-ffi's stable ABI.
enum { CPU = 1, ANY_FLOAT = 3, ANY_TENSOR = 7 };
typedef struct { int64_t type, value; } Any;
typedef struct {
  void *data;
  int32_t device, device_number, axes;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides, byte_offset;
} Tensor;
typedef int Packed(void *handle, Any *arguments, int count, Any *result);

typedef struct {
  int (*launch)(void *task, void *closure, int ignored);
  void (*reset)(void);
  int32_t *threads;
  void *allocate, *deallocate;
  pthread_key_t *host_key;
} Pool;

typedef struct {
  Tensor tensor;
  int64_t shape[MAX_AXES];
  size_t bytes, mapped;
  char *mapping;
} Array;

Packed __tvm_ffi_table;
static Pool *pool;
static int64_t launches;

void TVMFFIErrorSetRaisedFromCStr(const char *kind, const char *text) {
  fprintf(stderr, "%s: %s\n", kind, text);
}

void TVMFFIErrorSetRaisedFromCStrParts(const char *kind, const char **parts, int count) {
  for (int i = 0; i < count; i++) TVMFFIErrorSetRaisedFromCStr(kind, parts[i]);
}

static void require(int holds, const char *otherwise) {
  if (holds) return;
  fprintf(stderr, "%s\n", otherwise);
  exit(1);
}

static void receive(void *place, size_t bytes) {
  if (fread(place, 1, bytes, stdin) != bytes) exit(0);
}

static int64_t receive_word(void) {
  int64_t word;
  receive(&word, sizeof word);
  return word;
}

static int counted_launch(void *task, void *closure, int ignored) {
  launches++;
  return pool->launch(task, closure, ignored);
}

static void point(void *library, const char *variable, void *function) {
  void **place = dlsym(library, variable);
  if (place) *place = function;
}

static Packed *receive_kernel(void) {
  size_t length = receive_word();
  char path[length];
  receive(path, length);
  void *library = dlopen(path, RTLD_NOW);
  require(library != NULL, dlerror());
  point(library, "__TVMBackendParallelLaunch", counted_launch);
  point(library, "__TVMBackendAllocWorkspace", pool->allocate);
  point(library, "__TVMBackendFreeWorkspace", pool->deallocate);
  return dlsym(library, "__tvm_ffi_kernel");
}

static void receive_array(Array *array, int guards_the_end) {
  Tensor *tensor = &array->tensor;
  *tensor = (Tensor){.device = CPU, .lanes = 1, .shape = array->shape};
  tensor->code = receive_word();
  tensor->bits = receive_word();
  tensor->axes = receive_word();
  receive(array->shape, tensor->axes * sizeof(int64_t));
  array->bytes = receive_word();

  // An empty array has one readable element, as `machine_code.py` gives it.
  size_t room = array->bytes ? array->bytes : tensor->bits / 8, page = getpagesize();
  size_t inside = (room + page - 1) / page * page;
  array->mapped = inside + 2 * page;
  array->mapping = mmap(NULL, array->mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(!mprotect(array->mapping + page, inside, PROT_READ | PROT_WRITE), "out of memory");
  tensor->data = array->mapping + page + (guards_the_end ? inside - room : 0);
  receive(tensor->data, array->bytes);
}

static void serve(void) {
  Packed *kernel = receive_kernel();
  int guards_the_end = receive_word(), count = receive_word();
  Any arguments[count], result = {0};
  Array arrays[count];
  for (int i = 0; i < count; i++) {
    arguments[i].type = receive_word();
    if (arguments[i].type == ANY_TENSOR) receive_array(&arrays[i], guards_the_end);
    arguments[i].value =
        arguments[i].type == ANY_FLOAT ? receive_word() : (int64_t)&arrays[i].tensor;
  }

  launches = 0;
  require(!kernel(NULL, arguments, count, &result), "the kernel raised an error");
  fwrite((int64_t[]){result.value, launches}, sizeof(int64_t), 2, stdout);
  for (int i = 0; i < count; i++) {
    if (arguments[i].type != ANY_TENSOR) continue;
    fwrite(arrays[i].tensor.data, 1, arrays[i].bytes, stdout);
    munmap(arrays[i].mapping, arrays[i].mapped);
  }
  fflush(stdout);
}

int main(void) {
  Any table;
  __tvm_ffi_table(NULL, NULL, 0, &table);
  pool = (Pool *)table.value;
  require(!pthread_key_create(pool->host_key, NULL), "no thread-specific key");
  pool->reset();
  *pool->threads = THREADS;
  for (;;) serve();
}
