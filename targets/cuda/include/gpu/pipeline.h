// libcu++'s pipeline of one thread, which is another spelling of cuda_pipeline.h.
#pragma once

#include "cuda_runtime.h"

namespace cuda {

enum thread_scope { thread_scope_system, thread_scope_device, thread_scope_block, thread_scope_thread };

template <size_t Alignment>
struct aligned_size_t {
  static constexpr size_t align = Alignment;
  size_t value;
  explicit constexpr aligned_size_t(size_t size) : value(size) {}
  constexpr operator size_t() const { return value; }
};

template <thread_scope Scope>
struct pipeline {
  static_assert(Scope == thread_scope_thread, "the simulator has cuda::pipeline only for thread_scope_thread");
  size_t committed = 0, released = 0;

  void producer_acquire() {}
  void producer_commit() { ++committed, gpu::commit_copies(); }
  void consumer_wait() { gpu::await_copies(committed > released ? committed - released - 1 : 0); }
  void consumer_release() { ++released; }
};

inline pipeline<thread_scope_thread> make_pipeline() { return {}; }

template <uint8_t Prior>
void pipeline_consumer_wait_prior(pipeline<thread_scope_thread>& stages) {
  gpu::await_copies(Prior);
  if (stages.committed > stages.released + Prior) stages.released = stages.committed - Prior - 1;
}

template <size_t Alignment>
void memcpy_async(void* to, const void* from, aligned_size_t<Alignment> bytes, pipeline<thread_scope_thread>&) {
  constexpr size_t piece = Alignment < 16 ? Alignment : 16;
  if constexpr (piece < 4) memcpy(to, from, bytes);
  else
    for (size_t done = 0; done < bytes; done += piece) gpu::copy_async((char*)to + done, (const char*)from + done, piece, 0);
}

template <class T>
void memcpy_async(T* to, const T* from, size_t bytes, pipeline<thread_scope_thread>& stages) {
  memcpy_async(to, from, aligned_size_t<alignof(T)>(bytes), stages);
}

}  // namespace cuda
