// Tensors on the chip and in global memory.
#pragma once

#include "ascend/constants.h"
#include "ascend/sync.h"
#include "ascend/traits.h"

namespace AscendC {
enum class TPosition : uint8_t {
  GM,
  A1,
  A2,
  B1,
  B2,
  C1,
  C2,
  CO1,
  CO2,
  VECIN,
  VECOUT,
  VECCALC,
  LCM = VECCALC,
  SPM,
  TSCM,
  C2PIPE2GM,
  MAX
};
using QuePosition = TPosition;
enum class CacheMode { CACHE_MODE_DISABLE, CACHE_MODE_NORMAL, CACHE_MODE_PERSISTENT = 4 };
enum class CacheRwMode { READ = 1, WRITE, RW };
enum class CacheLine { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum class DcciDst { CACHELINE_ALL, CACHELINE_UB, CACHELINE_OUT, CACHELINE_ATOMIC };
enum class Hardware : uint8_t { GM, UB, L1, L0A, L0B, L0C, BIAS, FIXBUF, MAX };
enum class DataFormat : uint8_t { ND, NZ, NCHW, NC1HWC0, NHWC, NCDHW, NDC1HWC0, FRACTAL_Z_3D };
using TTagType = int32_t;

struct ShapeInfo {
  uint8_t shapeDim = 0, originalShapeDim = 0;
  DataFormat dataFormat = DataFormat::ND;
  uint32_t shape[K_MAX_DIM], originalShape[K_MAX_DIM];
  SIM_API ShapeInfo() {}
  ShapeInfo(uint8_t rank, const uint32_t* shape, uint8_t originalRank, const uint32_t* original,
            DataFormat format, SIM_AT);
  SIM_API ShapeInfo(uint8_t rank, const uint32_t* shape, DataFormat format = DataFormat::ND, SIM_AT)
      : ShapeInfo(rank, shape, rank, shape, format, at) {}
};
uint64_t GetShapeSize(const ShapeInfo& shape);

SIM_API constexpr Hardware GetPhyType(TPosition position) {
  switch (position) {
    case TPosition::GM:
    case TPosition::CO2: return Hardware::GM;
    case TPosition::A1:
    case TPosition::B1:
    case TPosition::C1:
    case TPosition::TSCM: return Hardware::L1;
    case TPosition::A2: return Hardware::L0A;
    case TPosition::B2: return Hardware::L0B;
    case TPosition::CO1: return Hardware::L0C;
    case TPosition::C2: return Hardware::BIAS;
    case TPosition::C2PIPE2GM: return Hardware::FIXBUF;
    default: return Hardware::UB;
  }
}
}  // namespace AscendC

namespace sim::ascend {

// A tensor without its type. A global one finds its array by address, so it has no buffer.
struct View {
  char* data = nullptr;
  const Buffer* buffer = nullptr;
  uint64_t bytes = 0;
  AscendC::TPosition position = AscendC::TPosition::GM;
  SIM_API View after(uint64_t offset) const {
    return {data + offset, buffer, bytes - offset, position};
  }
};

template <class T>
SIM_API constexpr uint64_t bytes_of(uint64_t count) {
  return type_of<T> == Type::I4 ? count / 2 : count * sizeof(AscendC::PrimT<T>);
}

void get_value(const View& view, uint64_t index, Type type, void* value, Site at);
void set_value(const View& view, uint64_t index, Type type, const void* value, Site at);
void* refer_to(const View& view, uint64_t index, Type type, Site at);
int32_t& user_tag(const View& view);
View placed_at(AscendC::TPosition position, uint32_t address, uint64_t bytes, Site at);
View view_at(const void* address, Site at);  // From there to the end of its buffer.

// What an operator on two tensors gives. Assigning it makes the call.
template <class Call>
struct Deferred {
  Call call;
};

// What tensors of both kinds have.
template <class T>
struct Tensor {
  using PrimType = AscendC::PrimT<T>;
  View view;
  std::conditional_t<AscendC::is_tensorTrait_v<T>, T, AscendC::ShapeInfo> form;

  SIM_API Tensor() {}
  SIM_API explicit Tensor(const View& view) : view(view) {}
  SIM_API PrimType GetValue(uint64_t index, SIM_AT) const {
    PrimType value;
    get_value(view, index, type_of<T>, &value, at);
    return value;
  }
  template <class Unused = void>
  SIM_API void SetValue(uint64_t index, PrimType value, SIM_AT) const {
    set_value(view, index, type_of<T>, &value, at);
  }
  SIM_API PrimType& operator()(uint64_t index, SIM_AT) const {
    return *static_cast<PrimType*>(refer_to(view, index, type_of<T>, at));
  }
  SIM_API void SetShapeInfo(const AscendC::ShapeInfo& shape) { form = shape; }
  SIM_API AscendC::ShapeInfo GetShapeInfo() const { return form; }
  SIM_API void SetTensorTrait(const T& trait) { form = trait; }
  SIM_API T GetTensorTrait() const { return form; }
};

}  // namespace sim::ascend

namespace AscendC {

template <class T>
struct LocalTensor : sim::ascend::Tensor<T> {
  using Base = sim::ascend::Tensor<T>;
  using Base::view;

