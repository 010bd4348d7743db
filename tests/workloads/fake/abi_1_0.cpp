// The IBVERBS_1.0 entries. As in the real library, they wrap each object and call today's verb.

#include "common/abi_1_0.h"

#include "fake/provider.h"

struct OldObject {
    // Where today's objects keep their context.
    void* unrelated;
    void* real;
};

namespace {

struct WrappedContext {
    OldContext old;
    ibv_context* real;
};

ibv_context* real(OldContext* context) { return fake::inside<WrappedContext>(context).real; }

OldObject* wrap(void* object) { return object ? new OldObject{nullptr, object} : nullptr; }

template <typename T>
int unwrap_and(int (*destroy)(T*), OldObject* object) {
    const int error = destroy(static_cast<T*>(object->real));
    if (error == 0) delete object;
    return error;
}

int poll_cq(OldObject* cq, int room, ibv_wc* completions) {
    return ibv_poll_cq(static_cast<ibv_cq*>(cq->real), room, completions);
}

}  // namespace

#define ENTRY_1_0(result, name, ...)                         \
    asm(".symver old_" #name ", ibv_" #name "@IBVERBS_1.0"); \
    extern "C" result old_##name(__VA_ARGS__)

ENTRY_1_0(OldObject**, get_device_list, int* count) {
    static ibv_device** const devices = ibv_get_device_list(nullptr);
    static std::array<OldObject*, 3> list{wrap(devices[0]), wrap(devices[1]), nullptr};
    if (count) *count = 2;
    return list.data();
}

ENTRY_1_0(const char*, get_device_name, OldObject* device) {
    return static_cast<ibv_device*>(device->real)->name;
}

ENTRY_1_0(OldContext*, open_device, OldObject* device) {
    return &(new WrappedContext{{device, {}, poll_cq},
                                ibv_open_device(static_cast<ibv_device*>(device->real))})
                ->old;
}

ENTRY_1_0(int, close_device, OldContext* context) {
    const int error = ibv_close_device(real(context));
    delete &fake::inside<WrappedContext>(context);
    return error;
}

ENTRY_1_0(OldObject*, alloc_pd, OldContext* context) { return wrap(ibv_alloc_pd(real(context))); }

ENTRY_1_0(OldObject*, reg_mr, OldObject* pd, void* address, size_t length, int access) {
    return wrap((ibv_reg_mr)(static_cast<ibv_pd*>(pd->real), address, length, access));
}

ENTRY_1_0(OldObject*, create_cq, OldContext* context, int entries, void* cq_context,
          ibv_comp_channel* channel, int vector) {
    return wrap(ibv_create_cq(real(context), entries, cq_context, channel, vector));
}

ENTRY_1_0(int, dealloc_pd, OldObject* pd) { return unwrap_and(ibv_dealloc_pd, pd); }
ENTRY_1_0(int, dereg_mr, OldObject* mr) { return unwrap_and(ibv_dereg_mr, mr); }
ENTRY_1_0(int, destroy_cq, OldObject* cq) { return unwrap_and(ibv_destroy_cq, cq); }
