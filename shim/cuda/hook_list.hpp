// The table of all the CUDA functions that the shim hooks and exports. hooks.cpp generates the
// hooks from it.
//
// Each row has the form X(symbol, when, (parameters), body). `when` says which callers get the hook
// from a lookup (see `When` in hooks.hpp). The body is an expression, often with commas between its
// steps, and its value is the hook's result. In the body, `call` is an object of the class `Call`:
// - `call(...)` calls the real function, and `call.real()` returns a pointer to it.
// - `call.own(device)` returns the device to use, which is the rank's GPU if a steered library has
//   passed device 0.
// - `call.stream(s)` returns the stream that `s` stands for in this variant of the function.
#pragma once

// These helpers make two rows for a function that the driver exports in two variants. The variants
// with the suffix _ptds (synchronous) or _ptsz (asynchronous) take the null stream to mean the
// thread's own default stream. Those with the suffix _v2 are newer versions.
// clang-format off
#define GPUBIND_WITH_PER_THREAD(X, symbol, suffix, ...) \
  X(symbol, always, __VA_ARGS__) X(symbol##suffix, always, __VA_ARGS__)

#define GPUBIND_SYNC(X, symbol, ...) GPUBIND_WITH_PER_THREAD(X, symbol, _ptds, __VA_ARGS__)
#define GPUBIND_ASYNC(X, symbol, ...) GPUBIND_WITH_PER_THREAD(X, symbol, _ptsz, __VA_ARGS__)
#define GPUBIND_WITH_V2(X, symbol, ...) X(symbol, __VA_ARGS__) X(symbol##_v2, __VA_ARGS__)

// The start of CUDA, the driver's own lookup of functions, and the two hooks in CUDA's runtime.
#define GPUBIND_ENTRY_HOOKS(X) \
  X(cuInit, always, (unsigned flags), before_init(), after_init(call(flags))) \
  X(cuGetProcAddress, always, (const char* name, void** found, int version, uint64_t flags), \
    after_lookup(call(name, found, version, flags), name, found, call.caller(), call.steered())) \
  X(cuGetProcAddress_v2, always, \
    (const char* name, void** found, int version, uint64_t flags, int* status), \
    after_lookup(call(name, found, version, flags, status), name, found, call.caller(), \
                 call.steered())) \
  X(cudaSetDevice, runtime, (int ordinal), set_device(call.real(), fold_runtime_ordinal(ordinal))) \
  X(cudaGetDevice, runtime, (int* ordinal), get_device(call.real(), ordinal))

// The functions that return or take a device. They fold its ordinal, or steer it.
#define GPUBIND_DEVICE_HOOKS(X) \
  X(cuDeviceGet, always, (Device* out, int ordinal), \
    call.own_result(call(out, fold_ordinal(ordinal)), out)) \
  X(cuDeviceGetAttribute, steered, (int* out, int which, Device d), call(out, which, call.own(d))) \
  X(cuDeviceGetName, steered, (char* out, int size, Device d), call(out, size, call.own(d))) \
  X(cuDeviceGetPCIBusId, steered, (char* out, int size, Device d), call(out, size, call.own(d))) \
  GPUBIND_WITH_V2(X, cuDeviceGetUuid, steered, (void* out, Device d), call(out, call.own(d))) \
  GPUBIND_WITH_V2(X, cuDeviceTotalMem, steered, (void* out, Device d), call(out, call.own(d))) \
  X(cuDeviceGetProperties, steered, (void* out, Device d), call(out, call.own(d))) \
  X(cuDeviceGetMemPool, steered, (void* out, Device d), call(out, call.own(d))) \
  X(cuDeviceGetDefaultMemPool, steered, (void* out, Device d), call(out, call.own(d))) \
  X(cuDeviceComputeCapability, steered, (int* major, int* minor, Device d), \
    call(major, minor, call.own(d))) \
  X(cuDevicePrimaryCtxGetState, steered, (Device d, unsigned* flags, int* active), \
    call(call.own(d), flags, active)) \
  GPUBIND_WITH_V2(X, cuDevicePrimaryCtxSetFlags, steered, (Device d, unsigned flags), \
    call(call.own(d), flags))

// The functions that create, end, switch and query contexts, and that set peer access between them.
#define GPUBIND_CONTEXT_HOOKS(X) \
  X(cuDevicePrimaryCtxRetain, always, (Context* out, Device d), \
    d = call.own(d), after_context(retain_primary(call.real(), out, d), d)) \
  GPUBIND_WITH_V2(X, cuCtxCreate, always, (Context* out, unsigned flags, Device d), \
    d = call.own(d), before_context(d), after_new_context(call(out, flags, d), out, d)) \
  X(cuCtxCreate_v3, always, (Context* out, void* affinity, int count, unsigned flags, Device d), \
    d = call.own(d), before_context(d), \
    after_new_context(call(out, affinity, count, flags, d), out, d)) \
  X(cuCtxCreate_v4, always, (Context* out, void* settings, unsigned flags, Device d), \
    d = call.own(d), before_context(d), after_new_context(call(out, settings, flags, d), out, d)) \
  GPUBIND_WITH_V2(X, cuDevicePrimaryCtxRelease, always, (Device d), \
    release_primary(call.real(), call.own(d))) \
  GPUBIND_WITH_V2(X, cuDevicePrimaryCtxReset, always, (Device d), \
    reset_primary(call.real(), call.own(d))) \
  GPUBIND_WITH_V2(X, cuCtxDestroy, always, (Context c), destroy_context(call.real(), c)) \
  X(cuCtxDetach, always, (Context c), detach_context(call.real(), c)) \
  X(cuGreenCtxDestroy, always, (void* green), destroy_green_context(call.real(), green)) \
  X(cuCtxSetCurrent, defaulted, (Context c), before_switch(c), after_switch(call(c), c, false)) \
  GPUBIND_WITH_V2(X, cuCtxPushCurrent, defaulted, (Context c), \
    before_switch(c), after_switch(call(c), c, true)) \
  X(cuCtxGetCurrent, defaulted, (Context* out), call.with_default_context(out)) \
  X(cuCtxGetDevice, defaulted, (Device* out), call.with_default_context(out)) \
  X(cuCtxGetDevice_v2, defaulted, (Device* out, Context c), \
    c == nullptr ? call.with_default_context(out, c) : call(out, c)) \
  X(cuCtxEnablePeerAccess, always, (Context c, unsigned flags), \
    before_work(), enable_peer(call.real(), c, flags)) \
  X(cuCtxDisablePeerAccess, always, (Context c), disable_peer(call.real(), c))

// Before a thread can do any work in a context, it must create memory, a module, a stream or an
// event there. These hooks tell the shim that a context which it has lent is really in use (see
// default_device.hpp).
#define GPUBIND_WORK(X, symbol, parameters, ...) \
  X(symbol, defaulted, parameters, before_work(), call(__VA_ARGS__))

#define GPUBIND_WORK_HOOKS(X) \
  GPUBIND_WORK(X, cuMemAlloc_v2, (Pointer* out, size_t size), out, size) \
  GPUBIND_WORK(X, cuMemAllocPitch_v2, (Pointer* out, size_t* pitch, size_t w, size_t h, unsigned unit), \
    out, pitch, w, h, unit) \
  GPUBIND_WORK(X, cuMemAllocManaged, (Pointer* out, size_t size, unsigned flags), out, size, flags) \
  GPUBIND_WORK(X, cuMemAllocAsync, (Pointer* out, size_t size, Stream s), out, size, s) \
  GPUBIND_WORK(X, cuMemAllocAsync_ptsz, (Pointer* out, size_t size, Stream s), out, size, s) \
  GPUBIND_WORK(X, cuMemAllocHost_v2, (void** out, size_t size), out, size) \
  GPUBIND_WORK(X, cuMemHostAlloc, (void** out, size_t size, unsigned flags), out, size, flags) \
  GPUBIND_WORK(X, cuMemHostRegister_v2, (void* host, size_t size, unsigned flags), host, size, flags) \
  GPUBIND_WORK(X, cuArrayCreate_v2, (void* out, const void* shape), out, shape) \
  GPUBIND_WORK(X, cuArray3DCreate_v2, (void* out, const void* shape), out, shape) \
  GPUBIND_WORK(X, cuIpcOpenMemHandle_v2, (Pointer* out, IpcHandle handle, unsigned flags), \
    out, handle, flags) \
  GPUBIND_WORK(X, cuModuleLoad, (void* out, const char* path), out, path) \
  GPUBIND_WORK(X, cuModuleLoadData, (void* out, const void* image), out, image) \
  GPUBIND_WORK(X, cuModuleLoadFatBinary, (void* out, const void* image), out, image) \
  GPUBIND_WORK(X, cuModuleLoadDataEx, \
    (void* out, const void* image, unsigned count, void* options, void** values), \
    out, image, count, options, values) \
  GPUBIND_WORK(X, cuStreamCreate, (Stream* out, unsigned flags), out, flags) \
  GPUBIND_WORK(X, cuStreamCreateWithPriority, (Stream* out, unsigned flags, int priority), \
    out, flags, priority) \
  GPUBIND_WORK(X, cuEventCreate, (void* out, unsigned flags), out, flags)

// The copies that may go from one GPU to another. Their hooks give the shim the chance to enable
// peer access first (see peers.hpp). cuMemFree is among them because freed addresses may later
// belong to another context.
#define GPUBIND_LINEAR_COPY(X, sync, async) \
  GPUBIND_SYNC(X, sync, (Pointer to, Pointer from, size_t size), \
    before_copy(to, from, size, call.stream()), after_copy(call(to, from, size))) \
  GPUBIND_ASYNC(X, async, (Pointer to, Pointer from, size_t size, Stream s), \
    before_copy(to, from, size, call.stream(s)), after_copy(call(to, from, size, s)))

#define GPUBIND_PITCHED_COPY(X, sync, async, Copy, prepare) \
  GPUBIND_SYNC(X, sync, (const Copy* copy), prepare(copy, call.stream()), after_copy(call(copy))) \
  GPUBIND_ASYNC(X, async, (const Copy* copy, Stream s), \
    prepare(copy, call.stream(s)), after_copy(call(copy, s)))

#define GPUBIND_COPY_HOOKS(X) \
  X(cuMemFree_v2, always, (Pointer memory), after_free(call(memory))) \
  GPUBIND_SYNC(X, cuMemcpyPeer, (Pointer to, Context a, Pointer from, Context b, size_t size), \
    before_peer_copy(to, a, from, b, size, call.stream()), after_copy(call(to, a, from, b, size))) \
  GPUBIND_ASYNC(X, cuMemcpyPeerAsync, \
    (Pointer to, Context a, Pointer from, Context b, size_t size, Stream s), \
    before_peer_copy(to, a, from, b, size, call.stream(s)), \
    after_copy(call(to, a, from, b, size, s))) \
  GPUBIND_LINEAR_COPY(X, cuMemcpy, cuMemcpyAsync) \
  GPUBIND_LINEAR_COPY(X, cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2) \
  GPUBIND_PITCHED_COPY(X, cuMemcpy2D_v2, cuMemcpy2DAsync_v2, Copy2D, before_copy) \
  GPUBIND_PITCHED_COPY(X, cuMemcpy3D_v2, cuMemcpy3DAsync_v2, Copy3D, before_copy) \
  GPUBIND_PITCHED_COPY(X, cuMemcpy3DPeer, cuMemcpy3DPeerAsync, Copy3D, before_peer_copy) \
  GPUBIND_SYNC(X, cuMemcpy2DUnaligned_v2, (const Copy2D* copy), \
    before_copy(copy, call.stream()), after_copy(call(copy))) \
  GPUBIND_ASYNC(X, cuMemcpyBatchAsync, \
    (Pointer* to, Pointer* from, size_t* sizes, size_t count, void* attributes, size_t* starts, \
     size_t kinds, size_t* failed, Stream s), \
    before_copies(to, from, sizes, count, call.stream(s)), \
    after_copy(call(to, from, sizes, count, attributes, starts, kinds, failed, s))) \
  GPUBIND_ASYNC(X, cuMemcpyBatchAsync_v2, \
    (Pointer* to, Pointer* from, size_t* sizes, size_t count, void* attributes, size_t* starts, \
     size_t kinds, Stream s), \
    before_copies(to, from, sizes, count, call.stream(s)), \
    after_copy(call(to, from, sizes, count, attributes, starts, kinds, s))) \
  GPUBIND_ASYNC(X, cuMemcpy3DBatchAsync, \
    (size_t count, BatchCopy3D* copies, size_t* failed, unsigned long long flags, Stream s), \
    before_copies(copies, count, call.stream(s)), after_copy(call(count, copies, failed, flags, s))) \
  GPUBIND_ASYNC(X, cuMemcpy3DBatchAsync_v2, \
    (size_t count, BatchCopy3D* copies, unsigned long long flags, Stream s), \
    before_copies(copies, count, call.stream(s)), after_copy(call(count, copies, flags, s))) \
  GPUBIND_ASYNC(X, cuMemcpyWithAttributesAsync, \
    (Pointer to, Pointer from, size_t size, void* attributes, Stream s), \
    before_copy(to, from, size, call.stream(s)), after_copy(call(to, from, size, attributes, s))) \
  GPUBIND_ASYNC(X, cuMemcpy3DWithAttributesAsync, \
    (BatchCopy3D* copy, unsigned long long flags, Stream s), \
    before_copies(copy, 1, call.stream(s)), after_copy(call(copy, flags, s)))

#define GPUBIND_HOOKS(X) \
  GPUBIND_ENTRY_HOOKS(X) GPUBIND_DEVICE_HOOKS(X) GPUBIND_CONTEXT_HOOKS(X) \
  GPUBIND_WORK_HOOKS(X) GPUBIND_COPY_HOOKS(X)
// clang-format on