  SIM_API LocalTensor() {}
  SIM_API explicit LocalTensor(const sim::ascend::View& view) : Base(view) {}
  SIM_API LocalTensor(TPosition position, uint32_t address, uint32_t size, SIM_AT)
      : Base(sim::ascend::placed_at(position, address, sim::ascend::bytes_of<T>(size), at)) {}
  template <class Trait = T>
  SIM_API explicit LocalTensor(uint32_t address, const typename Trait::LiteLayoutType& layout = {},
                               SIM_AT)
      : LocalTensor(Trait::tPos, address, layout.GetSize(), at) {
    this->form = layout;
  }

  SIM_API LocalTensor operator[](uint32_t offset) const {
    return LocalTensor(view.after(sim::ascend::bytes_of<T>(offset)));
  }
  template <class Call>
  SIM_API void operator=(const sim::ascend::Deferred<Call>& deferred) const {
    deferred.call(*this, sim::Site(static_cast<char*>(__builtin_return_address(0)) - 1, 0));
  }
  template <class U>
  SIM_API LocalTensor<U> ReinterpretCast() const {
    return LocalTensor<U>(view);
  }
  template <class U>
  SIM_API void SetAddrWithOffset(const LocalTensor<U>& other, uint32_t offset) {
    view = other[offset].view;
  }
  SIM_API int32_t GetPosition() const { return int32_t(view.position); }
  SIM_API uint32_t GetSize() const { return 2 * view.bytes / sim::ascend::bytes_of<T>(2); }
  SIM_API void SetSize(uint32_t size) { view.bytes = sim::ascend::bytes_of<T>(size); }
  SIM_API uint32_t GetLength() const { return view.bytes; }
  SIM_API void SetBufferLen(uint32_t bytes) { view.bytes = bytes; }
  SIM_API void SetUserTag(TTagType tag) { sim::ascend::user_tag(view) = tag; }
  SIM_API TTagType GetUserTag() const { return sim::ascend::user_tag(view); }
  SIM_API uint64_t GetPhyAddr(uint32_t offset = 0) const {
    return uint64_t(view.data) + sim::ascend::bytes_of<T>(offset);
  }
};

// Hands out tensors one after another, with no TPipe and no synchronisation.
template <Hardware Memory = Hardware::UB>
class LocalMemAllocator {
  using At = TPosition;
  static constexpr At kPositions[] = {At::GM, At::VECCALC, At::A1, At::A2,
                                      At::B2, At::CO1,     At::C2, At::C2PIPE2GM};

 public:
  template <TPosition Position, class T>
  SIM_API LocalTensor<T> Alloc(uint32_t size, SIM_AT) {
    static_assert(GetPhyType(Position) == Memory, "the position lies in another memory");
    LocalTensor<T> tensor(Position, next_, size, at);
    next_ += (tensor.view.bytes + 31) / 32 * 32;
    return tensor;
  }
  template <TPosition Position, class T, uint32_t Size>
  SIM_API LocalTensor<T> Alloc(SIM_AT) {
    return Alloc<Position, T>(Size, at);
  }
  template <class T>
  SIM_API LocalTensor<T> Alloc(uint32_t size, SIM_AT) {
    return Alloc<kPositions[int(Memory)], T>(size, at);
  }
  template <class T, uint32_t Size>
  SIM_API LocalTensor<T> Alloc(SIM_AT) {
    return Alloc<T>(Size, at);
  }
  template <class Trait>
  SIM_API LocalTensor<Trait> Alloc(const typename Trait::LiteLayoutType& layout = {}, SIM_AT) {
    LocalTensor<Trait> tensor = Alloc<Trait::tPos, Trait>(layout.GetSize(), at);
    tensor.form = layout;
    return tensor;
  }
  SIM_API uint32_t GetCurAddr() const { return next_; }

 private:
  uint32_t next_ = 0;
};

template <class T>
struct GlobalTensor : sim::ascend::Tensor<T> {
  using Base = sim::ascend::Tensor<T>;
  using Base::view;

  SIM_API GlobalTensor() {}
  SIM_API explicit GlobalTensor(const sim::ascend::View& view) : Base(view) {}
  SIM_API void SetGlobalBuffer(PrimT<T>* address, uint64_t size = 0) {
    view = {(char*)address, nullptr, sim::ascend::bytes_of<T>(size)};
  }
  SIM_API GlobalTensor operator[](uint64_t offset) const {
    return GlobalTensor(view.after(sim::ascend::bytes_of<T>(offset)));
  }
  template <class U>
  SIM_API GlobalTensor<U> ReinterpretCast() const {
    return GlobalTensor<U>(view);
  }
  SIM_API uint64_t GetSize() const { return 2 * view.bytes / sim::ascend::bytes_of<T>(2); }
  SIM_API PrimT<T>* GetPhyAddr(uint64_t offset = 0) const {
    return (PrimT<T>*)(view.data + sim::ascend::bytes_of<T>(offset));
  }
  template <CacheRwMode = CacheRwMode::RW>
  SIM_API void SetL2CacheHint(CacheMode) {}  // It changes only timing, which is not modelled.
};

// Scalar stores take effect at once here. Cores that share a line are reported all the same.
template <class T, CacheLine, DcciDst = DcciDst::CACHELINE_OUT>
SIM_API void DataCacheCleanAndInvalid(const sim::ascend::Tensor<T>&) {}
template <class Offset>
SIM_API void DataCachePreload(const GlobalTensor<uint64_t>&, Offset) {}
SIM_API void ICachePreLoad(int64_t) {}
SIM_API int64_t GetICachePreloadStatus() { return 0; }  // Idle.

}  // namespace AscendC
