// The fake provider's devices and contexts, and the verbs that ask about them.

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "fake/provider.h"

#undef ibv_query_port

namespace {

std::array<ibv_device, 2> devices = [] {
    std::array<ibv_device, 2> named{};
    std::strcpy(named[0].name, "fake0");
    std::strcpy(named[1].name, "fake1");
    return named;
}();

// fake1's context lacks every op that is newer than this one.
constexpr size_t missing_bytes = offsetof(verbs_context, create_cq_ex);

size_t page_size() { return sysconf(_SC_PAGESIZE); }

size_t missing_from(const ibv_device* device) { return device == devices.data() ? 0 : missing_bytes; }

template <int device>
int query_device_ex(ibv_context* context, const ibv_query_device_ex_input* /*input*/,
                    ibv_device_attr_ex* attributes, size_t size) {
    fake::check_device<device>(context);
    std::memset(attributes, 0, size);
    return 0;
}

int query_port(ibv_context* context, uint8_t port, ibv_port_attr* attributes, size_t size) {
    fake::check_device<0>(context);
    std::memset(attributes, 0, size);
    return port == 1 ? 0 : EINVAL;
}

ibv_context* make_context(ibv_device* device) {
    auto* pages = static_cast<char*>(
        mmap(nullptr, 2 * page_size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    fake::insist(pages != MAP_FAILED && mprotect(pages, page_size(), PROT_NONE) == 0, "no memory");
    const size_t missing = missing_from(device);
    auto& extended = *reinterpret_cast<verbs_context*>(pages + page_size() - missing);
    extended.sz = sizeof extended - missing;
    ibv_context* context = &extended.context;
    context->device = device;
    context->cmd_fd = context->async_fd = -1;
    context->num_comp_vectors = 1;
    context->abi_compat = __VERBS_ABI_IS_EXTENDED;  // NOLINT(performance-no-int-to-ptr)

    fake::set_queue_pair_ops(extended);
    fake::set_completion_queue_ops(extended);
    extended.query_device_ex = missing ? query_device_ex<1> : query_device_ex<0>;
    extended.create_srq_ex = [](ibv_context* /*context*/, ibv_srq_init_attr_ex* attributes) {
        return fake::create_srq(attributes->pd, attributes->attr);
    };
    if (missing == 0) {
        extended.query_port = query_port;
        fake::set_optional_ops(extended);
    }
    return context;
}

}  // namespace

int fake::device_number(const ibv_context* context) {
    return static_cast<int>(context->device - devices.data());
}

extern "C" {

ibv_device** ibv_get_device_list(int* num_devices) {
    if (num_devices) *num_devices = devices.size();
    return new ibv_device* [3] { devices.data(), &devices[1], nullptr };
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }

const char* ibv_get_device_name(ibv_device* device) { return device->name; }

ibv_context* verbs_open_device(ibv_device* device, void* /*private_data*/) { return make_context(device); }

// As in the real library, this call goes through the PLT.
ibv_context* ibv_open_device(ibv_device* device) { return verbs_open_device(device, nullptr); }

// And as there, this one does not go through verbs_open_device.
ibv_context* ibv_import_device(int /*cmd_fd*/) { return make_context(devices.data()); }

int ibv_close_device(ibv_context* context) {
    char* start = reinterpret_cast<char*>(verbs_get_ctx(context)) + missing_from(context->device);
    return munmap(start - page_size(), 2 * page_size());
}

int ibv_query_device(ibv_context* /*context*/, ibv_device_attr* device_attr) {
    *device_attr = {};
    return 0;
}

int ibv_query_port(ibv_context* /*context*/, uint8_t port_num, _compat_ibv_port_attr* /*port_attr*/) {
    return port_num == 1 ? 0 : EINVAL;
}

int _ibv_query_gid_ex(ibv_context* /*context*/, uint32_t /*port_num*/, uint32_t /*gid_index*/,
                      ibv_gid_entry* entry, uint32_t /*flags*/, size_t /*entry_size*/) {
    *entry = {};
    entry->gid = {.raw = {0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x42}};
    return 0;
}

int ibv_query_gid(ibv_context* context, uint8_t port_num, int index, ibv_gid* gid) {
    ibv_gid_entry entry;
    ibv_query_gid_ex(context, port_num, index, &entry, 0);
    *gid = entry.gid;
    return 0;
}

// This result and the next are positive, and are not errors.
ssize_t _ibv_query_gid_table(ibv_context* /*context*/, ibv_gid_entry* /*entries*/, size_t /*max_entries*/,
                             uint32_t /*flags*/, size_t /*entry_size*/) {
    return 2;
}

int ibv_get_pkey_index(ibv_context* context, uint8_t port_num, __be16 pkey) {
    ibv_query_pkey(context, port_num, 0, &pkey);
    return 1;
}

int ibv_query_pkey(ibv_context* /*context*/, uint8_t /*port_num*/, int /*index*/, __be16* pkey) {
    *pkey = 0xffff;
    return 0;
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
    if (fake::device_number(context) == 1) {
        errno = EAGAIN;
        return -1;
    }
    // A port's event names no object, so nothing in it leads back to the device.
    *event = {};
    event->element.port_num = 1;
    event->event_type = IBV_EVENT_PORT_ACTIVE;
    return 0;
}

void ibv_ack_async_event(ibv_async_event* /*event*/) {}

}  // extern "C"
